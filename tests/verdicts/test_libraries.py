"""The doctor on libraries. The rules that read the disk have real files and real jobs."""

import os
import shutil
import sqlite3
from contextlib import closing

import pytest
from sessions import MS, on_hosts, pick, table


def load(job, *paths):
    """Each is another build."""
    for path in paths:
        job.load(path, path.encode().hex())
    return job.wait(MS)


def test_two_versions_of_a_library_conflict_unless_a_wheel_renamed_them(session):
    old, new = "/a/libpart.so.1", "/b/libpart.so.2"
    load(session.process(job="sick"), old, new)
    well = load(session.process(job="well"), old, "/d/libpart-0a1b2c3d.so.1")
    load(well, "/e/_core.so", "/f/_core.so").load("/c/libpart.so.1", old.encode().hex())
    assert pick(session.doctor(), "problem", "path", "other_path") == [("two_versions", new, old)]
    assert session.doctor("--job", "well") == []


def test_two_openmp_runtimes_conflict(session):
    load(session.process(job="sick"), "/lib/libgomp.so.1", "/mkl/libiomp5.so")
    load(session.process(job="well"), "/lib/libgomp.so.1")
    (finding,) = session.doctor()
    assert finding["evidence"]["problem"] == "two_openmp_runtimes"
    assert "/lib/libgomp.so.1" in finding["summary"] and "/mkl/libiomp5.so" in finding["summary"]
    assert session.doctor("--job", "well") == []


def test_ranks_with_different_builds_conflict(box, session):
    usual, odd = "/a/libpart.so.1", "/b/libpart.so.1"
    for rank, path in zip(session.ranks(3, job="sick"), (usual, usual, odd), strict=True):
        load(rank, path)
    for rank, path in zip(session.ranks(2, job="well"), (usual, odd), strict=True):
        rank.load(path, "aa")
    (finding,) = session.doctor()
    assert pick([finding], "problem", "path", "other_path") == [("ranks_differ", odd, usual)]
    assert "rank 2" in finding["summary"]
    assert session.doctor("--job", "well") == []

    hosts, ranks = on_hosts(box, 2)
    for rank, path in zip(ranks, (usual, odd), strict=True):
        load(rank, path)
    assert pick(table(box, "doctor", *hosts), "problem", "rank") == [("ranks_differ", 1)]


def install(box, build, path):
    target = box.folder.resolve() / path
    target.parent.mkdir(exist_ok=True)
    shutil.copy(box.build / f"programs/part_{build}.so", target)
    return str(target)


def really_load(box, session, *words, **env):
    if box.daemon is None:
        box.start_daemon()
    box.profctl("run", "-s", session, box.build / "programs/ailments", "load", *words, env=env)
    return conflicts(box, session)


def conflicts(box, *sessions):
    return pick(table(box, "doctor", *sessions), "evidence", kind="library_conflict")


@pytest.mark.parametrize("folder", ["lib", "package"], ids=["runpath", "beside"])
def test_a_stale_library_shadows_the_bundled_one(box, folder):
    user = install(box, "user", "package/libuser.so")
    bundled = install(box, 1, f"{folder}/libpart.so.1")
    stale, same = install(box, 2, "stale/libpart.so.1"), install(box, 1, "same/libpart.so.1")
    found = really_load(box, "sick", user, LD_LIBRARY_PATH=os.path.dirname(stale))
    keys = ("problem", "path", "other_path", "needed_by")
    assert pick(found, *keys) == [("shadowed", stale, bundled, user)]
    assert really_load(box, "well", user, LD_LIBRARY_PATH=os.path.dirname(same)) == []
    assert pick(conflicts(box, "sick", "well"), "problem", "processes") == [("shadowed", 1)]


def test_a_later_upgrade_of_profd_is_no_conflict(box):
    names = "lib/libprofd_torch.so", "profd/_native.abi3.so", "other/_native.abi3.so"
    really_load(box, "old", *(install(box, 1, name) for name in names))
    *_, other = [install(box, 2, name) for name in names]
    assert pick(conflicts(box, "old"), "path", "libraries") == [(other, 1)]


def test_a_replaced_library_is_found_only_on_its_own_host(box):
    path, newer = install(box, 1, "a/libpart.so.1"), install(box, 2, "b/libpart.so.1")
    found = really_load(box, "sick", path, f"{newer}={path}")
    assert pick(found, "problem", "path") == [("replaced", path)]
    for change in (
        "UPDATE processes SET host = 'elsewhere'",
        "UPDATE meta SET value = 'another' WHERE key = 'boot_id'",
        "UPDATE modules SET build_id = 'of a container' WHERE path GLOB '*/ld-*'",
    ):
        shutil.copy(box.folder / "sessions/sick.db", box.folder / "moved.db")
        with closing(sqlite3.connect(box.folder / "moved.db")) as moved:
            moved.executescript(change)
        assert conflicts(box, "moved.db") == []

    path, same = install(box, 1, "c/libpart.so.1"), install(box, 1, "d/libpart.so.1")
    assert really_load(box, "well", path, f"{same}={path}") == []
    install(box, 2, "c/libpart.so.1")
    assert pick(conflicts(box, "well"), "problem", "path") == [("replaced_afterwards", path)]
