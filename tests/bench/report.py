"""Printing figures as Markdown tables."""

Row = tuple[str, ...]


def print_table(rows: list[Row]) -> None:
    print()
    for index, row in enumerate(rows):
        print("| " + " | ".join(row) + " |")
        if index == 0:
            print("|---" * len(row) + "|")


def target(what: str, value: float, unit: str, bound: str, limit: float) -> Row:
    is_met = value <= limit if bound == "at most" else value >= limit
    return what, f"{value:.3g} {unit}", f"{bound} {limit:g}", "met" if is_met else "MISSED"
