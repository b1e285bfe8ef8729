"""The rule for a stuck span, on which `doctor` and `top` must agree."""

import json

import pytest

# Times are in milliseconds. These are traces, so that a minute's wait takes no time.
STEP = 10


def span(name, start, dur, tid=1):
    return {"ph": "X", "name": name, "pid": 1, "tid": tid, "ts": start * 1000, "dur": dur * 1000}


def step(number, start, dur):
    return span(f"ProfilerStep#{number}", start, dur) | {"cat": "user_annotation"}


def training(last_dur, warm_up=STEP):
    """Twenty steps, each one `iteration`, and one more that has begun. Also gives its start."""
    events, start = [], 0
    for number in range(20):
        dur = STEP if number else warm_up
        events += [step(number, start, dur), span("iteration", start + 1, dur - 2)]
        start += dur
    return [*events, step(20, start, last_dur)], start + 1


def verdicts(box, events, seconds):
    """The doctor's hangs and top's state, that long after the start."""
    box.profctl("import", box.write(json.dumps({"traceEvents": events}), "t.json"), "-o", "t.db")
    words = ("./t.db", "--to", f"+{seconds}s")
    (row,) = json.loads(box.profctl("top", *words, "--format", "json").stdout)
    found = json.loads(box.profctl("doctor", *words, "--format", "json").stdout)
    hangs = [finding for finding in found if finding["kind"] == "hang"]
    (box.folder / "t.db").unlink()
    assert (row["state"] == "stuck") == bool(hangs)
    return [hang["evidence"]["span"] for hang in hangs]


@pytest.mark.parametrize("is_nested", [False, True])
def test_a_new_name_in_a_step_is_stuck(box, is_nested):
    events, start = training(60_000)
    events += [span("iteration", start, 59_000)] if is_nested else []
    events += [span("save_checkpoint", start + 1, 58_000)]
    assert verdicts(box, events, 20) == ["save_checkpoint"]


def test_a_first_checkpoint_is_given_time(box):
    events, start = training(60_000)
    assert verdicts(box, [*events, span("save_checkpoint", start, 58_000)], 3) == []


def test_a_frame_around_the_steps_is_not_stuck(box):
    events, _ = training(STEP)
    assert verdicts(box, [span("main", -1, 60_000), *events], 50) == []


def test_a_span_in_which_others_end_is_stuck_only_once_they_stop(box):
    events, start = training(60_000)
    events += [span("iteration", start, 59_000), span("evaluate", start + 1, 58_000)]
    events += [span("eval_batch", start + 2 + 100 * batch, 50) for batch in range(200)]
    assert verdicts(box, events, 3.58) == verdicts(box, events, 19.98) == []
    assert verdicts(box, events, 40) == ["evaluate"]


def test_a_new_span_in_the_background_of_a_working_process_is_not_stuck(box):
    events, start = training(60_000)
    events += [span("upload", start, 59_000, tid=2)]
    events += [span("eval_batch", start + 100 * batch, 50) for batch in range(200)]
    assert verdicts(box, events, 15.08) == []


def test_a_slow_warm_up_hides_no_hang(box):
    events, start = training(60_000, warm_up=30_000)
    assert verdicts(box, [*events, span("iteration", start, 59_000)], 40) == ["iteration"]


def test_a_slow_first_span_hides_no_hang_without_steps(box):
    events = [span("iteration", 0, 30_000), span("iteration", 31_000, 60_000)]
    events += [span("iteration", 30_001 + STEP * number, 5) for number in range(20)]
    assert verdicts(box, sorted(events, key=lambda event: event["ts"]), 40) == ["iteration"]


def test_a_rare_span_may_take_as_long_as_it_did_in_warm_up(box):
    events, start = training(60_000, warm_up=30_000)
    events += [span("save_checkpoint", 2, 20_000), span("save_checkpoint", start, 21_000)]
    assert verdicts(box, events, 50) == []
