"""`profctl diff` on functions, with a made-up sampler that has the real one's noise."""

import bisect
import itertools
import random

import pytest
from sessions import MS, PERIOD, Session, on_hosts, pick, table

USUAL = {"load data.py:10": 20, "load data.py:12": 5, "net model.py:5": 70}


def sample(job, costs, seed, steps=300, folder="/job", marks_steps=True):
    """`costs` has each place's milliseconds in a step. A slot is read at a random moment."""
    places = [place.replace(" ", f" {folder}/") for place in costs]
    ends = list(itertools.accumulate(cost * MS for cost in costs.values()))
    for step in range(steps * marks_steps):
        job.step(step).wait(ends[-1])
    if marks_steps:
        job.step_end().wait_until(0)
    chance = random.Random(seed)
    moments = (slot + chance.randrange(PERIOD) for slot in range(0, steps * ends[-1], PERIOD))
    for place, run in itertools.groupby(places[bisect.bisect(ends, t % ends[-1])] for t in moments):
        job.stack_is(f"<module> {folder}/train.py:9", place).wait(len(list(run)) * PERIOD)
    return job.exit()


@pytest.fixture
def make(box):
    seeds = itertools.count()

    def make_session(costs, **options):
        seed = next(seeds)
        session = Session(box, f"s{seed}")
        sample(session.process(), costs, seed, **options)
        return session

    return make_session


def changes(a, b, *keys):
    return pick(a.rows("diff", b), "name", "verdict", *keys, kind="function")


def test_a_slower_function_is_named_with_the_line_that_grew(make):
    edited = {"load data.py:14": 60, "load data.py:17": 45, "net model.py:8": 70}
    a, b = make(USUAL | {"load data.py:10": 60}), make(edited, folder="/other/copy")
    ((*row, change, noise),) = changes(a, b, "file", "line", "change", "noise")
    assert row == ["load", "slower", "/other/copy/data.py", 17]
    assert MS < noise < 5 * MS and abs(change - 40 * MS) < 3 * noise
    text = a.text("diff", b)
    assert text.count("/other/copy/data.py:17") == 1 and "Left out: 1 function whose" in text
    assert changes(b, a) == [("load", "faster")]


@pytest.mark.parametrize("options", [{"steps": 3}, {"steps": 40}, {"marks_steps": False}])
def test_sampling_noise_is_no_change(make, options):
    costs = {f"f{number} model.py:{number}": 1 + 3 * number for number in range(8)}
    a, *others = (make(costs, **{"steps": 40} | options) for _ in range(3))
    assert [changes(a, b) for b in others] == [[], []]


@pytest.mark.slow
def test_chance_passes_for_a_change_less_than_once_in_a_hundred(make):
    costs = {f"f{number} model.py:{number}": 1 + number for number in range(20)}
    sessions = [make(costs, steps=100) for _ in range(21)]
    assert sum(bool(changes(a, b)) for a, b in itertools.combinations(sessions, 2)) <= 2


def test_one_long_call_needs_no_steps(make):
    a, b = (
        make({"load data.py:1": cost, "net model.py:5": 900}, steps=1, marks_steps=False)
        for cost in (1000, 1600)
    )
    assert changes(a, b, "change") == [("load", "slower", 600 * MS)]


def test_namesakes_are_told_apart_by_their_folders(make):
    costs = {"run a/model.py:5": 200, "run b/model.py:5": 800}
    a = make(costs, steps=20)
    b = make(costs | {"run a/model.py:5": 800, "save new.py:1": 300}, steps=20, folder="/moved")
    assert changes(a, b, "file") == [
        ("run", "slower", "/moved/a/model.py"),
        ("save", "only in B", "/moved/new.py"),
    ]


def test_a_renamed_script_and_a_python_without_classes_have_the_same_functions(make):
    a = make({"load one.py:1": 500, "forward model.py:5": 500}, steps=20)
    b = make({"load two.py:1": 500, "Net.forward model.py:5": 500}, steps=20)
    assert changes(a, b) == []
    assert "Left out: 2 functions" in a.text("diff", b)


def test_a_side_without_samples_is_named(box, make):
    bare = Session(box, "bare")
    bare.process().train(range(20), work=95 * MS)
    sampled = make(USUAL, steps=20)
    assert changes(sampled, bare) == []
    note = sampled.text("diff", bare).splitlines()[-1]
    assert "B has no record" in note and "functions (stack samples)" in note


def test_only_the_rank_that_changed_is_named(box):
    for folder, slow in (("a", 200), ("b", 600)):
        hosts, ranks = on_hosts(box, 2, folder)
        for rank, job in enumerate(ranks):
            costs = {"load data.py:1": slow if rank else 200, "net model.py:5": 300}
            sample(job, costs, rank, steps=20)
        assert all(host.path for host in hosts)
    rows = table(box, "diff", "a/", "b/")
    assert pick(rows, "name", "ranks", "change", kind="function") == [("load", "1", 400 * MS)]
