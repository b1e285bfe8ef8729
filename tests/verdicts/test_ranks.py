"""Ranks that wait for each other: how the account divides that, and why one is late."""

import contextlib
import random
import sqlite3

import pytest
from loops import ASLEEP, BACKWARD, FORWARD, LOADER, MAIN, TORCH, WAITING
from sessions import MS, SECOND, US, on_hosts, pick, table
from test_host import neighbour, uses

EXCHANGE = (MAIN, f"wrapper {TORCH}/distributed/c10d_logger.py:80")


def idles(_rank, _step):
    pass


def passes(rank, dur, rows=0):
    """A third is the forward pass."""
    shapes = {"shapes": f"[[{rows},64],[64]]"} if rows else {}
    rank.stack_is(MAIN, *FORWARD).span("aten::mm", dur // 3, category="cpu_op", **shapes)
    rank.stack_is(MAIN, *BACKWARD).begin(
        "autograd::engine::evaluate_function: Mm", category="cpu_op"
    )
    rank.span("aten::mm", dur - dur // 3, category="cpu_op").end()


def meet(ranks, seq, transfer=2 * MS, name="gloo:all_reduce", frames=EXCHANGE):
    end = max(rank.now for rank in ranks) + transfer
    for rank in ranks:
        rank.stack_is(*frames, **WAITING).span(name, end - rank.now, group="0", seq=seq)


def train(ranks, extra=idles, work=lambda rank, _: passes(rank, 30 * MS), steps=40, **meeting):
    for step in range(steps):
        for rank in ranks:
            work(rank.step(step), step)
            extra(rank, step)
        meet(ranks, step, **meeting)
    for rank in ranks:
        rank.step_end().exit()


def number(rank):
    return rank.facts["rank"]


def sleeps(dur, when):
    def extra(rank, step):
        if when(number(rank), step):
            rank.stack_is(MAIN, "mix /job/data.py:7", **ASLEEP).wait(dur)

    return extra


def step_ms(session, part):
    query = f"SELECT round(total(iif(part = '{part}', step_dur, 0)) / 1e6) FROM process_accounts"
    return [time for (time,) in session.query(query + " GROUP BY rank")]


def verdicts(session):
    return pick(session.doctor(), "kind", "cause", "rank", "function", "line")


def test_waiting_is_told_from_communication(session):
    train(session.ranks(3), sleeps(150 * MS, lambda rank, _: rank == 1), transfer=100 * MS)
    assert step_ms(session, "waiting_for_rank") == pytest.approx([150, 0, 150], abs=10)
    assert step_ms(session, "communication") == pytest.approx([100] * 3, abs=10)


def test_ranks_that_take_turns_all_wait(session):
    train(session.ranks(2), sleeps(200 * MS, lambda rank, step: rank == step % 2))
    assert step_ms(session, "waiting_for_rank") == pytest.approx([100, 100], abs=10)
    assert "straggler" not in pick(session.doctor(), "kind")


@pytest.mark.parametrize("name", ["evaluation", "checkpoint"])
@pytest.mark.parametrize("meets_in_every_step", [True, False])
def test_waiting_for_a_scheduled_phase_of_rank_0_is_no_fault(session, name, meets_in_every_step):
    ranks = session.ranks(2)
    for step in range(120):
        for rank in ranks:
            passes(rank.step(step), 30 * MS)
        if step % 20 == 19:
            ranks[0].stack_is(MAIN, "pause /job/train.py:5").span(name, 120 * MS, category="phase")
        if meets_in_every_step or step % 20 == 19:
            meet(ranks, step, 100 * US, "gloo:barrier")
    for rank in ranks:
        rank.step_end().exit()
    assert step_ms(session, "waiting_for_rank") == pytest.approx([0, 6.6], abs=2)
    assert session.doctor() == []


@pytest.mark.parametrize("delay", [15 * MS, 90 * MS])
@pytest.mark.parametrize("name", ["gloo:all_reduce", "gloo:broadcast"])
def test_a_late_rank_is_one_finding_with_its_line(session, delay, name):
    """The rule for slow loops finds the longer delay too."""
    train(session.ranks(3), sleeps(delay, lambda rank, _: rank == 1), name=name)
    assert verdicts(session) == [("straggler", "user_code", 1, "mix", 7)]
    assert pick(session.doctor(), "delay_dur") == [delay]


@pytest.mark.parametrize("delay", [15 * MS, 90 * MS])
def test_the_span_that_it_is_late_in_is_named_too(session, delay):
    def augments(rank, _step):
        if number(rank):
            rank.stack_is(MAIN, "mix /job/data.py:7", **ASLEEP).span("augment", delay)

    train(session.ranks(2), augments)
    (summary,) = pick(session.doctor(), "summary")
    assert "in mix (/job/data.py:7)" in summary
    assert "'augment'" in summary


def test_what_the_rule_for_input_knows_is_kept(session):
    def loads(rank, _step):
        if number(rank) == 0:
            rank.stack_is(MAIN, *LOADER, "__getitem__ /job/data.py:20").wait(60 * MS)

    train(session.ranks(2), loads)
    assert verdicts(session) == [("straggler", "input", 0, "__getitem__", 20)]
    (finding,) = session.doctor()
    assert "num_workers" in finding["advice"]
    assert finding["evidence"]["input_bound"]["waiting_processes"] == 1


def test_a_rank_that_is_late_only_at_the_end(session):
    train(session.ranks(2), sleeps(20 * MS, lambda rank, step: rank and step >= 160), steps=200)
    assert verdicts(session) == [("straggler", "user_code", 1, "mix", 7)]
    assert pick(session.doctor(), "from_step", "delay_dur") == [(160, 20 * MS)]


@pytest.mark.parametrize("has_shapes", [False, True])
def test_longer_inputs(session, has_shapes):
    def work(rank, _step):
        rows = 96 if number(rank) else 32
        passes(rank, rows * MS, rows * has_shapes)

    train(session.ranks(2), work=work)
    assert verdicts(session) == [("straggler", "longer_inputs", 1, "Net.forward", 7)]
    (summary,) = pick(session.doctor(), "summary")
    assert ("[96,64] against [32,64]" if has_shapes else "or else its CPU is slower") in summary
    assert "96.0 ms against 32.0 ms" in summary


def test_equal_shapes_are_not_called_longer(session):
    train(session.ranks(2), work=lambda rank, _: passes(rank, (30 + 60 * number(rank)) * MS, 32))
    assert pick(session.doctor(), "kind", "cause", "rank") == [("straggler", "model", 1)]


@pytest.mark.slow
@pytest.mark.parametrize(("steps", "expected"), [(60, []), (400, [("straggler", 1)])])
@pytest.mark.parametrize("state", ["on_cpu", "waiting_for_cpu"])
def test_a_slower_core_counts_only_if_it_lasts(session, steps, expected, state):
    def work(rank, _step):
        passes(rank, (300 + 90 * number(rank) * (state == "on_cpu")) * MS)
        if number(rank) and state != "on_cpu":
            rank.stack_is(MAIN, *FORWARD, state=state).wait(90 * MS)

    train(session.ranks(2), work=work, steps=steps)
    assert pick(session.doctor(), "kind", "rank") == expected


@pytest.mark.parametrize("step_ms", [3, 8, 20])
def test_balanced_ranks_on_noisy_cores(session, step_ms):
    """One core is a quarter slower, and either rank may lose its own for a while."""
    draw = random.Random(step_ms)

    def work(rank, _step):
        passes(rank, int(step_ms * MS * (1 + number(rank) / 4) * draw.uniform(0.9, 1.1)))
        if draw.random() < 0.1:
            rank.stack_is(MAIN, *FORWARD, state="waiting_for_cpu").wait(draw.randrange(8 * MS))

    train(session.ranks(2), work=work, steps=100, transfer=300 * US)
    assert session.doctor() == []


@pytest.mark.parametrize("is_sampled", [True, False])
def test_a_rank_that_a_neighbour_starves_is_one_finding(session, is_sampled):
    def work(rank, _step):
        rank.span("forward", 40 * MS * (1 + number(rank) * (not is_sampled)))

    def starves(rank, _step):
        if number(rank) and is_sampled:
            rank.stack_is(MAIN, *FORWARD, state="waiting_for_cpu").wait(40 * MS)

    ranks = session.ranks(2)
    uses(ranks[0], 50, 0)
    neighbour(uses(ranks[1], 50, 50, first=1), "ffmpeg", 50, cpus="1")
    train(ranks, starves, lambda rank, step: work(rank.stack_is(MAIN, *FORWARD), step), steps=60)
    for rank in ranks * (not is_sampled):
        rank.stacks.clear()
    (finding,) = session.doctor()
    assert pick([finding], "kind", "cause", "rank") == [("straggler", "noisy_neighbour", 1)]
    assert "ffmpeg" in finding["summary"]


@pytest.mark.slow
def test_a_long_job_is_judged_by_a_sample_that_misses_its_one_long_wait(session):
    ranks = session.ranks(2)
    for step in range(12_000):
        for rank in ranks:
            rank.step(step).span("forward", 10 * MS)
        if step == 5_260:
            ranks[0].span("checkpoint", 9 * SECOND, category="phase")
        if step >= 10_000:
            ranks[1].span("augment", 4 * MS)
        end = max(rank.now for rank in ranks) + MS
        for rank in ranks:
            rank.span("all_reduce", end - rank.now, group="0", seq=step)
    for rank in ranks:
        rank.step_end().exit()
    query = "SELECT total(dur) / 1e9 FROM process_accounts WHERE part = 'waiting_for_rank'"
    waits = [time for (time,) in session.query(query + " GROUP BY rank")]
    assert waits == pytest.approx([8, 9], abs=0.3)


def test_longer_kernels_are_not_blamed_on_the_host(session):
    for rank in session.ranks(2):
        work = (20 + 30 * number(rank)) * MS
        for step in range(10):
            rank.step(step).kernel("gemm", work)
            rank.kernel("ncclDevKernel_AllReduce_Sum_f32", 52 * MS - work, after=work + 8 * US)
            rank.wait(53 * MS)
    (finding,) = (each for each in session.doctor() if each["kind"] == "straggler")
    assert pick([finding], "cause", "rank") == [("model", 1)]
    assert "its kernels take 50.0 ms against 20.0 ms on rank 0" in finding["summary"]


def test_buckets_that_queue_up_wait_out_one_delay(session):
    """They are ready 14 ms apart, and rank 1 is 40 ms behind."""
    for rank in session.ranks(2):
        for step in range(10):
            rank.step(step)
            free = 0
            for bucket in range(4):
                start = max(free, (14 * bucket + 40 * number(rank)) * MS)
                free = (14 * bucket + 42) * MS
                rank.kernel("ncclDevKernel_AllReduce_Sum_f32", free - start, after=start + US)
            rank.wait(100 * MS)
    assert pick(session.doctor(), "rank", "delay_dur", kind="straggler") == [(1, 40 * MS)]


def pipeline(stages, times, extra=idles):
    """Each batch goes down the stages, and the last stage's answer to the first."""
    for step in range(30):
        for stage in stages:
            stage.step(step)
        for _ in range(4):
            for stage, following, time in zip(stages, stages[1:] + stages[:1], times, strict=True):
                passes(stage, time * MS)
                extra(stage, step)
                end = max(stage.now, following.now) + MS
                for rank, name in ((stage, "gloo:send"), (following, "gloo:recv")):
                    rank.stack_is(*EXCHANGE, **WAITING)
                    rank.span(name, end - rank.now, group="0", bytes=4096)
    for stage in stages:
        stage.step_end().exit()


def test_unequal_pipeline_stages(session):
    pipeline(session.ranks(3), [9, 30, 9])
    assert verdicts(session) == [("straggler", "pipeline_stages", 1, "Net.forward", 7)]
    (stages,) = pick(session.doctor(), "stages")
    assert dict(pick(stages, "rank", "work_dur")) == pytest.approx(
        {0: 36 * MS, 1: 120 * MS, 2: 36 * MS}, rel=0.05
    )


def test_the_bubbles_of_equal_stages_are_waiting_and_no_fault(session):
    pipeline(session.ranks(3), [18, 20, 22])
    assert step_ms(session, "waiting_for_rank") == pytest.approx([172, 164, 156], abs=15)
    assert session.doctor() == []


def test_a_stage_that_is_late_for_another_reason(session):
    pipeline(session.ranks(2), [10, 10], sleeps(20 * MS, lambda rank, _: rank == 0))
    assert verdicts(session) == [("straggler", "user_code", 0, "mix", 7)]


def test_stages_on_hosts_whose_clocks_differ(box):
    hosts, stages = on_hosts(box, 2)
    pipeline(stages, [30, 9])
    found = table(box, "doctor", *hosts, "--offset", f"{hosts[1]}=-30s")
    assert pick(found, "cause", "rank") == [("pipeline_stages", 0)]


def at_port(port):
    return {"environment": [f"MASTER_PORT={port}"]}


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (at_port(1), at_port(2)),
        ({}, {"start": 10 * SECOND}),
        ({"job": "7"}, {"job": "7", "start": 10 * SECOND}),
        ({"job": "7"} | at_port(1), {"job": "7"} | at_port(2)),
    ],
)
def test_unrelated_launches_are_not_compared(box, session, first, second):
    train(session.ranks(2, **first), transfer=MS, steps=12)
    train(session.ranks(2, **second), transfer=30 * MS, steps=12)
    assert session.doctor() == []
    query = "SELECT max(ranks), max(wait), count(*) FROM collective_waits"
    session.text("export", "-o", "plain.db")
    with contextlib.closing(sqlite3.connect(box.folder / "plain.db")) as plain:
        assert session.query(query) == plain.execute(query).fetchall() == [(2, 0, 48)]


def late_second(jobs, has_steps=True):
    for step in range(40):
        for job in jobs:
            (job.step(step) if has_steps else job).span(
                "solve", (90 if job is jobs[1] else 30) * MS
            )
        end = max(job.now for job in jobs) + MS
        for job in jobs:
            job.span("all_reduce", end - job.now, group="0", seq=step)
    for job in jobs:
        job.exit()


@pytest.mark.parametrize("has_steps", [True, False])
@pytest.mark.parametrize("bond", ["job", "parent", "none"])
def test_processes_without_ranks_are_known_by_their_collectives(session, bond, has_steps):
    launcher = session.process() if bond == "parent" else None
    jobs = [session.process(launcher, **({"job": "7"} if bond == "job" else {})) for _ in range(3)]
    late_second(jobs, has_steps)
    assert pick(session.doctor(), "kind", "pid", "delay_dur") == [
        ("straggler", jobs[1].pid, 60 * MS)
    ]
    assert session.query("SELECT max(ranks) FROM account") == [(3,)]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"job": "7"}, {"job": "8"}),
        ({}, {"start": SECOND}),
        ({"job": "7"}, {"job": "7", "start": 9 * SECOND}),
    ],
)
def test_unrelated_processes_without_ranks_stay_apart(session, first, second):
    for facts in first, second:
        late_second([session.process(**facts), session.process(**facts)])
    assert session.query("SELECT ranks FROM account GROUP BY launch") == [(2,), (2,)]
