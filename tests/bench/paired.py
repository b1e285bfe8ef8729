"""Estimates from rounds in which the tools took turns, each with its 95% interval.

The machine's speed drifts, so a tool is only compared with another in the same round. An estimate
is the mean over the rounds without the outer tenths, which a neighbour's burst would otherwise
decide. Its interval is Tukey and McLaughlin's for such a mean.
"""

import math
import random
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from report import Row, figure, target

Turn = TypeVar("Turn")

FIRST_STUDENT_QUANTILES = 12.71, 4.30, 3.18, 2.78


@dataclass(frozen=True)
class Estimate:
    """After a single round there is no interval, and its ends are NaN."""

    value: float
    low: float
    high: float

    def scaled(self, factor: float, offset: float = 0) -> "Estimate":
        return Estimate(*(factor * end + offset for end in (self.value, self.low, self.high)))

    def text(self, unit: str = "", decimals: int | None = None) -> str:
        """As in `0.45 (0.43 to 0.47)`, or `1.2% (0.9 to 1.5)`."""
        value, low, high = (
            figure(end) if decimals is None else f"{round(end, decimals) + 0.0:.{decimals}f}"
            for end in (self.value, self.low, self.high)
        )
        return value + unit + ("" if math.isnan(self.low) else f" ({low} to {high})")


def shuffled(turns: Iterable[Turn]) -> list[Turn]:
    """The order for one round, so that no tool always inherits the same one's leavings."""
    order = list(turns)
    random.shuffle(order)
    return order


def student_quantile(freedom: int) -> float:
    """At 97.5%. The series is good to a part in a hundred from five degrees of freedom."""
    if freedom <= len(FIRST_STUDENT_QUANTILES):
        return FIRST_STUDENT_QUANTILES[freedom - 1]
    return 1.96 + 2.373 / freedom + 2.823 / freedom**2 + 2.556 / freedom**3


def estimate(values: Iterable[float], is_trimmed: bool = True) -> Estimate:
    """Of a figure that each round gives once."""
    ordered = sorted(values)
    cut = len(ordered) // 10 if is_trimmed else 0
    kept = ordered[cut : len(ordered) - cut]
    mean = statistics.fmean(kept)
    if len(kept) == 1:
        return Estimate(mean, math.nan, math.nan)
    clamped = [kept[0]] * cut + kept + [kept[-1]] * cut
    error = statistics.stdev(clamped) * math.sqrt(len(clamped)) / len(kept)
    margin = student_quantile(len(kept) - 1) * error
    return Estimate(mean, mean - margin, mean + margin)


def difference(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Both are in the order of the rounds."""
    return estimate(a - b for a, b in zip(ours, theirs, strict=True))


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    """Taken in logarithms, since noise alone would lift a mean of ratios above 1."""
    logarithm = estimate(math.log(a / b) for a, b in zip(ours, theirs, strict=True))
    return Estimate(*map(math.exp, (logarithm.value, logarithm.low, logarithm.high)))


def percent_more(ours: Sequence[float], theirs: Sequence[float]) -> Estimate:
    return ratio(ours, theirs).scaled(100, -100)


def estimated_target(what: str, measured: Estimate, unit: str, bound: str, limit: float) -> Row:
    """Like `target`, and says so where the limit lies inside the interval."""
    _, _, limit_text, result = target(what, measured.value, unit, bound, limit)
    if measured.low < limit < measured.high:
        result += ", within the noise"
    return what, f"{measured.text()} {unit}", limit_text, result
