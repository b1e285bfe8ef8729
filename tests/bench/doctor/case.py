"""What a case is, and finding the cases and their planted lines."""

import ast
import re
import runpy
import signal
import sys
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

from doctor.conditions import Condition

SETS = Path(__file__).resolve().with_name("sets")
CAUSES = SETS.parents[3] / "client/analysis/doctor/causes_table.h"


@dataclass(frozen=True)
class Hang:
    """The job is ended once it has printed its case's cue, and then nothing for so long."""

    seconds: float = 10
    ended_by: signal.Signals | None = signal.SIGTERM
    """Goes to `profctl run`. With None the session is stopped first, while the job still hangs."""


@dataclass(frozen=True)
class Place:
    file: str
    function: str
    first_line: int
    last_line: int


@dataclass
class Case:
    name: str
    command: str
    """A script of the set, and its arguments. It runs in an empty folder, with one thread."""
    _: KW_ONLY
    causes: str = ""
    """The planted cause, or with spaces those that are equally true. A healthy job has none."""
    rank: int | None = None
    """The rank at fault."""
    ranks: int = 1
    """More than one are started by torchrun."""
    cue: str = ""
    """What the job must print, to show that it came as far as it was meant to."""
    fails: bool = False
    hang: Hang | None = None
    conditions: tuple[Condition, ...] = ()
    under: str = ""
    """A command that runs Python, such as `timeout 15`."""
    before: str = ""
    """Like `command`. It runs first in the same folder, and is not recorded."""
    expires: bool = False
    """The session is a service's, and is judged once only its outline is left."""

    folder: Path = field(init=False)
    places: list[Place] = field(init=False, default_factory=list)

    @property
    def set_name(self) -> str:
        return self.folder.name.replace("_", " ")


def place_of(script: Path, tree: ast.AST, line: int) -> Place:
    """The innermost statement with that line. The walk meets outer ones first."""
    statements = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0)
    ]
    if not statements:
        sys.exit(f"{script}:{line}: the marker must be on the line of a statement")
    functions = [node.name for node in statements if isinstance(node, ast.FunctionDef)]
    first, last = statements[-1].lineno, statements[-1].end_lineno or line
    return Place(script.name, functions[-1] if functions else "<module>", first, last)


def markers(script: Path) -> Iterator[tuple[str, Place]]:
    text = script.read_text()
    for number, line in enumerate(text.splitlines(), 1):
        if marker := re.search(r"# planted: (.*)", line):
            place = place_of(script, ast.parse(text), number)
            yield from ((name.strip(), place) for name in marker[1].split(","))


def load_set(folder: Path) -> list[Case]:
    cases: list[Case] = runpy.run_path(str(folder / "cases.py"))["CASES"]
    faults = {case.name: case for case in cases if case.causes}
    for case in cases:
        case.folder = folder
    for script in sorted(folder.rglob("*.py")):
        for name, place in markers(script):
            if name not in faults:
                sys.exit(f"{script}:{place.first_line}: its set has no fault named '{name}'")
            faults[name].places.append(place)
    return cases


def load_sets() -> list[Case]:
    cases = [case for path in sorted(SETS.glob("*/cases.py")) for case in load_set(path.parent)]
    known = re.findall(r'^CAUSE\(\w+, "(\w+)"\)', CAUSES.read_text(), re.M)
    for case in cases:
        if sum(other.name == case.name for other in cases) > 1:
            sys.exit(f"two cases are named '{case.name}'")
        if not set(case.causes.split()) <= set(known):
            sys.exit(f"{case.name}: its causes '{case.causes}' are not all in {CAUSES}")
        if (case.hang or case.fails) and not case.cue:
            sys.exit(
                f"{case.name}: a job that hangs or fails needs a cue, or any accident would do"
            )
    return cases
