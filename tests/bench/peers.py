"""Measure profd beside the floor and its peers, on the mix and on the uniform work.

The tools record in a new order in each round. Then, with no clock running, every recording is
checked to hold all that was emitted. Exports take most of the time and differ most between the
tools, so only some rounds have them. recorders.py has each tool's settings.

The floor is two inline `rdtsc` and their stores to a ring. While nothing records, profd has a
daemon and no session, LTTng-UST has no session, and uftrace's program, built with -pg, runs alone.
"""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from paired import Estimate, estimate, estimated_target, ratio, shuffled
from recorders import Lttng, ProfdRecorder, Recording, Uftrace, Work
from report import Row, figure, print_table
from tools import NO_RECENT, Profd, call, timed_to_null

FLOOR, LTTNG, UFTRACE = "the floor", "LTTng-UST", "uftrace"
TOOLS = "profd", LTTNG, UFTRACE

CPU = "CPU a span, job and collector, ns"
EMIT = "A span in the emitting thread, ns"
EMIT_WITH = "A span with an integer, ns"
IDLE = "A span while nothing records, ns"
RATE = "Lossless to disk, million spans/s"
SIZE = "A span on disk, bytes"
EXPORT = "To Chrome JSON, million spans/s"
EXPORT_TO_NULL = "The same to /dev/null, million spans/s"


class Comparison:
    def __init__(self, profd: Profd, daemon: int, lttng: Lttng) -> None:
        self.profd = profd
        self.recorders: dict[str, ProfdRecorder | Lttng | Uftrace] = {
            "profd": ProfdRecorder(profd, daemon),
            LTTNG: lttng,
            UFTRACE: Uftrace(profd.build, profd.scratch),
        }
        self.samples: dict[tuple[str, str], list[float]] = defaultdict(list)

    def record(self, work: Work, emit: str) -> dict[str, Recording]:
        recordings = {}
        for tool in shuffled([FLOOR, *TOOLS]):
            if tool == FLOOR:
                printed = call(self.profd.build / f"bench/{work.family}_floor", *work.words)
                self.samples[emit, tool].append(float(printed.split()[0]))
            else:
                recordings[tool] = self.recorders[tool].record(work)
                self.samples[emit, tool].append(recordings[tool].emit_ns)
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda tool: self.recorders[tool].check(work, recordings[tool]), TOOLS))
        return recordings

    def take_round(self, work: Work, has_exports: bool) -> None:
        for tool, recording in self.record(work, EMIT).items():
            self.samples[CPU, tool].append(1e9 * recording.cpu_seconds / work.spans)
            self.samples[RATE, tool].append(work.spans / recording.seconds / 1e6)
            self.samples[SIZE, tool].append(recording.size / work.spans)
            recorder = self.recorders[tool]
            if has_exports and not isinstance(recorder, Lttng):
                seconds = recorder.export(self.profd.scratch / "trace.json", work, recording)
                self.samples[EXPORT, tool].append(work.spans / seconds / 1e6)
                seconds = timed_to_null(*recorder.export_command())
                self.samples[EXPORT_TO_NULL, tool].append(work.spans / seconds / 1e6)

    def take_idle_round(self, spans: int) -> None:
        for tool in shuffled(TOOLS):
            self.samples[IDLE, tool].append(self.recorders[tool].idle(spans))

    def against(self, what: str, peer: str) -> Estimate:
        return ratio(self.samples[what, "profd"], self.samples[what, peer])

    def row(self, what: str, peers: tuple[str, ...] = ()) -> Row:
        """Each tool's figure, and profd's ratio to each of `peers`."""
        taken = {tool for tool in TOOLS if self.samples[what, tool]}
        return (
            what,
            *(figure(estimate(self.samples[what, t]).value) if t in taken else "" for t in TOOLS),
            *(self.against(what, peer).text() if peer in taken else "" for peer in peers),
        )

    def print_floor(self) -> None:
        floor, times = figure(estimate(self.samples[EMIT, FLOOR]).value), self.against(EMIT, FLOOR)
        print(f"\nThe floor is {floor} ns, and profd's span takes {times.text()} times that.")

    def target(self, what: str, peer: str | None, bound: str, limit: float) -> Row:
        title, _, unit = what.rpartition(", ")
        if not peer:
            own = estimate(self.samples[what, "profd"])
            return estimated_target(title, own, unit, bound, limit)
        return estimated_target(title, self.against(what, peer), f"x {peer}", bound, limit)


@contextmanager
def comparing(profd: Profd) -> Iterator[Comparison]:
    lttng = Lttng(profd.build, profd.scratch)
    with profd.service(NO_RECENT) as daemon, lttng.daemon():
        yield Comparison(profd, daemon, lttng)


def measure_mix(profd: Profd, is_quick: bool) -> list[Row]:
    if not profd.fake_cupti.exists():
        return [("The mix", "needs `make nvidia`", "", "skipped")]
    spans, rounds = (100_000, 2) if is_quick else (2_000_000, 48)
    with comparing(profd) as mix:
        for number in range(rounds):
            mix.take_round(Work("mix", spans), has_exports=number % 4 == 0)
    peers = LTTNG, UFTRACE
    heading = "The mix", *TOOLS, *(f"profd ÷ {peer}" for peer in peers)
    figures = CPU, EMIT, RATE, SIZE, EXPORT, EXPORT_TO_NULL
    print_table([heading, *(mix.row(what, peers) for what in figures)])
    mix.print_floor()
    return [
        mix.target(CPU, LTTNG, "at most", 0.5),
        mix.target(RATE, UFTRACE, "at least", 3),
        mix.target(EMIT, FLOOR, "at most", 1.7),
        mix.target(EXPORT, UFTRACE, "at least", 20),
    ]


def measure_uniform(profd: Profd, is_quick: bool) -> list[Row]:
    """The limits are figures that profd has reached, so that it does not fall back."""
    spans, rounds = (250_000, 1) if is_quick else (5_000_000, 12)
    with comparing(profd) as uniform:
        for number in range(rounds):
            uniform.take_round(Work("work", spans), has_exports=number % 3 == 0)
            uniform.take_idle_round(spans * 2 // 5)
            if number % 2 == 0:
                uniform.record(Work("work", spans * 2 // 5, has_integer=True), EMIT_WITH)
    figures = CPU, EMIT, EMIT_WITH, IDLE, RATE, SIZE, EXPORT, EXPORT_TO_NULL
    print_table([("Uniform work", *TOOLS), *map(uniform.row, figures)])
    uniform.print_floor()
    return [
        uniform.target(CPU, LTTNG, "at most", 0.448),
        uniform.target(EMIT, FLOOR, "at most", 1.14),
        uniform.target(EMIT_WITH, FLOOR, "at most", 1.25),
        uniform.target(IDLE, None, "at most", 1.15),
        uniform.target(RATE, LTTNG, "at least", 6.03),
        uniform.target(RATE, UFTRACE, "at least", 1.6),
        uniform.target(SIZE, None, "at most", 0.578),
        uniform.target(EXPORT, UFTRACE, "at least", 5.96),
    ]
