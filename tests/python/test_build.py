"""What `make` rebuilds, in a build folder of the test's own."""

import os

import pytest


@pytest.fixture
def compiles(box):
    """Makes the object of the daemon's NVML code, and says whether that took the compiler."""
    (source,) = box.source.glob("daemon/**/nvml_library.c")
    build = box.folder / "build"
    target = build / "objects" / source.relative_to(box.source).with_suffix(".o")
    (box.folder / "cuda").mkdir()

    def make(*settings):
        usual = (f"BUILD={build}", f"CUDA_INCLUDE={box.folder}/cuda", "CFLAGS=-O0", "SANITIZE=")
        done = box.run("make", "-C", box.source, target, *usual, *settings, env={"MAKEFLAGS": ""})
        return source.name in done.stdout

    assert make()
    assert not make()
    return make


@pytest.mark.parametrize("setting", ["CFLAGS=-O1", "CPPFLAGS=-DNAME='a'", "SANITIZE=address"])
def test_a_change_of_flags_rebuilds_once_and_so_does_the_change_back(compiles, setting):
    assert [compiles(setting), compiles(setting), compiles()] == [True, False, True]


def test_nvidias_header_rebuilds_when_it_turns_up_however_old_it_is(box, compiles):
    fetched = box.source / "build/tools/cuda-13/nvidia/cu13/include/nvml.h"
    if not fetched.exists() or os.path.exists("/usr/include/nvml.h"):
        pytest.skip("it needs nvml.h from `make nvidia`, and none in the system's folder")
    header = box.folder / "cuda/nvml.h"
    header.write_bytes(fetched.read_bytes())
    # A package's files keep the time at which it was made.
    os.utime(header, (0, 0))
    assert [compiles(), compiles()] == [True, False]
