"""Measure `profctl import` beside Python's json.load.

The import's time includes syncing the session. The ratio depends much on the build of Python and on
the size: with Debian's own Python, or a file of 30 MB, that on bare spans is little over half.
"""

import os
import random
import statistics
import sys
from collections.abc import Callable
from pathlib import Path

from report import PageRow, Row, target
from tools import Profd, call, cost_of, require_count

TRACE = "kineto_nccl_rank0.json.gz"
BLOCK_EVENTS = 3000
BLOCK_MICROSECONDS = 100_000
LOAD = "import json, sys, time; file = open(sys.argv[1]); start = time.perf_counter(); "
LOAD += "trace = json.load(file); print(time.perf_counter() - start, flush=True); "
LOAD += "import os; os._exit(0)"

Block = Callable[[int], str]


def pytorch_block(number: int) -> str:
    """Operators with a launch and a kernel each, in PyTorch's layout and order."""
    operators, launches = [], []
    head = '  {{\n    "ph": "X", "cat": "{}", "name": "{}", "pid": {}, "tid": {},\n    "ts": {:.3f}'
    for index in range(BLOCK_EVENTS // 3):
        serial = number * BLOCK_EVENTS + index
        ts = 4_458_676_000_000 + number * BLOCK_MICROSECONDS + 90 * index + random.random()
        operators.append(
            head.format("cpu_op", f"aten::operator_{index % 97}", 29102, 29102 + index % 2, ts)
            + f', "dur": {40 + 9 * random.random():.3f},\n    "args": {{\n      "External id": '
            f'{serial},"Record function id": 0, "Input Dims": [[32, {index % 7}, 56], [64], []], '
            f'"Input type": ["float", "float", ""], "Ev Idx": {serial}\n    }}\n  }},\n'
        )
        kernel = (
            f"void at::native::vectorized_elementwise_kernel<4, Functor{index % 53}<float> >(int)"
        )
        launches.append(
            head.format("cuda_runtime", "cudaLaunchKernel", 29102, 29102 + index % 2, ts + 9)
            + f', "dur": {5 + random.random():.3f},\n    "args": {{\n      "External id": {serial},'
            f'\n      "cbid": 211, "correlation": {serial}\n    }}\n  }},\n'
            + head.format("kernel", kernel, 0, 7, ts + 30)
            + f', "dur": {9 * random.random():.3f},\n    "args": {{\n      "External id": {serial},'
            f'\n      "queued": 0, "device": 0, "context": 1,\n      "stream": 7, "correlation": '
            f'{serial},\n      "registers per thread": 32,\n      "blocks per SM": 22.222221,\n'
            f'      "grid": [{index % 50}, 1, 1],\n      "block": [128, 1, 1]\n    }}\n  }},\n'
        )
    return "".join(operators + launches)


def compact_block(number: int) -> str:
    """Bare spans, each written when it ends, as VizTracer does."""
    events = []
    for index in range(BLOCK_EVENTS // 2):
        ts = 10**9 + number * BLOCK_MICROSECONDS + 60 * index + random.random()
        for start, length in ((ts + 2, 9 * random.random()), (ts, 20 + random.random())):
            name = f"function_{random.randrange(200)} (module.py:7)"
            events.append(
                f'{{"pid":77,"tid":77,"ts":{start:.3f},"dur":{length:.3f},"name":"{name}",'
                '"ph":"X","cat":"FEE"},'
            )
    return "".join(events)


def write_trace(path: Path, block: Block, size: float) -> int:
    """Give the number of its events."""
    with path.open("w") as file:
        file.write('{"traceEvents": [\n')
        count = 0
        while file.tell() < size:
            file.write(block(count))
            count += 1
        file.write('{"ph": "M", "name": "process_name", "pid": 0, "args": {"name": "x"}}]}')
    return count * BLOCK_EVENTS


def import_checked(profd: Profd, trace: Path, events: int) -> tuple[float, float]:
    """Give the seconds and the peak resident MiB."""
    session = profd.file("imported")
    session.parent.mkdir(exist_ok=True)
    session.unlink(missing_ok=True)
    cost = cost_of(profd.profctl, "import", trace, "-o", session)
    require_count("profd", profd.query("imported", "SELECT sum(events) FROM chunks")[0], events)
    return cost.seconds, cost.peak_mib


def speed(profd: Profd, trace: Path, what: str, block: Block, size: float, rounds: int) -> Row:
    events = write_trace(trace, block, size)
    turns = [
        (import_checked(profd, trace, events)[0], float(call(sys.executable, "-c", LOAD, trace)))
        for _ in range(rounds)
    ]
    ours, theirs = (statistics.median(column) for column in zip(*turns, strict=True))
    unit = f"x json.load ({size / ours / 1e6:.0f} and {size / theirs / 1e6:.0f} MB/s)"
    return target(f"Import of {size / 1e6:.0f} MB {what}", theirs / ours, unit, "at least", 3)


def real_size(profd: Profd) -> Row:
    what = "The session of a real PyTorch trace"
    trace = Path(os.environ.get("PROFD_TEST_TRACES", ""), TRACE)
    if not trace.exists():
        return what, f"needs {TRACE} in PROFD_TEST_TRACES", "at most 0.5", "skipped"
    call(profd.profctl, "import", trace, "-o", profd.file("real"))
    ratio = profd.file("real").stat().st_size / trace.stat().st_size
    return target(what, ratio, "x its gzipped JSON", "at most", 0.5)


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    trace = profd.folder.with_name("large.json")
    size, largest, rounds = (1e7, 5e7, 1) if is_quick else (3e8, 2e9, 3)
    rows = [
        PageRow(speed(profd, trace, "like PyTorch's", pytorch_block, size, rounds)),
        speed(profd, trace, "of bare spans", compact_block, size, rounds),
    ]
    memory = import_checked(profd, trace, write_trace(trace, pytorch_block, largest))[1]
    trace.unlink()
    what = f"Memory to import {largest / 1e6:,.0f} MB"
    return [*rows, PageRow(target(what, memory, "MiB", "at most", 256)), real_size(profd)]
