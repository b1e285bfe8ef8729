"""Holding the doctor's first finding against a case's label."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Literal

from doctor.case import Case, Place

# These have frames of their own, but belong to the function that they are written in.
INNER_FRAMES = {"<locals>", "<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>", "<lambda>"}


@dataclass
class Verdict:
    case: Case
    outcome: Literal["named", "MISSED", "quiet", "FLAGGED", "skipped", "BROKEN"]
    remark: str
    has_line: bool | None = None
    """None if no line was planted."""
    has_cause: bool = False

    def line(self) -> str:
        return f"{self.outcome:8} {self.case.name:30} {self.remark}".rstrip()


def describe(cause: str | None, function: str | None, line: int | None, rank: int | None) -> str:
    text = cause or "no cause"
    text += f" in {function}:{line}" if function else ""
    return text + ("" if rank is None else f" on rank {rank}")


def first_finding(output: str) -> str:
    for finding in json.loads(output):
        place = (finding["where"].get(key) for key in ("function", "line", "rank"))
        return f"{describe(finding['cause'], *place)} ({finding['kind']})"
    return "no finding"


def is_in(where: dict[str, Any], place: Place) -> bool:
    if not where.get("function") or PurePath(where["file"] or "").name != place.file:
        return False
    names = [name for name in where["function"].split(".") if name not in INNER_FRAMES]
    return place.function == (names[-1] if names else "<module>")


def judge_fault(case: Case, places: list[Place], output: str) -> Verdict:
    first: dict[str, Any] = next(iter(json.loads(output)), {"cause": None, "where": {}})
    where = first["where"]
    found = [place for place in places if is_in(where, place)]
    has_cause = first["cause"] in case.causes.split()
    is_named = has_cause and case.rank in (None, where.get("rank")) and bool(found or not places)
    is_on_line = any(place.first_line <= (where["line"] or 0) <= place.last_line for place in found)
    has_line = is_named and is_on_line if places else None
    remark = first_finding(output)
    if not is_named or has_line is False:
        function, line = (places[0].function, places[0].first_line) if places else (None, None)
        planted = describe(" or ".join(case.causes.split()), function, line, case.rank)
        remark += f"; planted: {planted}"
    return Verdict(case, "named" if is_named else "MISSED", remark, has_line, has_cause)


def judge(profctl: Path, case: Case, kept: Path) -> Verdict:
    path = kept / f"{case.name}.json"
    note = json.loads(path.read_text()) if path.exists() else {"skipped": f"it is not in {kept}"}
    if "skipped" in note:
        return Verdict(case, "skipped", note["skipped"])
    if "broken" in note:
        return Verdict(case, "BROKEN", f"{note['broken']}; --keep keeps its output")
    command = [str(profctl), "doctor", str(kept / f"{case.name}.db"), "--format", "json"]
    doctor = subprocess.run(command, capture_output=True, text=True, check=False)
    if doctor.returncode != 0:
        return Verdict(case, "BROKEN", f"the doctor failed: {doctor.stderr.strip()}")
    if case.causes:
        return judge_fault(case, [Place(**place) for place in note["places"]], doctor.stdout)
    if json.loads(doctor.stdout):
        return Verdict(case, "FLAGGED", first_finding(doctor.stdout))
    return Verdict(case, "quiet", "")
