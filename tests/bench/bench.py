"""Measure profd beside the floor and its peers. docs/performance.md has the method."""

import argparse
import statistics
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import gpu
import importing
import load
import many_hosts
import python_job
from report import print_table, target
from tools import Lttng, Profd, Recording, Uftrace, call, peak_mib, timed_to_file

TOOLS = ("profd", "floor", "LTTng-UST", "uftrace")
EMIT = "A span, ns in the emitting thread"
EMIT_WITH = "The same with an integer, ns"
IDLE = "A span while nothing records, ns"
RATE = "Lossless to disk, million spans/s"
SIZE = "Bytes per span"
EXPORT = "To Chrome JSON, million spans/s"
WINDOW_SPANS = 10_000

Samples = dict[tuple[str, str], list[float]]


@dataclass
class Bench:
    build: Path
    scratch: Path
    spans: int
    rounds: int
    profd: Profd


def add_recording(samples: Samples, tool: str, spans: int, recording: Recording) -> None:
    samples[EMIT, tool].append(recording.emit_ns)
    samples[RATE, tool].append(spans / recording.seconds / 1e6)
    samples[SIZE, tool].append(recording.size / spans)


def compare_with_peers(bench: Bench) -> Samples:
    """The tools take turns within each round, so that they share the machine's moods."""
    samples: Samples = defaultdict(list)
    profd, spans = bench.profd, bench.spans
    lttng, uftrace = Lttng(bench.build, bench.scratch), Uftrace(bench.build, bench.scratch)
    floor, trace = bench.build / "bench/work_floor", bench.scratch / "trace.json"
    with profd.daemon(), lttng.daemon():
        for turn in range(bench.rounds):
            print(f"round {turn + 1} of {bench.rounds}", file=sys.stderr)
            samples[IDLE, "profd"].append(float(call(profd.work, 20 * spans)))
            samples[IDLE, "LTTng-UST"].append(lttng.idle(20 * spans))
            samples[IDLE, "uftrace"].append(uftrace.idle(spans))
            samples[EMIT_WITH, "floor"].append(float(call(floor, spans, "int")))
            samples[EMIT_WITH, "profd"].append(profd.record("s", spans, "int").emit_ns)
            samples[EMIT_WITH, "LTTng-UST"].append(lttng.record(spans, "int", check=False).emit_ns)
            samples[EMIT_WITH, "uftrace"].append(uftrace.record(spans, "int", check=False).emit_ns)
            samples[EMIT, "floor"].append(float(call(floor, spans)))
            add_recording(samples, "profd", spans, profd.record("s", spans))
            add_recording(samples, "LTTng-UST", spans, lttng.record(spans, check=turn == 0))
            add_recording(samples, "uftrace", spans, uftrace.record(spans, check=turn == 0))
            seconds = timed_to_file(trace, profd.profctl, "export", "s", "-o", "-")
            samples[EXPORT, "profd"].append(spans / seconds / 1e6)
            seconds = timed_to_file(trace, "uftrace", "dump", "--chrome", "-d", uftrace.output)
            samples[EXPORT, "uftrace"].append(spans / seconds / 1e6)
    return samples


def measure_memory(bench: Bench, name: str, spans: int) -> tuple[float, float]:
    """The peak resident MiB of a fresh daemon that records so many spans, and of their export."""
    profd = bench.profd
    with profd.daemon() as pid:
        profd.record(name, spans)
        daemon = peak_mib(pid)
    peak = bench.scratch / "peak"
    export = (profd.profctl, "export", profd.file(name), "-o", "/dev/null")
    call("time", "-f", "%M", "-o", peak, *export)
    return daemon, int(peak.read_text()) / 1024


def measure_window(bench: Bench, name: str, spans: int) -> float:
    """Median milliseconds to export a window of WINDOW_SPANS from the middle of a session."""
    profd = bench.profd
    first = (spans - WINDOW_SPANS) // 2
    ends = profd.query(name, f"SELECT ts FROM spans WHERE id IN ({first}, {first + WINDOW_SPANS})")
    start, end = (f"@{ts // 10**9}.{ts % 10**9:09}" for ts in sorted(ends))
    command = (profd.profctl, "export", profd.file(name), "--from", start, "--to", end, "-o", "-")
    output = bench.scratch / "window.json"
    return 1000 * statistics.median(timed_to_file(output, *command) for _ in range(21))


def describe(values: list[float] | None) -> str:
    if not values:
        return ""
    return f"{statistics.median(values):.3g} ({min(values):.3g}-{max(values):.3g})"


def report(bench: Bench) -> None:
    samples = compare_with_peers(bench)
    figures = (EMIT, EMIT_WITH, IDLE, RATE, SIZE, EXPORT)
    print_table(
        [("Median (range)", *TOOLS)]
        + [(figure, *(describe(samples.get((figure, t))) for t in TOOLS)) for figure in figures]
    )

    def median(figure: str, tool: str = "profd") -> float:
        return statistics.median(samples[figure, tool])

    def ratio(figure: str, peer: str) -> float:
        return median(figure) / median(figure, peer)

    rows = [
        ("Target", "Measured", "Limit", "Result"),
        target("A span", ratio(EMIT, "floor"), "x the floor", "at most", 1.5),
        target("A span while nothing records", median(IDLE), "ns", "at most", 3),
        target("Lossless rate to disk", ratio(RATE, "LTTng-UST"), "x LTTng-UST", "at least", 3),
        target("Export to Chrome JSON", ratio(EXPORT, "uftrace"), "x uftrace", "at least", 5),
    ]
    sizes = {"small": bench.spans // 10, "medium": bench.spans, "large": bench.spans * 10}
    memory = {name: measure_memory(bench, name, spans) for name, spans in sizes.items()}
    for name in ("medium", "large"):
        for index, program in enumerate(("Daemon", "Exporter")):
            what = f"{program} memory, {sizes[name]:,} spans"
            rows.append(target(what, memory[name][index], "MiB", "at most", 64))
    small, large = (measure_window(bench, name, sizes[name]) for name in ("small", "large"))
    what = f"A window of {WINDOW_SPANS:,} spans, session 100 x larger"
    rows.append(target(what, large / small, f"x ({small:.1f} to {large:.1f} ms)", "at most", 2))
    print_table(rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("build", type=Path)
    parser.add_argument("--quick", action="store_true", help="a small trial, to see that it runs")
    parser.add_argument(
        "--only",
        choices=("peers", "load", "gpu", "python", "import", "hosts"),
        help="one part of the benchmark",
    )
    options = parser.parse_args()
    build = options.build.resolve()
    spans, rounds = (250_000, 1) if options.quick else (5_000_000, 5)
    with tempfile.TemporaryDirectory(prefix="profd-bench-", dir="/var/tmp") as folder:
        scratch = Path(folder)
        profd = Profd(build, scratch)
        if options.only in (None, "peers"):
            report(Bench(build, scratch, spans, rounds, profd))
        parts = {
            "load": load.measure,
            "gpu": gpu.measure,
            "python": python_job.measure,
            "import": importing.measure,
            "hosts": many_hosts.measure,
        }
        for part, measure in parts.items():
            if options.only in (None, part):
                rows = measure(profd, options.quick)
                print_table([("Target", "Measured", "Limit", "Result"), *rows])


if __name__ == "__main__":
    main()
