"""Measure the Python package and the PyTorch collector."""

import json
import statistics
from pathlib import Path
from typing import Any

from report import Row, print_table, target
from tools import NO_RECENT, Profd, call, require_count

HERE = Path(__file__).parent
PYTHON = HERE.parent.parent / "build/tools/frameworks/bin/python"


def record(profd: Profd, session: str, script: str, *words: str | int) -> Any:
    folders = profd.build / "lib/profd/python", profd.build / "bench"
    environment = {
        "PYTHONPATH": ":".join(map(str, folders)),
        "PROFD_BLOCK": "1",
    }
    run = (profd.profctl, "run", "-s", session, "--torch", "off", "--sample-rate", "0", "--")
    output = call(*run, PYTHON, "-B", HERE / script, *words, env=environment)
    require_count("profd", profd.query(session, "SELECT count(*) = 0 FROM losses")[0], 1)
    return json.loads(output)


def count_of(profd: Profd, session: str, name: str) -> int:
    return profd.query(session, f"SELECT count FROM op_stats WHERE name = '{name}'")[0]


def spans(profd: Profd, count: int, rounds: int) -> list[Row]:
    samples = record(profd, "spans", "work_spans.py", count, rounds)
    require_count("profd", count_of(profd, "spans", "x"), count * rounds)
    ns = {key: statistics.median(sample[key] for sample in samples) for key in samples[0]}

    def against(floor: str, what: str) -> Row:
        ratio = statistics.median(sample["span"] / sample[floor] for sample in samples)
        unit = f"x ({ns['span']:.0f} and {ns[floor]:.0f} ns)"
        return target(f'`with profd.span("x"):`, against {what}', ratio, unit, "at most", 2)

    return [
        against("made_once", "an empty manager that is made once"),
        against("made_each_time", "one that is made each time"),
        ("The same with an integer", f"{ns['span_with_integer']:.0f} ns", "", ""),
    ]


def slow_downs(profd: Profd, model: str, steps: int, rounds: int) -> dict[str, float]:
    """Percentages, each the median of the rounds' own, and the plain step's milliseconds."""
    samples = record(profd, model, "work_torch.py", model, steps, rounds)
    stored = count_of(profd, model, "Optimizer.step#SGD.step")
    require_count("profd", stored, 2 * (steps + 1) * rounds)
    return {
        tool: 100 * statistics.median(sample[tool] / sample["plain"] - 1 for sample in samples)
        for tool in samples[0]
    } | {"plain": 1000 * statistics.median(sample["plain"] for sample in samples)}


def print_slow_downs(models: dict[str, dict[str, float]]) -> None:
    tools = "floor", "profd", "shapes", "torch.profiler"
    heading = "Slow-down", "A plain step", "floor", "profd", "profd with shapes", "torch.profiler"
    rows = [
        (model, f"{slower['plain']:.3g} ms", *(f"{slower[tool]:.1f} %" for tool in tools))
        for model, slower in models.items()
    ]
    print_table([heading, *rows])


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    few, many = (100, 1000) if is_quick else (1000, 10_000)
    with profd.service(NO_RECENT):
        rows = spans(profd, 200_000, 2 if is_quick else 41)
        mlp = slow_downs(profd, "mlp", 30, 2 if is_quick else 151)
        transformer = slow_downs(profd, "transformer", 1, 2 if is_quick else 121)
        resnet = slow_downs(profd, "resnet", 1, 2 if is_quick else 61)
        early, late = record(profd, "memory", "work_torch.py", "memory", few, many)
    print_slow_downs({"MLP": mlp, "Transformer": transformer, "ResNet": resnet})
    share, unit = mlp["profd"] / mlp["torch.profiler"], "x torch.profiler's"
    growth = f"The job's peak memory, {many:,} steps against {few:,}"
    return [
        *rows,
        target("Slow-down of the MLP", share, unit, "at most", 0.5),
        target("Slow-down of the transformer", transformer["profd"], "%", "at most", 2),
        target("Slow-down of the ResNet", resnet["profd"], "%", "at most", 2),
        target(growth, late - early, f"MiB more than {early:.0f}", "at most", 1),
    ]
