"""The doctor on sampled loops: each cause of slowness, and its healthy twin."""

import pytest
from loops import (
    ASLEEP,
    FORWARD,
    IN_WORKER,
    LIBRARY,
    LOADER,
    TORCH_SAVE,
    WAITING,
    WORKERS,
    line,
    spend,
    train,
)
from sessions import MINUTE, MS, SECOND, US, Session, pick

OWN = "xyz /job/more.py:3"
NODE = "autograd::engine::evaluate_function: MmBackward0"
ITEM = "Images.__getitem__ /job/data.py:8"


def verdicts(session, *window):
    return pick(session.doctor(*window), "kind", "cause", "function", "line")


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("details", [{}, ASLEEP], ids=["computing", "asleep"])
@pytest.mark.parametrize(
    ("pause", "kind", "words"),
    [
        (lambda step: 140 * (step >= 40), "slowdown", "from step 40 on"),
        (lambda step: 140 * (step >= 15), "slowdown", "from step 15 on"),
        (lambda step: 140 * (step >= 73), "slowdown", "from step 73 on"),
        (lambda step: step, "slowdown", "gradually"),
        (lambda step: 140 * (step % 3 == 0), "slow_step", "one step in every 3"),
        (lambda step: 90 * (step % 2), "slow_step", "one step in every 2"),
        (
            lambda step: 140 * (30 <= step < 45),
            "slow_step",
            "the worst of 15 such steps, from 30 to 44",
        ),
        (lambda step: 400 * (step == 50), "slow_step", "step 50 of"),
        (lambda step: 140, "overhead", "of each 152 ms step"),
    ],
)
def test_each_pattern_of_delay_has_its_line(session, seed, details, pause, kind, words):
    job = session.process()
    train(job, lambda step: spend(job, pause(step) * MS, OWN, **details), seed=seed)
    (finding,) = session.doctor()
    assert pick([finding], "kind", "cause", "function", "line") == [(kind, "user_code", "xyz", 3)]
    assert words in finding["summary"]


@pytest.mark.parametrize("seed", range(4))
def test_a_steady_loop_with_a_little_of_everything_is_healthy(session, seed):
    job = session.process()

    def extra(step):
        spend(job, 12 * MS + 70 * MS * (step == 33), OWN)
        spend(job, 3 * MS, *LOADER, ITEM)
        spend(job, 150 * MS * (step == 60), "(garbage collection)")
        spend(job, 120 * MS * (step % 25 == 0), *TORCH_SAVE)
        spend(job, 400 * MS * (step % 20 == 9), "evaluate /job/more.py:9", *FORWARD)

    train(job, extra, seed=seed)
    assert session.doctor() == []
    assert "\nChecked: " in session.text("doctor")


@pytest.mark.parametrize(
    ("frames", "details", "kind", "cause"),
    [
        (["xyz* /job/more.py:3"], ASLEEP, "input_bound", "input"),
        ([*LOADER, OWN], {}, "input_bound", "input"),
        ([OWN, *TORCH_SAVE], {}, "overhead", "checkpoint"),
        ([OWN, f"Logger.info {LIBRARY}/logging/__init__.py:1"], {}, "overhead", "logging"),
        ([OWN, f"SocketIO.readinto {LIBRARY}/socket.py:1"], WAITING, "overhead", "network"),
        ([OWN], {"state": "blocked", "call": "recvfrom"}, "overhead", "network"),
        ([OWN, "(garbage collection)"], {}, "overhead", "garbage_collection"),
        (
            [f"__enter__ {LIBRARY}/contextlib.py:1", "xyz* /job/more.py:3"],
            ASLEEP,
            "overhead",
            "user_code",
        ),
    ],
)
def test_the_stack_says_the_cause_whatever_the_name(session, frames, details, kind, cause):
    job = session.process()
    train(job, lambda step: spend(job, 80 * MS, *frames, **details), steps=30)
    assert verdicts(session) == [(kind, cause, "xyz", 3)]


def test_a_small_helper_is_named_with_the_caller_that_is_slow(session):
    job = session.process()

    def extra(step):
        spend(job, 12 * MS, "prepare /job/more.py:1", "burn /job/more.py:20")
        spend(job, 140 * MS * (step >= 40), OWN, "burn /job/more.py:20")

    train(job, extra)
    (summary,) = pick(session.doctor(), "summary", function="burn")
    assert summary.endswith("under xyz (/job/more.py:3)")


def test_many_reads_of_values_are_synchronisation(session):
    job = session.process()

    def extra(step):
        spend(job, 1, OWN).repeat(
            "aten::_local_scalar_dense", 20 * US, job.now + 20 * MS, 180 * US, category="cpu_op"
        )

    train(job, extra, steps=50)
    assert verdicts(session) == [("overhead", "synchronisation", "xyz", 3)]


def test_a_thread_that_holds_the_gil_is_named(session):
    job = session.process()
    job.thread().stack_is("beat /job/more.py:40", **ASLEEP)
    hog = job.thread().stack_is(OWN, holds_gil=1)
    train(job, lambda step: spend(job, 30 * MS, state="waiting_for_gil"))
    assert pick(session.doctor(), "cause", "function", "gil_holder") == [("gil", "xyz", hog.tid)]


@pytest.mark.parametrize(("interval", "found"), [(2, ["evaluation"]), (20, [])])
def test_a_forward_pass_with_no_backward_is_an_evaluation_whatever_its_name(
    session, interval, found
):
    job = session.process()

    def extra(step):
        for _ in range(10 * (step % interval == 1)):
            spend(job, 1, OWN, *FORWARD).span("aten::mm", 25 * MS, category="cpu_op")
            spend(job, 5 * MS, "xyz /job/more.py:4")

    train(job, extra)
    assert pick(session.doctor(), "cause") == found
    assert session.query("SELECT part FROM account LIMIT 1") == [("evaluation",)]


def test_a_forward_pass_that_grows_is_the_model(session):
    job = session.process()

    def extra(step):
        if step >= 40:
            spend(job, 1, *FORWARD).begin("aten::mm", "cpu_op").point("FLOW_OUT", identity=step)
            job.wait(100 * MS).end().point("FLOW_IN", identity=step)

    train(job, extra)
    assert verdicts(session) == [("slowdown", "model", "Net.forward", 7)]


def test_a_phase_that_a_span_marks_is_no_slow_step_and_hides_none(session):
    job = session.process()

    def extra(step):
        if step % 20 == 9:
            spend(job.begin("evaluation", "phase"), 500 * MS, "abc /job/more.py:9").end()
        spend(job, 600 * MS * (step == 49), OWN)

    train(job, extra)
    assert pick(session.doctor(), "kind", "step", "function") == [("slow_step", 49, "xyz")]


@pytest.mark.parametrize(
    ("restarts", "state", "cause", "advice"),
    [
        (True, "on_cpu", "worker_restart", "persistent_workers=True"),
        (False, "on_cpu", "input", "more num_workers"),
        (False, "waiting_for_cpu", "input", "more workers would not help"),
    ],
)
def test_the_workers_say_why_the_loop_waits(session, restarts, state, cause, advice):
    job = session.process()
    workers = []

    def extra(step):
        if step % 20 == 0 and (restarts or step == 0):
            workers.append(session.process(job))
        wait = SECOND * (step % 20 == 0) if restarts else 60 * MS
        workers[-1].wait_until(job.now).runs(wait, *IN_WORKER, ITEM, state=state)
        spend(job, wait, *WORKERS, **WAITING)

    train(job, extra)
    (finding,) = session.doctor()
    assert pick([finding], "kind", "cause", "line") == [("input_bound", cause, 8)]
    assert advice in finding["advice"]


def test_a_slow_step_is_found_after_its_detail_has_expired(box):
    session = Session(box, keep=MINUTE)
    job = session.process()
    train(job, lambda step: spend(job, 3 * SECOND * (step == 50), OWN, **ASLEEP))
    job.stack_is(state="not_sampled").wait(5 * MINUTE).exit()
    assert session.query("SELECT 1 FROM losses WHERE reason = 'outline_only'")
    found = pick(session.doctor(), "step", "function", kind="slow_step")
    assert found == [(50, "xyz")]


def test_the_outline_has_the_long_span_of_a_slow_step_without_samples(box):
    session = Session(box, keep=MINUTE)
    job = session.process()
    for step in range(40):
        job.step(step).span("forward", 10 * MS).span("reindex", 2 * SECOND * (step == 30))
    job.step_end().wait(5 * MINUTE).span("late", MS).exit()
    assert pick(session.doctor(), "step", "span", kind="slow_step") == [(30, "reindex")]


def test_what_every_step_does_is_not_blamed_in_a_window_of_one(session):
    job = session.process()

    def extra(step):
        spend(job, SECOND, *FORWARD)
        spend(job, 900 * MS * (step == 25), OWN)

    train(job, extra, steps=30)
    assert verdicts(session, "--steps", "25..25") == [("slow_step", "user_code", "xyz", 3)]
    assert verdicts(session, "--steps", "23..24") == []


@pytest.mark.parametrize(
    ("pause", "kind"),
    [(lambda step: step >= 40, "slowdown"), (lambda step: step % 3 == 0, "slow_step")],
)
def test_spans_stand_in_for_samples_also_between_steps(session, pause, kind):
    job = session.process()
    for step in range(80):
        job.step(step).span("forward", 12 * MS).step_end().span("sync", 140 * MS * pause(step))
    assert pick(session.doctor(), "kind", "span") == [(kind, "sync")]


def test_ranks_with_one_cause_are_one_finding_and_other_jobs_have_their_own(session):
    for job in [*session.ranks(2, job="a"), session.process(job="b")]:
        train(job, lambda step, job=job: spend(job, 80 * MS, OWN, **ASLEEP), steps=20)
    assert sorted(pick(session.doctor(), "slow_processes")) == [1, 2]


@pytest.mark.parametrize("name", ["xyz.<locals>.<listcomp>", "torch_dynamo_resume_in_xyz_at_7"])
def test_a_function_has_the_name_that_the_source_gives_it(session, name):
    job = session.process()
    train(job, lambda step: spend(job, 80 * MS, f"{name} /job/more.py:3"), steps=20)
    assert verdicts(session) == [("overhead", "user_code", "xyz", 3)]


def test_one_blocking_checkpoint_is_told_by_its_step(session):
    job = session.process()
    train(job, lambda step: spend(job, 2 * SECOND * (step == 50), OWN, *TORCH_SAVE))
    assert pick(session.doctor(), "cause", "step") == [("checkpoint", 50)]


@pytest.mark.parametrize(
    ("pause", "found"),
    [(0, ("gpu_idle", "xyz")), (200 * MS, ("input_bound", "Images.__getitem__"))],
)
def test_an_idle_gpu_has_the_line_that_synchronises_unless_the_loop_explains_it(
    session, pause, found
):
    job = session.process()

    def extra(step):
        for _ in range(30):
            spend(job, 1, OWN).begin("aten::item", "cpu_op").kernel("sum", 300 * US)
            job.wait(10 * US).gpu_call("cudaStreamSynchronize", 800 * US).end().wait(100 * US)
        spend(job, pause, *LOADER, ITEM)

    train(job, extra, steps=30)
    assert pick(session.doctor(), "kind", "function") == [found]


def test_a_second_training_has_its_own_usual_step(session):
    job = session.process()

    def extra(step):
        if step == 40:
            job.point("COUNTER", "latest_optimizer_step", category="torch")
        spend(job, 100 * MS * (step >= 40), *FORWARD)
        spend(job, 900 * MS * (step == 60), OWN)

    train(job, extra)
    found = pick(session.doctor(), "step", "function", "typical_dur")
    assert found == [(60, "xyz", pytest.approx(112 * MS, abs=2 * MS))]


def test_an_epochs_end_is_divided_among_its_evaluation_checkpoint_and_input(session):
    job = session.process()

    def extra(step):
        if step % 20 == 19:
            spend(job, 400 * MS, "evaluate /job/more.py:9", *FORWARD)
            spend(job.begin("checkpoint", "phase"), 5 * MS, *TORCH_SAVE).end()
            spend(job, 140 * MS, *WORKERS, **WAITING)

    train(job, extra, steps=120)
    assert session.doctor() == []


@pytest.mark.parametrize(("follows", "found"), [("Optimizer.step#SGD.step", ["xyz"]), (NODE, [])])
def test_some_python_between_a_backward_pass_and_its_update_is_the_steps_own(
    session, follows, found
):
    job = session.process()
    train(job, lambda step: spend(job.span(follows, US, category="cpu_op"), 40 * MS, OWN))
    assert pick(session.doctor(), "function") == found


def test_a_program_that_trains_nothing_may_spend_its_steps_as_it_likes(session):
    job = session.process()
    for step in range(20):
        spend(job.step(step), 200 * MS, OWN, **ASLEEP)
    assert session.doctor() == []


@pytest.mark.parametrize(("number", "step"), [(19, 41), (30, 40)])
def test_what_follows_an_inferred_steps_update_is_told_as_a_part_of_it(session, number, step):
    job = session.process()

    def extra(each):
        if each > 40:
            job.stack_is(*line(number), OWN).wait(140 * MS)

    train(job, extra)
    session.change("""UPDATE steps SET args = '{"inferred":1}'""")
    assert pick(session.doctor(), "step") == [step]


def test_workers_that_are_spawned_at_each_epoch_are_blamed_on_the_loop(session):
    job = session.process()

    def extra(step):
        if step % 20 == 0:
            session.process(job).runs(SECOND, "<module> /job/train.py:1").exit()
            spend(job, SECOND, *WORKERS, **WAITING)

    train(job, extra)
    assert verdicts(session) == [("input_bound", "worker_restart", "fit", 30)]


@pytest.mark.parametrize(
    ("rise", "causes"),
    [
        (100, ["user_code"]),
        (240, ["user_code", "memory_leak"]),
        (800, ["memory_leak", "user_code"]),
    ],
)
def test_a_heap_that_settles_is_no_leak_and_a_small_leak_follows_a_large_delay(
    session, rise, causes
):
    job = session.process().sample("memory left bytes", 20 << 30)

    def extra(step):
        job.sample("memory bytes", (700 + rise * step // 72) << 20)
        spend(job, 80 * MS, OWN, **ASLEEP)

    train(job, extra)
    assert pick(session.doctor(), "cause") == causes
