"""Hatchling's build backend, whose wheels then get the libraries that they need from auditwheel."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling import build
from hatchling.build import build_sdist, get_requires_for_build_sdist, get_requires_for_build_wheel

__all__ = [
    "build_sdist",
    "build_wheel",
    "get_requires_for_build_sdist",
    "get_requires_for_build_wheel",
]


def build_wheel(
    wheel_directory: str,
    config_settings: dict[str, Any] | None = None,
    metadata_directory: str | None = None,
) -> str:
    with tempfile.TemporaryDirectory(prefix="profd-wheel-") as scratch:
        os.environ["PROFD_WHEEL_SCRATCH"] = scratch
        plain = Path(scratch, build.build_wheel(scratch, config_settings))
        repaired = Path(scratch, "repaired")
        repair = [sys.executable, "-m", "auditwheel", "repair", "--wheel-dir", str(repaired)]
        subprocess.run([*repair, str(plain)], check=True)
        (wheel,) = repaired.glob("*.whl")
        shutil.copy(wheel, wheel_directory)
    return wheel.name
