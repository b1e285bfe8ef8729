"""The Pythons of this machine, and the running of a job with the probe in one of them."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

JOBS = Path(__file__).parent / "jobs"
TOOLS = Path(__file__).parents[2] / "build/tools"
PYENV = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv")) / "versions"
VERSIONS = ["3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t"]


def slow(*names):
    return [pytest.param(name, marks=pytest.mark.slow) for name in names]


# Debian's is one stripped program, conda-forge's have their symbols, and pyenv's use a library.
EACH_VERSION = ["own", *slow(*VERSIONS)]
EACH_BUILD = [
    *EACH_VERSION,
    *slow("system", *(f"pyenv-{path.name}" for path in sorted(PYENV.glob("3.1[0-4].*")))),
]


def candidates(name):
    if name in ("own", "system"):
        return [sys.executable if name == "own" else "/usr/bin/python3"]
    if name.startswith("pyenv-"):
        return [PYENV / name.removeprefix("pyenv-") / "bin/python"]
    installed = [*PYENV.glob(f"*/bin/python{name}"), shutil.which(f"python{name}")]
    return [TOOLS / f"cpython-{name}/bin/python", *filter(None, installed)]


@functools.cache
def find(name):
    for path in candidates(name):
        command = [path, "-c", "import ctypes"]
        if Path(path).exists() and subprocess.run(command, capture_output=True).returncode == 0:
            return path
    pytest.skip(f"Python {name} is not installed; `make interpreters` needs micromamba")


@functools.cache
def sanitizer_of(library):
    """A plain program must load a sanitizer's runtime first."""
    needs = subprocess.run(["ldd", library], capture_output=True, text=True, check=True).stdout
    if "libtsan" in needs:
        pytest.skip("Python is not built for ThreadSanitizer")
    return "".join(re.findall(r"=> (\S+/libasan\S+)", needs))


def environment(box):
    probe = box.build / "programs/stack_probe.so"
    variables = {"STACK_PROBE": str(probe), "PYTHONPATH": None}
    if sanitizer_of(probe):
        variables |= {"LD_PRELOAD": sanitizer_of(probe), "ASAN_OPTIONS": "detect_leaks=0"}
    return variables


def run_job(box, python, job, *words, **variables):
    """Gives the value that the job prints."""
    command = (find(python), "-B", JOBS / f"{job}.py", *words)
    return json.loads(box.run(*command, env=environment(box) | variables).stdout)
