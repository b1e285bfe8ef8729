"""Printing figures as Markdown tables."""

import statistics

Row = tuple[str, ...]


class PageRow(Row):
    """A target whose first two cells are also a row of a table in docs/performance.md."""


def print_table(rows: list[Row]) -> None:
    print()
    for index, row in enumerate(rows):
        print("| " + " | ".join(row) + " |")
        if index == 0:
            print("|---" * len(row) + "|")


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def spread(values: list[float]) -> str:
    """The median and the range."""
    if not values:
        return ""
    return f"{figure(statistics.median(values))} ({figure(min(values))}-{figure(max(values))})"


def target(what: str, value: float, unit: str, bound: str, limit: float) -> Row:
    is_met = value <= limit if bound == "at most" else value >= limit
    return what, f"{figure(value)} {unit}", f"{bound} {limit:g}", "met" if is_met else "MISSED"
