"""Two programs in one session are never taken for the ranks of one."""

import re
import shlex

import pytest
from sessions import MS, SECOND, Session, pick, report, table

LAYOUTS = {
    "ids": ({"job": "7", "ranks": 2}, {"job": "8", "ranks": 2}),
    "no ids": ({}, {}),
    "one run, in turn": ({"ranks": 2}, {"ranks": 2, "start": 5 * SECOND}),
    "one run, unlike": ({"ranks": 2}, {"start": 5 * SECOND}),
    "one run, at once": ({}, {}),
}
QUICK = ("no ids", "one run, in turn")


def record(box, name, layout, costs=(40 * MS, 10 * MS)):
    """Each loop has a worker."""
    session = Session(box, name)
    for command, cost, facts in zip(("long", "brief"), costs, LAYOUTS[layout], strict=True):
        facts = dict(facts)
        ranks, start = facts.pop("ranks", 0), facts.pop("start", 0)
        for place in [{"rank": rank, "world_size": ranks} for rank in range(ranks)] or [{}]:
            loop = session.process(start=start, arguments=[command], **facts, **place)
            worker = session.process(parent=loop, **facts, **place)
            worker.repeat(f"help {command}", cost // 2, start + 40 * cost, cost // 2).exit()
            loop.train(range(40), work=cost).step_end().exit()
    if layout.startswith("one run"):
        session.change("REPLACE INTO meta VALUES ('filter_run', 'r')")
    return session


def option_of(command, message):
    return shlex.split(re.search(rf"{command}.*\((--.*)\)", message)[1])


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK)) for name in LAYOUTS]
)
def layout(request):
    return request.param


def test_diff_takes_one_and_says_how_to_choose_the_other(box, layout):
    a, b = record(box, "a", layout), record(box, "b", layout, (60 * MS, 11 * MS))
    rows = a.rows("diff", b)
    assert pick(rows, "a", "b", kind="step") == [(40 * MS, 60 * MS)]
    assert pick(rows, "name", kind="operation") == ["work", "help long"]
    message = box.profctl("diff", a, b).stderr
    assert re.search("A .* 2 unrelated jobs, and only this one is compared: long", message)
    rows = a.rows("diff", b, *option_of("brief", message))
    assert pick(rows, "a", "b", kind="step") == [(10 * MS, 11 * MS)]


def test_diff_takes_the_same_program_on_both_sides(box):
    a, b = record(box, "a", "no ids"), record(box, "b", "no ids", (40 * MS, 90 * MS))
    assert pick(a.rows("diff", b), "a", "b", kind="step") == [(40 * MS, 40 * MS)]


def test_the_other_commands_keep_them_apart_or_say_that_they_do_not(box, layout):
    session = record(box, "s", layout)
    data = report(box, session)
    assert (data["steps"]["mean"], data["steps"]["jobCount"]) == (40 * MS, 2)
    assert [account["lines"][0]["step"] for account in data["accounts"]] == [40 * MS, 10 * MS]
    assert "of 2 unrelated jobs together" in box.profctl("show", session).stderr
    option = option_of("brief", box.profctl("stats", session).stderr)
    assert pick(table(box, "stats", session, *option), "mean", name="work") == [10 * MS]

    refusal = box.profctl("stats", session, "--steps", "5..6", status=1).stderr.splitlines()
    assert "more than once" in refusal[0] and len(refusal) == 3
    words = shlex.split(refusal[2].split(":", 1)[1])
    assert pick(table(box, "stats", session, *words), "mean", name="work") == [10 * MS]


def test_top_says_when_its_sums_are_of_two_jobs(box):
    session = record(box, "s", "ids")
    assert "of 2 jobs together" in session.text("top")
    assert "together" not in session.text("top", "--job", 7)


def test_one_job_with_a_launcher_and_workers_is_not_remarked_on(box, session):
    launcher = session.process()
    for rank in range(2):
        loop = session.process(parent=launcher, rank=rank, world_size=2)
        session.process(parent=loop, rank=rank, world_size=2).span("help", MS).exit()
        loop.train(range(20), work=MS).step_end().exit()
    for words in ["diff", session], ["stats", "--steps", "3..4"], ["show"]:
        assert box.profctl(*words, session).stderr == ""
