"""The rows of `profctl diff` that add up to the change in step time."""

import pytest
from sessions import MS, Session, pick
from test_diff import run
from test_diff_functions import USUAL, sample

BACKWARD = "Tensor.backward /lib/python3.12/site-packages/torch/_tensor.py:7"


def parts(a, *words):
    """It checks that those of each step's row add up to it."""
    rows = a.rows("diff", *words)
    found = [row for row in rows if row["kind"] == "part"]
    assert rows[len(pick(rows, "kind", kind=rows[0]["kind"]))] == found[0]
    for ranks in set(pick(found, "ranks")):
        (step,) = pick(rows, "a", "b", "change", kind=rows[0]["kind"], ranks=ranks)
        own = pick(found, "a", "b", "change", ranks=ranks)
        assert tuple(map(sum, zip(*own, strict=True))) == step
    return found


def of_spans(box, name, costs, **options):
    session = Session(box, name)
    run(session.process(), costs, **options)
    return session


def of_stacks(box, name, extra, folder="/job", steps=60):
    """`extra` gives the frames and milliseconds of what follows a step's 100 ms of work."""
    session = Session(box, name)
    job, loop = session.process(), f"<module> {folder}/train.py"
    for step in range(steps):
        job.step(step).runs(100 * MS, f"{loop}:9", BACKWARD)
        for place, cost in extra(step).items():
            job.runs(cost * MS, f"{loop}:11", place.replace(" ", f" {folder}/"))
    job.step_end().exit()
    return session


@pytest.mark.parametrize(
    ("is_slow", "share"),
    [(lambda _: True, 1), (lambda step: step % 3 == 0, 1 / 3), (lambda step: step >= 33, 1 / 2)],
)
def test_a_callback_that_has_no_span_is_the_whole_difference(box, is_slow, share):
    a = of_stacks(box, "a", lambda _: {})
    b = of_stacks(box, "b", lambda step: {"on_end hooks.py:4": 450} if is_slow(step) else {})
    first, rest = parts(a, b)
    keys = ("name", "function", "file", "line", "verdict")
    assert pick([first], *keys) == [("user_code", "on_end", "/job/hooks.py", 4, "only in B")]
    assert first["change"] == pytest.approx(450 * MS * share, rel=0.01)
    assert pick([rest], "name", "a", "b") == [("rest", 100 * MS, 100 * MS)]
    assert pick(a.rows("diff", b), "verdict", kind="step") == ["slower"]
    assert a.text("diff", b).count("on_end") == 1


def test_input_is_one_part_and_names_the_function_that_grew(box):
    a = of_stacks(box, "a", lambda _: {"big* data.py:1": 300, "small* data.py:8": 50})
    b = of_stacks(box, "b", lambda _: {"big* data.py:3": 300, "small* data.py:10": 250}, "/moved")
    assert pick(parts(a, b), "name", "function", "file", "line", "change") == [
        ("input", "small", "/moved/data.py", 10, 200 * MS),
        ("rest", None, None, None, 0),
    ]


def test_moved_code_is_no_change_whatever_the_noise(box):
    a, b = Session(box, "a"), Session(box, "b")
    sample(a.process(), USUAL, 1)
    sample(b.process(), USUAL | {"tidy util.py:2": 37}, 2, folder="/other")
    assert pick(parts(a, b), "function") == ["tidy", None]


def test_spans_alone_give_parts_and_a_limit_leaves_the_sum_whole(box):
    a = of_spans(box, "a", {"forward": 10, "backward": 20, "solve": 5, "same": 3})
    b = of_spans(box, "b", {"forward": 16, "backward": 17, "solve": 13, "same": 3.1})
    assert pick(parts(a, b), "name", "function", "change", "verdict") == [
        ("user_code", "solve", 8 * MS, "slower"),
        ("forward", "forward", 6 * MS, "slower"),
        ("backward", "backward", -3 * MS, "faster"),
        ("rest", None, MS // 10, "not listed"),
    ]
    assert pick(parts(a, b, "--limit", 1), "change") == [8 * MS, 3 * MS + MS // 10]
    assert pick(a.rows("diff", a), "kind") == ["step"]


def test_the_steps_are_those_of_the_steps_row(box):
    a = of_spans(box, "a", {"work": 10})
    b = of_spans(box, "b", lambda step: {"work": 20, "tune": 100 * (step < 4)})
    assert pick(parts(a, b), "function", "change") == [("work", 10 * MS)]
    for words, cost in (("--warmup", 0), 10 * MS), (("--b-steps", "0..3"), 100 * MS):
        assert dict(pick(parts(a, b, *words), "function", "change"))["tune"] == cost


def test_what_comes_between_steps_is_of_the_step_after_it(box, session):
    job = session.process()
    for step in range(20):
        job.span("fetch", (40 if step == 10 else 1) * MS).train([step], work=10 * MS).step_end()
    found = parts(session, "--a-steps", 9, "--b-steps", 10)
    assert pick(found, "function", "change") == [("fetch", 39 * MS), (None, 0)]


def test_a_change_within_the_noise_is_explained_if_it_is_large(box):
    a = of_spans(box, "a", {"work": 10})
    b = of_spans(box, "b", lambda step: {"work": 10, "tidy": 360 * (step == 20)})
    assert pick(parts(a, b), "function", "change", "verdict")[0] == (
        "tidy",
        10 * MS,
        "within noise",
    )


def test_a_side_without_samples_is_compared_by_spans(box):
    a, b = of_spans(box, "a", {"work": 100}), Session(box, "b")
    run(b.process().stack_is("main /job/train.py:3"), {"work": 150})
    assert pick(parts(a, b), "function", "change") == [("work", 50 * MS)]


def test_totals_are_explained_too(box):
    a = of_spans(box, "a", {"work": 10, "same": 5}, marks_steps=False)
    b = of_spans(box, "b", {"work": 20, "same": 5}, marks_steps=False)
    assert pick(parts(a, b), "function", "change") == [("work", 400 * MS), (None, 0)]


def test_each_group_of_ranks_has_its_own_and_one_that_stands_out_is_named(box):
    a, b = Session(box, "a"), Session(box, "b")
    for job in a.ranks(3):
        run(job, {"work": 10, "tidy": 1})
    later = [{"work": 30, "tidy": 1}, {"work": 10, "tidy": 21}, {"work": 210, "tidy": 1}]
    for job, costs in zip(b.ranks(3), later, strict=True):
        run(job, costs)
    assert pick(parts(a, b), "ranks", "function", "change", "most_on_rank") == [
        ("2", "work", 200 * MS, None),
        ("2", None, 0, None),
        ("0..1", "tidy", 10 * MS, 1),
        ("0..1", "work", 10 * MS, 0),
    ]
