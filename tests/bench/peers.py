"""Measure profd beside the floor and its peers, on the uniform work and on the mix."""

import statistics
from collections import defaultdict
from pathlib import Path

from recorders import Lttng, ProfdRecorder, Uftrace, Work
from report import Row, print_table, spread, target
from tools import NO_RECENT, Profd, call

TOOLS = ("profd", "floor", "LTTng-UST", "uftrace")
EMIT = "A span, ns in the emitting thread"
EMIT_WITH = "The same with an integer, ns"
IDLE = "A span while nothing records, ns"
CPU = "CPU per span, job and collector, ns"
RATE = "Lossless to disk, million spans/s"
SIZE = "Bytes per span"
EXPORT = "To Chrome JSON, million spans/s"

Samples = dict[tuple[str, str], list[float]]
Recorders = dict[str, ProfdRecorder | Lttng | Uftrace]


def floor_ns(build: Path, work: Work) -> float:
    return float(call(build / f"bench/{work.family}_floor", *work.words).split()[0])


def take_round(profd: Profd, recorders: Recorders, work: Work, samples: Samples) -> None:
    samples[EMIT, "floor"].append(floor_ns(profd.build, work))
    for tool, recorder in recorders.items():
        recording = recorder.record(work)
        samples[EMIT, tool].append(recording.emit_ns)
        samples[CPU, tool].append(1e9 * recording.cpu_seconds / work.spans)
        samples[RATE, tool].append(work.spans / recording.seconds / 1e6)
        samples[SIZE, tool].append(recording.size / work.spans)
        if not isinstance(recorder, Lttng):
            seconds = recorder.export(profd.scratch / "trace.json", work, recording)
            samples[EXPORT, tool].append(work.spans / seconds / 1e6)


def take_variants(profd: Profd, recorders: Recorders, spans: int, samples: Samples) -> None:
    work = Work("work", spans, has_integer=True)
    samples[EMIT_WITH, "floor"].append(floor_ns(profd.build, work))
    for tool, recorder in recorders.items():
        samples[EMIT_WITH, tool].append(recorder.record(work).emit_ns)
        samples[IDLE, tool].append(recorder.idle(spans))


def print_samples(heading: str, samples: Samples) -> None:
    rows = [
        (figure, *(spread(samples.get((figure, tool), [])) for tool in TOOLS))
        for figure in (EMIT, EMIT_WITH, IDLE, CPU, RATE, SIZE, EXPORT)
        if (figure, "profd") in samples
    ]
    print_table([(f"{heading}: median (range)", *TOOLS), *rows])


def targets(samples: Samples) -> list[Row]:
    def against(what: str, figure: str, peer: str, bound: str, limit: float) -> Row:
        ours, theirs = (statistics.median(samples[figure, tool]) for tool in ("profd", peer))
        unit = "x the floor" if peer == "floor" else f"x {peer}"
        return target(what, ours / theirs, unit, bound, limit)

    idle = statistics.median(samples[IDLE, "profd"])
    return [
        against("A span", EMIT, "floor", "at most", 1.15),
        against("A span with an integer", EMIT_WITH, "floor", "at most", 1.3),
        target("A span while nothing records", idle, "ns", "at most", 2),
        against("CPU per span, job and daemon", CPU, "LTTng-UST", "at most", 0.4),
        against("Lossless rate to disk", RATE, "LTTng-UST", "at least", 6),
        against("Lossless rate to disk", RATE, "uftrace", "at least", 2),
        against("Export to Chrome JSON", EXPORT, "uftrace", "at least", 12),
    ]


def compare(profd: Profd, work: Work, rounds: int) -> Samples:
    """The tools take turns within each round, so that they share the machine's moods."""
    samples: Samples = defaultdict(list)
    lttng = Lttng(profd.build, profd.scratch)
    with profd.service(NO_RECENT) as daemon, lttng.daemon():
        recorders: Recorders = {
            "profd": ProfdRecorder(profd, daemon),
            "LTTng-UST": lttng,
            "uftrace": Uftrace(profd.build, profd.scratch),
        }
        for _ in range(rounds):
            take_round(profd, recorders, work, samples)
            if not work.is_mix:
                take_variants(profd, recorders, work.spans * 2 // 5, samples)
    return samples


def measure_uniform(profd: Profd, is_quick: bool) -> list[Row]:
    spans, rounds = (250_000, 1) if is_quick else (5_000_000, 5)
    samples = compare(profd, Work("work", spans), rounds)
    print_samples("Uniform work", samples)
    return targets(samples)


def measure_mix(profd: Profd, is_quick: bool) -> list[Row]:
    if not profd.fake_cupti.exists():
        return [("The mix", "needs `make nvidia`", "", "skipped")]
    spans, rounds = (100_000, 1) if is_quick else (2_000_000, 5)
    print_samples("The mix", compare(profd, Work("mix", spans), rounds))
    return []
