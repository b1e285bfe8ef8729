"""Builds profd with make, and puts the installed tree inside the wheel's package."""

import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


def _use_unpacked_packages(source: str, folder: Path) -> None:
    """Without root, the Debian packages that the build lacks are unpacked for it alone."""
    script = [f"{source}/scripts/packages", "unpack", "build"]
    if subprocess.run(script, env=os.environ | {"UNPACK_INTO": str(folder)}).returncode != 0:
        sys.exit("profd cannot be built here; install those packages, or a wheel built elsewhere")
    if not folder.exists():
        return
    libraries = [*folder.glob("usr/lib/*-linux-*"), *folder.glob("lib/*-linux-*")]
    for name, folders in {
        "PATH": [folder / "usr/bin"],
        "CPATH": [folder / "usr/include", *folder.glob("usr/include/*-linux-*")],
        "LIBRARY_PATH": libraries,
        "LD_LIBRARY_PATH": libraries,
    }.items():
        os.environ[name] = os.pathsep.join(map(str, filter(None, [*folders, os.getenv(name)])))


def _install(source: str, scratch: Path) -> Path:
    nvidia = [str(found) for path in sys.path for found in Path(path).glob("nvidia/cu13/include")]
    settings = {
        # With the folder of a finished build, nothing is compiled again.
        "BUILD": os.environ.get("PROFD_WHEEL_BUILD", scratch / "build"),
        "PREFIX": scratch / "tree",
        "DESTDIR": "",
        "SANITIZE": "",
        "PYTHON": sys.executable,
        "CFLAGS": os.environ.get("CFLAGS", "-O2"),
    } | ({"CUDA_INCLUDE": nvidia[0]} if nvidia else {})
    words = [f"{name}={value}" for name, value in settings.items()]
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    environment = os.environ | {"MAKEFLAGS": ""}
    subprocess.run(["make", "-C", source, jobs, "install", *words], env=environment, check=True)
    return scratch / "tree"


class MakeHook(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        scratch = Path(os.environ["PROFD_WHEEL_SCRATCH"])
        _use_unpacked_packages(self.root, scratch / "packages")
        tree = _install(self.root, scratch)
        package = tree / "lib/profd/python/profd"
        if not package.exists():
            sys.exit(f"{sys.executable} has no Python.h; install python3-dev")
        shutil.copytree(package, tree, dirs_exist_ok=True)
        shutil.rmtree(package.parent)
        # A wheel holds no links, and a second copy could be loaded beside the first.
        (tree / "lib/libprofd.so").unlink()
        (tree / "lib/libprofd.so").write_text("INPUT(libprofd.so.1)\n")
        build_data["force_include"][str(tree)] = "profd"
        build_data["pure_python"] = False
        build_data["tag"] = f"cp311-abi3-linux_{platform.machine()}"
