"""Measure the Python package and the PyTorch collector.

A slow-down is that of a step, by the clock, against the plain turn of the same round; turns.py has
the turns, and work_torch.py the models, which compute on one thread. A `with` block is the thread's
CPU time, with its loop, in rounds of 200,000.
"""

import json
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from paired import Estimate, difference, estimate, estimated_target, percent_more, ratio
from report import PageRow, Row, figure, print_table, target
from tools import BLOCKING, NO_RECENT, Profd, Word, call, require_count

HERE = Path(__file__).parent
PYTHON = HERE.parent.parent / "build/tools/frameworks/bin/python"
TRAINERS_PYTHON = HERE.parent.parent / "build/tools/trainers/bin/python"
AT_MOST = "at most"


def python_path(profd: Profd) -> dict[str, str]:
    return {"PYTHONPATH": f"{profd.build}/lib/profd/python:{profd.build}/bench"}


def require_no_lost_events(profd: Profd, session: str) -> None:
    """Samples are missed while the turns of other tools keep the sender away."""
    if profd.query(session, "SELECT count(*) FROM losses WHERE reason NOT GLOB '*_sample'") != [0]:
        sys.exit(f"profd's session {session} has losses, so its figures would mean nothing")


def record(profd: Profd, session: str, script: str, *words: str | int) -> Any:
    """With nothing but what the script turns on."""
    run = (profd.profctl, "run", "-s", session, "--torch", "off", "--sample-rate", "0", "--")
    output = call(*run, PYTHON, "-B", HERE / script, *words, env=python_path(profd) | BLOCKING)
    require_no_lost_events(profd, session)
    return json.loads(output)


def count_of(profd: Profd, session: str, name: str) -> int:
    return profd.query(session, f"SELECT count FROM op_stats WHERE name = '{name}'")[0]


def spans(profd: Profd, count: int, rounds: int) -> list[Row]:
    samples = record(profd, "spans", "work_spans.py", count, rounds)
    require_count("profd", count_of(profd, "spans", "x"), count * rounds)
    ns = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}

    def against(floor: str, what: str) -> Row:
        times = ratio(*([sample[key] for sample in samples] for key in ("span", floor)))
        unit = f"x ({ns['span']:.0f} and {ns[floor]:.0f} ns)"
        return estimated_target(f'`with profd.span("x"):`, against {what}', times, unit, AT_MOST, 2)

    return [
        PageRow(against("made_once", "an empty manager that is made once")),
        against("made_each_time", "one that is made each time"),
        ("The same with an integer", f"{ns['span_with_integer']:.0f} ns", "", ""),
    ]


# ---- Slow-downs of training ----


@dataclass
class Model:
    title: str
    seconds: float
    python: Path = PYTHON
    update: str = "Optimizer.step#SGD.step"
    keeps_heap: bool = False


# By default glibc gives large tensors' memory back in some steps and not in others. Faulting it in
# again takes up to a fifth of a step, which would hide any tool's cost.
KEEP_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
MODELS = {
    "mlp": Model("MLP", 65),
    "transformer": Model("Transformer", 110, keeps_heap=True),
    "resnet": Model("ResNet", 90, keeps_heap=True),
    "gpt2": Model("GPT-2 under Trainer", 45, TRAINERS_PYTHON, "Optimizer.step#AdamW.step"),
}
# Each group takes its turns apart, with this share of a model's time. torch.profiler's is the later
# one, as it leaves the heap changed.
DEFAULTS = {"floor": "An empty callback", "profd": "profd"}
OTHERS = {
    "floor_inputs": "An empty callback with inputs",
    "shapes": "profd with shapes",
    "profiler": "torch.profiler",
    "profiler_shapes": "torch.profiler with shapes",
}
SHARES = (DEFAULTS, 0.75), (OTHERS, 0.25)


class SlowDowns:
    """A job has all that `profctl run` gives it by default, and the daemon stores it."""

    def __init__(self, profd: Profd, name: str, is_quick: bool) -> None:
        self.model = MODELS[name]
        seconds = 0 if is_quick else self.model.seconds
        groups = [f"plain,{','.join(tools)}={seconds * share}" for tools, share in SHARES]
        job: tuple[Word, ...] = self.model.python, "-B", HERE / "work_torch.py", name, *groups
        run = profd.profctl, "run", "-s", name, "--"
        environment = python_path(profd) | (KEEP_HEAP if self.model.keeps_heap else {})
        result = json.loads(call(*run, *job, env=environment))
        self.groups: list[list[dict[str, float]]] = result["rounds"]
        steps = result["steps"]["profd"] + result["steps"]["shapes"]
        require_count("profd", count_of(profd, name, self.model.update), steps)
        require_no_lost_events(profd, name)
        if profd.query(name, "SELECT count(*) FROM stack_samples") == [0]:
            sys.exit("profd took no stack samples, so its figures would mislead")
        profd.file(name).unlink()

    def beside_plain(self, tool: str) -> tuple[list[float], list[float]]:
        rounds = next(group for group in self.groups if tool in group[0])
        return [times[tool] for times in rounds], [times["plain"] for times in rounds]

    def percent(self, tool: str) -> Estimate:
        return percent_more(*self.beside_plain(tool))

    def points_over(self, tool: str, other: str) -> Estimate:
        (ours, plain), (theirs, _) = self.beside_plain(tool), self.beside_plain(other)
        return difference(ours, theirs).scaled(100 / estimate(plain).value)

    def share_of(self, tool: str, other: str) -> Estimate:
        """One's slow-down as a multiple of the other's. A single round's may be near 0, so the
        divisor is the estimate, and each round gives what it has beyond the ratio."""
        (ours, plain), (theirs, _) = self.beside_plain(tool), self.beside_plain(other)
        divisor = difference(theirs, plain).value
        share = difference(ours, plain).value / divisor
        expected = [p + share * (t - p) for t, p in zip(theirs, plain, strict=True)]
        rest = difference(ours, expected)
        margin = abs((rest.high - rest.value) / divisor)
        return Estimate(share, share - margin, share + margin)

    def row(self, tools: dict[str, str]) -> Row:
        _, plain = self.beside_plain(next(iter(tools)))
        step = f"{figure(1000 * statistics.median(plain))} ms"
        cells = (self.percent(tool).text("%", 1) for tool in tools)
        return self.model.title, step, str(len(plain)), *cells


def slow_downs(profd: Profd, is_quick: bool) -> list[Row]:
    models = {name: SlowDowns(profd, name, is_quick) for name in MODELS}
    for tools, _ in SHARES:
        heading = "Slow-down", "A plain step", "Rounds", *tools.values()
        print_table([heading, *(model.row(tools) for model in models.values())])
    mlp, transformer, resnet, gpt2 = models.values()
    over_floor, points = ", all defaults on, over an empty callback", "points"
    with_shapes = "MLP with shapes, against torch.profiler"
    return [
        estimated_target(
            f"MLP{over_floor}", mlp.points_over("profd", "floor"), points, AT_MOST, 1.5
        ),
        estimated_target(with_shapes, mlp.share_of("shapes", "profiler"), "x", AT_MOST, 0.7),
        (
            f"{with_shapes} with shapes",
            f"{mlp.share_of('shapes', 'profiler_shapes').text()} x",
            "",
            "",
        ),
        *(
            estimated_target(
                f"{each.model.title}, all defaults on", each.percent("profd"), "%", AT_MOST, 1
            )
            for each in (transformer, resnet)
        ),
        (
            f"{gpt2.model.title}{over_floor}",
            f"{gpt2.points_over('profd', 'floor').text()} {points}",
            "",
            "",
        ),
    ]


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    few, many = (100, 1000) if is_quick else (1000, 10_000)
    with profd.service(NO_RECENT):
        rows = slow_downs(profd, is_quick) + spans(profd, 200_000, 2 if is_quick else 41)
        early, late = record(profd, "memory", "work_torch.py", "memory", few, many)
    growth = f"The job's peak memory, {many:,} steps against {few:,}"
    return [*rows, target(growth, late - early, f"MiB more than {early:.0f}", AT_MOST, 1)]
