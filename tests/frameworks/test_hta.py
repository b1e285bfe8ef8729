"""`export --per-rank`, read by the real HolisticTraceAnalysis."""

import json
import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

JOBS = {
    "alexnet": ["kineto_alexnet.json.gz"],
    "nccl": ["kineto_nccl_rank0.json.gz"],
    "two_ranks": ["kineto_128rank_rank0.json.gz", "kineto_128rank_rank1.json.gz"],
}


def breakdowns(box, folder, *flags, env=None):
    python = box.source / "build/tools/hta/bin/python"
    script = Path(__file__).with_name("hta_breakdowns.py")
    return json.loads(box.run(python, script, folder, *flags, env=env).stdout.splitlines()[-1])


def import_job(box, job):
    originals = [Path(os.environ.get("PROFD_TEST_TRACES", ""), name) for name in JOBS[job]]
    if not all(path.exists() for path in originals):
        pytest.skip(f"it needs {' and '.join(JOBS[job])} in the folder PROFD_TEST_TRACES")
    (box.folder / "theirs").mkdir()
    for path in originals:
        (box.folder / "theirs" / path.name).symlink_to(path.resolve())
    box.profctl("import", *originals, "-o", "job.db")


@pytest.mark.parametrize("job", JOBS)
def test_gpu_time_agrees_with_it_within_a_hundredth(box, job):
    import_job(box, job)
    # It would otherwise round each kernel inwards to whole microseconds, which loses 2% of them.
    theirs = breakdowns(box, "theirs", "--all", env={"HTA_DISABLE_NS_ROUNDING": "1"})
    overlaps = {row["rank"]: row["comp_comm_overlap_pctg"] or 0 for row in theirs["overlap"]}
    assert len(theirs["temporal"]) == len(JOBS[job])
    for row in theirs["temporal"]:
        (ours,) = box.query(
            "SELECT busy / 1e3, idle / 1e3, compute / 1e3,"
            " coalesce(100 - 100.0 * exposed_communication / communication, 0)"
            f" FROM gpu_time WHERE rank = {row['rank']}",
            "./job.db",
        )
        idle = row["idle_time(us)"]
        wanted = row["kernel_time(us)"] - idle, idle, row["compute_time(us)"], overlaps[row["rank"]]
        assert ours == pytest.approx(wanted, rel=0.01)


@pytest.mark.parametrize("job", JOBS)
def test_the_breakdowns_of_an_export_equal_those_of_the_original(box, job):
    import_job(box, job)
    box.profctl("export", "./job.db", "--per-rank", "ours")
    theirs = breakdowns(box, "theirs")
    assert len(theirs["temporal"]) == len(JOBS[job])
    assert len(theirs["kernels"]) > 5
    assert breakdowns(box, "ours") == theirs


def test_it_finds_the_ranks_steps_and_kernels_of_a_recording(box):
    host, cupti = box.build / "programs/gpu_host", box.build / "programs/cupti-12/libcupti.so.12"
    if not cupti.exists():
        pytest.skip("it needs NVIDIA's files, which `make` could not fetch")
    box.start_daemon()
    box.profctl("start", "s")
    collector = (box.build / "lib/profd/libprofd_cupti.so").resolve()
    steps = "".join(f"step {step}; kernel work 2000000; sync\n" for step in (1, 2, 3))
    for rank in ("0", "3"):
        env = {"RANK": rank, "PROFD_JOB": "job", "CUDA_INJECTION64_PATH": str(collector)}
        box.run(host, cupti, input=f"init\n{steps}", env=env)
    box.profctl("stop", "s")
    box.profctl("export", "s", "--per-rank", "ranks")
    found = breakdowns(box, "ranks")
    assert found["steps"] == {"0": [1, 2], "3": [1, 2]}
    work = {row["rank"]: row["sum (us)"] for row in found["kernels"] if row["name"] == "work"}
    assert work == pytest.approx({0: 4000, 3: 4000}, abs=4)
