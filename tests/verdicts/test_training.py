"""The steps of collectors, NaN losses and recompilation."""

import math

import pytest
from sessions import MINUTE, MS, SECOND, pick

INFERRED, FRAMEWORK = 1, 2
NAN = math.nan
SHAPE = "tensor 'x' size mismatch at index 1. expected {}, actual 9"


def steps_of(session):
    return session.query(f"SELECT step, dur / {MS}, open FROM steps ORDER BY ts")


def begin(job, source, number, dur=10 * MS):
    return job.point("STEP", identity=source, value=number).wait(dur)


# ---- Steps ----


def test_a_further_shard_lengthens_the_step_before(session):
    job = begin(session.process(), INFERRED, 0)
    for number in (1, 1, 1, 2, 2):
        begin(job, INFERRED, number)
    assert steps_of(session) == [(0, 30, 0), (1, 20, 0), (2, 10, 1)]


def test_a_framework_replaces_only_the_open_inferred_step_and_can_withdraw_its_own(session):
    job = session.process()
    for source, number in ((INFERRED, 7), (INFERRED, 8), (FRAMEWORK, 1), (FRAMEWORK, 2)):
        begin(job, source, number)
    job.point("STEP_END", identity=FRAMEWORK, value=1).wait(SECOND)
    begin(job, FRAMEWORK, 2, 5 * MS).point("STEP_END", identity=FRAMEWORK).wait(MS)
    assert steps_of(session) == [(7, 10, 0), (1, 10, 0), (2, 5, 0)]


def test_the_programs_own_step_replaces_a_frameworks(session):
    begin(session.process(), FRAMEWORK, 41).step(40).wait(3 * MS).step_end().wait(MS)
    assert steps_of(session) == [(40, 3, 0)]


@pytest.mark.parametrize("is_working", [True, False])
def test_a_long_evaluation_is_a_hang_only_if_it_stands_still(session, is_working):
    job = session.process()
    for number in range(30):
        begin(job, FRAMEWORK, number, 0).span("aten::mm", 10 * MS)
        job.point("STEP_END", identity=FRAMEWORK)
    job.begin("evaluation", "phase")
    if is_working:
        job.repeat("aten::linear", 100 * MS, 5 * MINUTE)
    job.wait_until(5 * MINUTE + SECOND)
    assert pick(session.doctor(), "kind", fatal=True) == ([] if is_working else ["hang"])


# ---- NaN losses ----


def log(job, **series):
    for step, values in enumerate(zip(*series.values(), strict=True)):
        job.step(step).wait(5 * MS)
        for name, value in zip(series, values, strict=True):
            job.counter(name, value)
        job.wait(5 * MS)
    job.step_end()


def test_the_first_nan_loss_of_a_job_is_one_finding(box, session):
    for job, first in zip(session.ranks(3), (4, 3, 4), strict=True):
        log(job, **{"train/Loss": [4, 3, 2.5, 2][:first] + [NAN] * 3})
    (finding,) = session.doctor()
    keys = "kind", "cause", "rank", "step", "value", "recovered", "affected_processes"
    assert pick([finding], *keys) == [("nan_loss", "nan_loss", 1, 3, "NaN", 0, 3)]
    assert pick(finding["evidence"]["last_good"], "step", "value") == [(2, 2.5), (1, 3), (0, 4)]
    assert (
        "rank 1 (pid 101) became NaN in step 3; its last good value was 2.5" in finding["summary"]
    )
    box.profctl("export", session, "-o", "trace.json")
    assert box.trace("trace.json")["profd"]["left_out"]["counter_samples"] == 9


@pytest.mark.parametrize(
    ("series", "expected"),
    [
        ({"loss": [1, math.inf, 1]}, ("loss", 1, "infinite", 1)),
        ({"grad_norm": [math.inf, 1, 1] + [NAN] * 5}, ("grad_norm", 3, "NaN", 0)),
        ({"loss": [1, 0], "grad_norm": [1, NAN]}, ("grad_norm", 1, "NaN", 0)),
        ({"loss": [1] * 18, "grad_norm": [math.inf] * 12 + [1, NAN, 1, 1, 1, math.inf]}, None),
        ({"loss": [1] * 12, "grad_norm": [math.inf] * 12}, None),
        ({"best_loss": [math.inf, 1], "loss_scale": [1, math.inf], "accuracy": [NAN, 1]}, None),
    ],
)
def test_what_counts_as_a_nan_loss(session, series, expected):
    log(session.process(), **series)
    found = pick(session.doctor(), "counter", "step", "value", "recovered")
    assert found == ([expected] if expected else [])


# ---- Recompilation ----


def compile_in_steps(job, reasons, steps=300, dur=SECOND, **last):
    """After the first compilation, each step has a recompilation for the next of the reasons."""
    facts = {"function": "forward", "file": "/job/net.py", "line": 7, "compiled": "forward"}
    reasons = [None, *reasons]
    for step in range(steps):
        job.step(step)
        if step < len(reasons):
            more = {"reason": reasons[step].format(step)} if reasons[step] else {}
            more |= last if step == len(reasons) - 1 else {}
            job.span("compilation", dur, category="phase", count=step + 1, **facts, **more)
        job.span("aten::mm", 10 * MS)
    job.step_end()


@pytest.mark.parametrize(
    ("reason", "change", "advice"),
    [
        (SHAPE, "shape", "dynamic=True"),
        ("self.calls == {} # if self.training and self.calls: # net.py:9", "number", "as a tensor"),
        ("___check_obj_id(act, 14{}), type=<class 'function'>", "object", "once, before the loop"),
        (None, "new_function", "once, before the loop"),
        ("name == 'batch {}'", "other", "TORCH_LOGS"),
    ],
)
def test_recompilation_in_warm_up_is_found_with_its_reason(session, reason, change, advice):
    for job, dur in zip(session.ranks(2), (999 * MS, SECOND), strict=True):
        compile_in_steps(job, [reason] * 4, dur=dur)
    (finding,) = session.doctor()
    keys = "cause", "cost", "change", "recompilations", "processes"
    assert pick([finding], *keys) == [("recompilation", 4 * SECOND, change, 4, 2)]
    assert finding["where"] == {"function": "forward", "file": "/job/net.py", "line": 7, "rank": 1}
    assert advice in finding["advice"]


def test_early_recompilation_hides_no_leak_that_goes_on(session):
    job = session.process()
    compile_in_steps(job, [SHAPE] * 8, dur=MS, limit="recompile_limit")
    for step in range(100, 300):
        job.step(step).sample("memory bytes", step << 22).wait(250 * MS)
    assert {"memory_leak", "recompilation"} <= set(pick(session.doctor(), "cause"))


def test_the_recompile_limit_is_found_however_cheap_it_was(session):
    compile_in_steps(session.process(), [SHAPE] * 8, dur=MS, limit="recompile_limit")
    (finding,) = session.doctor()
    assert "hit the recompile limit" in finding["summary"]


@pytest.mark.parametrize(
    ("reasons", "dur"),
    [
        ([SHAPE, SHAPE.replace("index 1", "index 0"), "GLOBAL_STATE changed: grad_mode"], SECOND),
        ([SHAPE] * 4, 10 * MS),
    ],
)
def test_shapes_that_settle_and_cheap_recompilations_are_no_finding(session, reasons, dur):
    compile_in_steps(session.process(), reasons, dur=dur)
    assert session.doctor() == []
