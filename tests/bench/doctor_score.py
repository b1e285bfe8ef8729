"""Score the doctor on real jobs with planted faults, and time it on an hour of 8 ranks.

Each folder in doctor/sets is a set. It holds training scripts that know nothing of profd, and
`cases.py`, whose list CASES says how to run them and what was planted:

    from doctor.case import Case, Hang

    CASES = [
        Case("slow-reader", "train.py --reader slow", causes="input"),
        Case("late-rank", "ddp.py --late", ranks=2, causes="user_code", rank=1),
        Case("deadlock", "train.py --lock", causes="lock", cue="step 50", hang=Hang()),
        Case("healthy-reader", "train.py"),
    ]

doctor/case.py describes the fields, and doctor/conditions.py what can be put around a job, such as
a quota or a neighbour. The comment `# planted: slow-reader` on a statement in one of the scripts
gives that case its function and line. It may name several cases, with commas, and a case may have
several statements, of which any will do. Choose the label before you see the doctor's output.

A fault is named if the first finding has its cause, and its function and rank where it has them.
A healthy job must get no finding. A job that does not end as its case says is broken, and fails the
run. One that cannot be set up here is skipped, and counts for nothing.
"""

import argparse
import fnmatch
import signal
import statistics
import sys
import tempfile
from pathlib import Path

from doctor.case import Case, load_sets
from doctor.recording import record_all
from doctor.verdict import Verdict, first_finding, judge
from report import Row, print_table, target
from tools import Profd, call, cost_of

HOUR = "hour"
LEAST_SPANS = 90_000_000
SPAN_COUNT = "SELECT sum(count) FROM op_stats"


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("build", type=Path)
    parser.add_argument("--python", default="build/tools/trainers/bin/python", help="for the jobs")
    parser.add_argument(
        "--only",
        metavar="PATTERN",
        action="append",
        help=f"the cases with such a name, as in 'ddp-*'; the timing is '{HOUR}'; may be repeated",
    )
    parser.add_argument("--set", help="the cases of this set, without the timing")
    folder = parser.add_mutually_exclusive_group()
    folder.add_argument("--keep", metavar="FOLDER", type=Path, help="keep the sessions there")
    folder.add_argument("--score", metavar="FOLDER", type=Path, help="judge those that were kept")
    return parser.parse_args()


def is_chosen(options: argparse.Namespace, name: str, set_name: str | None) -> bool:
    has_name = any(fnmatch.fnmatchcase(name, pattern) for pattern in options.only or ["*"])
    return has_name and options.set in (None, set_name)


def judge_cases(
    profd: Profd, options: argparse.Namespace, cases: list[Case], folder: Path
) -> list[Verdict]:
    python = Path(options.python).absolute()
    verdicts = []
    for case in cases if options.score else record_all(profd, python, cases, folder):
        verdicts.append(judge(profd.profctl, case, folder))
        print(verdicts[-1].line(), flush=True)
    return verdicts


def totals(title: str, verdicts: list[Verdict]) -> Row:
    def share(part: list[bool]) -> str:
        return f"{sum(part)} of {len(part)}" + (f" ({sum(part) / len(part):.0%})" if part else "")

    faults = [verdict for verdict in verdicts if verdict.outcome in ("named", "MISSED")]
    outcomes = [verdict.outcome for verdict in verdicts]
    return (
        title,
        share([fault.has_cause for fault in faults]),
        share([fault.outcome == "named" for fault in faults]),
        share([fault.has_line for fault in faults if fault.has_line is not None]),
        share([outcome == "FLAGGED" for outcome in outcomes if outcome in ("quiet", "FLAGGED")]),
        str(outcomes.count("skipped")),
        str(outcomes.count("BROKEN")),
    )


def print_totals(verdicts: list[Verdict]) -> None:
    sets = {verdict.case.set_name: list[Verdict]() for verdict in verdicts}
    for verdict in verdicts:
        sets[verdict.case.set_name].append(verdict)
    faults = "Cause", "And function and rank", "And the exact line"
    heading = "Set", *faults, "Healthy flagged", "Skipped", "Broken"
    rows = [totals(name, members) for name, members in sets.items()]
    print_table([heading, *rows, *([totals("all", verdicts)] if len(rows) > 1 else [])])


def score_targets(verdicts: list[Verdict]) -> list[Row]:
    count = [verdict.outcome for verdict in verdicts].count
    rows = [target("Broken cases", count("BROKEN"), "cases", "at most", 0)]
    if faults := count("named") + count("MISSED"):
        rows.append(target("Faults named", 100 * count("named") / faults, "%", "at least", 90))
    if count("quiet") + count("FLAGGED"):
        rows.append(target("Healthy jobs with a finding", count("FLAGGED"), "jobs", "at most", 1))
    if count("skipped") == len(verdicts):
        rows.append(target("Cases that ran", 0, "cases", "at least", 1))
    return rows


def time_hour(profd: Profd, session: Path, is_kept: bool) -> Row:
    if not is_kept:
        session.unlink(missing_ok=True)
        call(profd.build / "bench/hour_session", session, 3600)
    counted = call(profd.profctl, "query", "-s", session, "--format", "csv", SPAN_COUNT)
    spans = int(counted.split()[1])
    if spans < LEAST_SPANS:
        sys.exit(f"{session} has only {spans:,} spans, so its figure would mean nothing")
    costs = [cost_of(profd.profctl, "doctor", session, "--format", "json") for _ in range(3)]
    print(f"\nOf the hour, the doctor says: {first_finding(costs[0].output)}")
    seconds = statistics.median(cost.seconds for cost in costs)
    return target(f"An hour of 8 ranks, {spans:,} spans", seconds, "s", "at most", 2)


def main() -> None:
    options = parse_options()
    # A shell starts a background command with SIGINT ignored, which the jobs would inherit.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))
    cases = [case for case in load_sets() if is_chosen(options, case.name, case.set_name)]
    wants_hour = is_chosen(options, HOUR, None)
    if not cases and not wants_hour:
        sys.exit("no case has that name and set; they are in tests/bench/doctor/sets/*/cases.py")
    rows: list[Row] = []
    with tempfile.TemporaryDirectory(prefix="profd-") as scratch:
        profd = Profd(options.build.resolve(), Path(scratch))
        folder = (options.score or options.keep or Path(scratch, "kept")).resolve()
        if not options.score:
            folder.mkdir(parents=True, exist_ok=True)
        if cases:
            verdicts = judge_cases(profd, options, cases, folder)
            print_totals(verdicts)
            rows += score_targets(verdicts)
        if wants_hour:
            rows.append(time_hour(profd, folder / f"{HOUR}.db", bool(options.score)))
    print_table([("What", "Measured", "Target", ""), *rows])
    sys.exit(any(row[-1] != "met" for row in rows))


if __name__ == "__main__":
    main()
