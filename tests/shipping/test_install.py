"""What other projects' builds see of `make install`."""

import pytest

PROJECT = """
    cmake_minimum_required(VERSION 3.10)
    project(user C)
    find_package(profd ${WANTED} REQUIRED)
    find_package(profd REQUIRED)
    add_executable(shared ${PROGRAM})
    target_link_libraries(shared profd::profd)
    add_executable(static ${PROGRAM})
    target_link_libraries(static profd::static)
"""


def make(box, target):
    settings = (f"BUILD={box.build}", f"DESTDIR={box.folder}/staged here", "PREFIX=/opt/first")
    box.run("make", "-C", box.source, "-o", "all", target, *settings, env={"MAKEFLAGS": ""})


@pytest.fixture
def configure(box):
    make(box, "install")
    (box.folder / "staged here/opt/first").rename(box.folder / "moved")
    box.write(PROJECT, "CMakeLists.txt")
    program = box.source / "tests/programs/every_call.c"
    settings = (f"-DCMAKE_PREFIX_PATH={box.folder}/moved", f"-DPROGRAM={program}")
    return lambda wanted, **options: box.run(
        "cmake", "-S.", "-Bout", f"-DWANTED={wanted}", *settings, **options
    )


def test_cmake_links_both_libraries_of_a_moved_tree(box, configure):
    configure("0.1")
    box.run("cmake", "--build", "out", env={"MAKEFLAGS": ""})
    assert f"{box.folder}/moved/lib/libprofd.so.1" in box.run("ldd", "out/shared").stdout
    assert "libprofd" not in box.run("ldd", "out/static").stdout
    box.start_daemon()
    for name in ("shared", "static"):
        box.profctl("run", "-s", name, f"out/{name}")
        assert box.column("SELECT count(*) FROM spans", name) == [4]


def test_cmake_refuses_a_release_that_is_too_old(configure):
    assert "compatible with requested version" in " ".join(configure("99", status=1).stderr.split())


def test_all_goes_under_the_prefix_and_uninstall_removes_it(box):
    def files():
        return [path for path in box.folder.rglob("*") if path.is_symlink() or path.is_file()]

    make(box, "install")
    assert box.folder / "staged here/opt/first/share/man/man1/profctl-run.1" in files()
    assert all(path.is_relative_to(box.folder / "staged here/opt/first") for path in files())
    make(box, "uninstall")
    assert files() == []
