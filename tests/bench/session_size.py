"""Measure how fast a session's file grows on a real PyTorch run with shapes.

The figure is the difference of two files' sizes over the difference of their spans, so it includes
arguments, arrows, steps, statistics and indexes. Stacks are not sampled. A ResNet takes the most:
its spans are longer, so their times have more noise.
"""

from python_job import count_of, record
from report import PageRow, Row, target
from tools import NO_RECENT, Profd, require_count

# The steps of the shorter and of the longer run.
LENGTHS = {"mlp": (500, 2500), "transformer": (20, 170), "resnet": (20, 120)}
TITLES = {"mlp": "MLP", "transformer": "transformer", "resnet": "ResNet"}


def train(profd: Profd, model: str, steps: int) -> tuple[int, int]:
    """Give the bytes and the spans of the session."""
    session = f"{model}{steps}"
    record(profd, session, "work_torch.py", "shapes", model, steps)
    require_count("profd", count_of(profd, session, "Optimizer.step#SGD.step"), steps)
    with_shapes = "name = 'aten::cross_entropy_loss' AND args LIKE '%shapes%'"
    profd.require(session, f"spans WHERE {with_shapes}", steps)
    return profd.file(session).stat().st_size, profd.query(session, "SELECT count(*) FROM spans")[0]


def bytes_per_span(profd: Profd, model: str, lengths: tuple[int, int]) -> Row:
    (small, few), (large, many) = (train(profd, model, steps) for steps in lengths)
    what = f"Bytes per span at steady state, {TITLES[model]} with shapes"
    row = target(what, (large - small) / (many - few), "B", "at most", 6)
    return PageRow(row) if model == "transformer" else row


def measure(profd: Profd, is_quick: bool) -> list[Row]:
    lengths = {"mlp": (100, 500)} if is_quick else LENGTHS
    with profd.service(NO_RECENT):
        return [bytes_per_span(profd, model, steps) for model, steps in lengths.items()]
