"""The doctor on GPUs, with the fake CUPTI and with real traces."""

import json
import os
import time
from pathlib import Path

import pytest
from test_doctor_steps import findings

US = 1000


def record(box, commands):
    host, cupti = box.build / "programs/gpu_host", box.build / "programs/cupti-12/libcupti.so.12"
    if not cupti.exists():
        pytest.skip("it needs NVIDIA's files, which `make` could not fetch")
    box.start_daemon()
    box.profctl("run", "-s", "s", "--", host, cupti, input=f"init\n{commands}\n")


class Timeline:
    """What a program did with its GPU, in microseconds. The fake replays it to the nanosecond."""

    def __init__(self):
        self.lines = []

    def call(self, name, start, dur):
        self.lines.append(f"past_call {start * US} {dur * US} {len(self.lines) + 1} 0 {name}")

    def kernel(self, launch, start, dur, name="gemm", stream=7):
        self.call("cudaLaunchKernel", launch, 5)
        place = f"{len(self.lines)} 0 {stream} 1 1 1 32 1 1 16 0"
        self.lines.append(f"past_kernel {start * US} {dur * US} {place} {name}")

    def record(self, box):
        box.write("\n".join(self.lines) + "\n", "timeline")
        record(box, "replay timeline")


def launch_bound(timeline):
    for at in range(0, 50_000, 50):
        timeline.kernel(at, at + 8, 10)


def synchronising(timeline):
    for at in range(0, 50_000, 500):
        timeline.kernel(at, at + 8, 200)
        timeline.call("cudaStreamSynchronize", at + 10, 205)


def waiting_for_the_host(timeline):
    for at in range(0, 50_000, 5000):
        timeline.kernel(at, at + 8, 2000)
        timeline.call("cudaStreamSynchronize", at + 10, 2005)


@pytest.mark.parametrize(
    ("program", "cause", "busy"),
    [(launch_bound, "launch", 10), (synchronising, "sync", 20), (waiting_for_the_host, "host", 20)],
)
def test_each_cause_of_an_idle_gpu_is_told_apart(box, program, cause, busy):
    timeline = Timeline()
    program(timeline)
    timeline.record(box)
    (finding,) = findings(box, "gpu_idle")
    evidence = finding["evidence"]
    assert evidence["busy_dur"] == busy * 1000 * US
    assert [(row["cause"], row["dur"]) for row in evidence["causes"]] == [
        (cause, evidence["idle_dur"])
    ]


def test_the_span_that_keeps_the_gpu_waiting_is_named(box):
    # The host waits at the end of each line for the GPU, here for the one that it is not judged by.
    steps = "".join(
        f"step {step}; device 0; kernel gemm 1000000; device 1; kernel nap 30000000; begin decode\n"
        "end\n"
        for step in range(8)
    )
    record(box, steps)
    (finding,) = findings(box, "gpu_idle")
    assert (finding["evidence"]["device"], finding["evidence"]["cause"]) == (0, "host")
    assert "waiting for the host in 'decode'" in finding["summary"]
    sums = "SELECT device, sum(dur), sum(busy), sum(kernels) FROM {} GROUP BY 1"
    assert box.query(sums.format("gpu_steps")) == box.query(sums.format("gpu_time"))


def test_a_gpu_that_is_kept_fed_is_no_fault_even_with_one_pause(box):
    timeline = Timeline()
    for at in [*range(1000, 21_000, 1000), *range(80_000, 100_000, 1000)]:
        timeline.kernel(at - 900, at, 995)
    timeline.record(box)
    assert box.column("SELECT idle > busy FROM gpu_time") == [1]
    assert findings(box, "gpu_idle") == []


@pytest.mark.parametrize(
    "name", ["ncclKernel_AllReduce_RING_LL_Sum_float", "ncclDevKernel_AllReduce_Sum_f32_RING_LL"]
)
@pytest.mark.parametrize("is_hidden", [False, True])
def test_communication_is_exposed_only_where_nothing_computes(box, name, is_hidden):
    timeline = Timeline()
    for at in range(100, 50_000, 5000):
        timeline.kernel(at - 50, at, 4900 if is_hidden else 3000)
        timeline.kernel(at - 40, at + 2500, 2000, name, stream=8)
    timeline.record(box)
    found = [each["evidence"] for each in findings(box, "exposed_communication")]
    figures = [(each["exposed_dur"], each["overlap_percent"]) for each in found]
    assert figures == ([] if is_hidden else [(15_000 * US, 25)])
    assert all(each["kernels_in_the_window_shown"][0]["kernel"] == name for each in found)


def test_a_real_trace_is_launch_bound_with_exposed_communication(box):
    trace = Path(os.environ.get("PROFD_TEST_TRACES", ""), "kineto_nccl_rank0.json.gz")
    if not trace.exists():
        pytest.skip(f"it needs {trace.name} in the folder PROFD_TEST_TRACES")
    box.profctl("import", trace, "-o", "job.db")
    (idle,) = findings(box, "gpu_idle", "./job.db")
    assert idle["evidence"]["cause"] == "launch"
    assert len(findings(box, "exposed_communication", "./job.db")) == 1
    gaps = "SELECT (SELECT sum(dur) FROM gpu_gaps) - idle FROM gpu_time"
    assert box.column(gaps, "./job.db") == [0]
    halves = [
        box.profctl(
            "query", "./job.db", side, "+300ms", "--format", "json", "SELECT * FROM gpu_time"
        )
        for side in ("--from", "--to")
    ]
    busy = sum(json.loads(half.stdout)[0]["busy"] for half in halves)
    assert [busy] == box.column("SELECT busy FROM gpu_time", "./job.db")


def test_imported_kernels_without_numbers_show_the_straggler(box):
    start = int(time.time()) * 1_000_000
    for rank in range(3):
        events = []
        for step in range(10):
            at, late = start + 50_000 * step, 30_000 * (rank == 2)
            host = {"ph": "X", "pid": 100 + rank, "tid": 100 + rank}
            events.append(
                host
                | {
                    "cat": "user_annotation",
                    "name": f"ProfilerStep#{step}",
                    "ts": at,
                    "dur": 49_990,
                }
            )
            for place, (ts, dur) in enumerate([(5000 + late, 35_000 - late), (45_000, 1000)]):
                args = {"correlation": 2 * step + place + 1, "device": 0, "stream": 7}
                launch = {"cat": "cuda_runtime", "name": "cudaLaunchKernel", "ts": at + ts - 20}
                kernel = {"cat": "kernel", "name": "ncclDevKernel_AllReduce_Sum_f32", "ts": at + ts}
                events.append(host | launch | {"dur": 5, "args": args})
                events.append(kernel | {"ph": "X", "pid": 0, "tid": 7, "dur": dur, "args": args})
        trace = {"schemaVersion": 1, "distributedInfo": {"rank": rank}, "traceEvents": events}
        box.write(json.dumps(trace), f"rank{rank}.json")
    box.profctl("import", "rank0.json", "rank1.json", "rank2.json", "-o", "job.db")
    (finding,) = findings(box, "straggler", "./job.db")
    assert (finding["evidence"]["rank"], finding["evidence"]["delay_dur"]) == (2, 30_000 * US)
