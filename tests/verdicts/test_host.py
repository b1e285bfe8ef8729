"""What the host does to a job: quotas, neighbours, too few CPUs, swapping and slow storage."""

import pytest
from sessions import MS, SECOND, moment, pick

MIB = 1 << 20
LIBRARY = "/env/lib/python3.12/site-packages/torch"
MAIN = "<module> /job/train.py:30"
COMPUTE = (
    MAIN,
    f"Module._call_impl {LIBRARY}/nn/modules/module.py:1700",
    "Net.forward /job/train.py:12",
)
READ = "read_sample /job/data.py:7"
SAVE = MAIN, "keep /job/train.py:20", f"save {LIBRARY}/serialization.py:900"
WORKER = f"_worker_loop {LIBRARY}/utils/data/_utils/worker.py:350"
NEXT_BATCH = (
    MAIN,
    f"_BaseDataLoaderIter.__next__ {LIBRARY}/utils/data/dataloader.py:700",
    f"_MultiProcessingDataLoaderIter._get_data {LIBRARY}/utils/data/dataloader.py:1400",
)
ON_STORAGE = {"state": "blocked", "waits_for_storage": True}


def uses(job, cpu, wait, cpus=1, first=0, threads=1, throttled=0):
    """In percent, from now on. The daemon would say so a second later."""
    values = {"cpu %": cpu, "cpu wait %": wait, "main thread cpu wait %": wait // threads}
    values |= {"cpus allowed": cpus, "first cpu allowed": first, "cpu throttled %": throttled}
    return measured(job, values)


def measured(job, values, of_host=False):
    now = job.now
    job.wait(SECOND)
    for name, value in values.items():
        job.sample(name, value, of_host)
    job.now = now
    return job


def neighbour(job, name, share, cpus="0", processes=1):
    values = {"cpu %": share, "pid": 4242, "processes": processes}
    label = f"neighbour {name} on CPUs {cpus}"
    return measured(job, {f"{label}: {key}": value for key, value in values.items()}, of_host=True)


def loop(job, steps, *frames, waiting=0, compute=100 * MS, **details):
    """Each step waits there for so long, and then computes."""
    job.stack_is(*COMPUTE)
    for step in steps:
        job.step(step)
        if waiting:
            job.stack_is(*frames, **details).wait(waiting).stack_is(*COMPUTE)
        job.wait(compute)
    return job


def share_of(session, part):
    rows = session.query("SELECT part, percent FROM account")
    assert sum(percent for _, percent in rows) == pytest.approx(100)
    return sum(percent for name, percent in rows if name == part)


# ---- CPUs ----


@pytest.mark.parametrize(("wait", "is_sick"), [(96, True), (50, True), (33, False)])
def test_a_neighbour_is_named(session, wait, is_sick):
    job = uses(session.process(), 100 - wait, wait)
    neighbour(job, "ffmpeg", wait - 3, processes=24)
    neighbour(job, "sshd", 6)
    neighbour(job, "elsewhere", 400, cpus="4-7")
    loop(job, range(40)).exit()
    found = session.doctor()
    keys = "kind", "cause", "neighbour", "neighbour_pid", "neighbour_processes", "waiting_percent"
    expected = "cpu_starvation", "noisy_neighbour", "ffmpeg", 4242, 24, wait
    assert pick(found, *keys) == [expected] * is_sick
    assert all(
        cost == pytest.approx(3.5 * SECOND * wait / 100, 0.05) for cost in pick(found, "cost")
    )


def test_a_neighbours_name_stays_text(session):
    name = "a on CPUs 7\x1b[2J"
    loop(neighbour(uses(session.process(), 10, 90), name, 90), range(40)).exit()
    assert pick(session.doctor(), "neighbour") == [name]
    assert "\x1b" not in session.text("doctor")


def test_without_the_hosts_counters_the_neighbour_has_no_name(session):
    loop(uses(session.process(), 4, 96), range(40)).exit()
    assert pick(session.doctor(), "cause", "neighbour") == [("noisy_neighbour", None)]


def test_in_a_long_run_a_smaller_share_matters(session):
    loop(
        neighbour(uses(session.process(), 80, 20), "rsync", 20), range(40), compute=5 * SECOND
    ).exit()
    assert pick(session.doctor(), "neighbour") == ["rsync"]


def test_starvation_that_begins_midway_is_one_finding(session):
    job = loop(uses(session.process(), 100, 0), range(60))
    neighbour(uses(job, 25, 75), "make", 75)
    loop(job, range(60, 75), compute=400 * MS).exit()
    (finding,) = session.doctor()
    assert finding["cost"] == pytest.approx(4.3 * SECOND, 0.15)
    assert "from about step " in finding["summary"]
    assert session.doctor("--to", moment(5 * SECOND)) == []


def test_crowded_start_up_is_no_finding(session):
    for rank in session.ranks(4):
        uses(rank, 50, 150, cpus=2, threads=2)
        rank.runs(8 * SECOND, MAIN, "_find_and_load <frozen importlib._bootstrap>:1360")
        loop(uses(rank, 40, 10, cpus=2), range(40)).exit()
    assert session.doctor() == []


def test_a_launcher_that_starts_slowly_is_no_loop(session):
    launcher = uses(session.process(), 10, 90).wait(5 * SECOND)
    uses(launcher, 0, 0)
    uses(session.process(parent=launcher, rank=0, world_size=2), 100, 0).wait(2 * SECOND).exit()
    launcher.wait(2 * SECOND).exit()
    assert session.doctor() == []


def test_the_rank_that_suffers_most_is_named(session):
    for rank, job in enumerate(session.ranks(3)):
        wait = (50, 80, 0)[rank]
        loop(
            neighbour(uses(job, 100 - wait, wait, first=rank), f"hog{rank}", wait, cpus=rank),
            range(40),
        ).exit()
    assert pick(session.doctor(), "rank", "neighbour", "processes") == [(1, "hog1", 2)]


def test_another_recorded_job_is_a_neighbour_also_when_it_is_not_selected(session):
    loop(uses(session.process(job="mine"), 20, 80), range(40)).exit()
    other = session.process(job="theirs", name="sweep")
    loop(uses(other, 80, 20), range(40)).exit()
    for words in ([], ["--job", "mine"]):
        assert pick(session.doctor(*words), "pid", "neighbour", "neighbour_pid") == [
            (100, "sweep", other.pid)
        ]


@pytest.mark.parametrize(
    ("frame", "cause"), [(WORKER, "too_few_cpus"), ("spin /job/side.py:2", "noisy_neighbour")]
)
def test_a_jobs_children_are_its_workers_or_its_neighbours(session, frame, cause):
    job = session.process()
    for _ in range(5):
        uses(session.process(parent=job), 33, 67, cpus=2).runs(4 * SECOND, frame).exit()
    loop(uses(job, 33, 67, cpus=2), range(40)).exit()
    (finding,) = session.doctor()
    assert finding["cause"] == cause
    assert ("lower num_workers to 1" in finding["advice"]) == (frame == WORKER)


def test_a_team_of_threads_gets_its_setting(session):
    loop(uses(session.process(), 200, 600, cpus=2, threads=24), range(40)).exit()
    (finding,) = session.doctor()
    assert pick([finding], "kind", "cause", "busy_threads") == [
        ("oversubscription", "too_few_cpus", 8)
    ]
    assert "OMP_NUM_THREADS=2" in finding["advice"]


def test_two_workers_and_some_background_load_on_two_cores_are_healthy(session):
    job = neighbour(session.process(), "cc1", 50, cpus="0-1")
    for _ in range(2):
        uses(session.process(parent=job), 40, 25, cpus=2).runs(4 * SECOND, WORKER).exit()
    loop(uses(job, 68, 32, cpus=2), range(40)).exit()
    assert session.doctor() == []


@pytest.mark.parametrize("does_loop_wait", [True, False])
def test_starved_workers_count_if_the_loop_waits_for_them(session, does_loop_wait):
    job = neighbour(session.process(), "ffmpeg", 85, cpus="1")
    uses(session.process(parent=job), 15, 85, first=1).runs(8 * SECOND, WORKER).exit()
    waiting = 300 * MS * does_loop_wait
    uses(job, 25 if does_loop_wait else 100, 0)
    loop(
        job, range(20), *NEXT_BATCH, waiting=waiting, compute=400 * MS - waiting, state="blocked"
    ).exit()
    found = session.doctor()
    assert (
        pick(found, "neighbour", "starved", "pid")
        == [("ffmpeg", "workers", job.pid)] * does_loop_wait
    )


@pytest.mark.parametrize("throttled", [80, 5])
def test_throttling_gives_the_quota(session, throttled):
    job = uses(session.process(), 20, throttled, throttled=throttled)
    neighbour(measured(job, {"cpu quota %": 20}), "bystander", 100)
    loop(job, range(40)).exit()
    expected = [("cpu_starvation", "cpu_throttling", 20)] * (throttled > 5)
    assert pick(session.doctor(), "kind", "cause", "quota_percent") == expected


def test_a_neighbour_may_use_up_the_quota(session):
    job = uses(session.process(), 20, 80, cpus=2, throttled=400)
    neighbour(measured(job, {"cpu quota %": 200}), "stress", 180, cpus="0-63")
    loop(job, range(40)).exit()
    assert pick(session.doctor(), "cause", "neighbour") == [("noisy_neighbour", "stress")]


def test_it_says_what_it_could_not_see(session):
    loop(measured(session.process(), {"cpu %": 100, "cpu wait %": 0}), range(40)).exit()
    assert "did not see the processes' cgroups: CPU throttling" in session.text("doctor")


@pytest.mark.parametrize("sampled", [100 * MS, 50 * MS])
def test_the_account_has_the_wait_that_a_starved_sampler_missed(session, sampled):
    job = uses(session.process(), 4, 96)
    for step in range(40):
        job.step(step).runs(sampled, *COMPUTE).wait(100 * MS - sampled)
    job.exit()
    assert share_of(session, "waiting_for_cpu") == pytest.approx(96, abs=1)
    assert share_of(session, "forward") == pytest.approx(4, abs=1)


def test_other_threads_wait_for_a_cpu_is_not_taken_from_a_sleep(session):
    job = measured(session.process(), {"cpu %": 50, "cpu wait %": 40})
    nap = MAIN, "nap /job/train.py:5"
    loop(job, range(40), *nap, waiting=100 * MS, state="blocked", call="clock_nanosleep").exit()
    assert share_of(session, "user_code") == pytest.approx(50, abs=1)


# ---- Storage and memory ----


@pytest.mark.parametrize("call", ["pread64", "openat", "newfstatat", "write", ""])
@pytest.mark.parametrize("is_file", [True, False])
def test_slow_storage_is_named_from_samples_alone(session, call, is_file):
    details = {"state": "blocked", "call": call, "waits_for_storage": is_file}
    loop(session.process(rank=0), range(20), MAIN, READ, waiting=200 * MS, **details).exit()
    found = [row for row in session.doctor() if is_file or row["kind"] == "slow_storage"]
    expected = [("slow_storage", "read_sample", 7, 0, 67)] * is_file
    assert pick(found, "cause", "function", "line", "rank", "waiting_percent") == expected


def test_a_little_reading_and_a_late_import_are_healthy(session):
    job = loop(
        session.process(),
        range(20),
        MAIN,
        READ,
        waiting=50 * MS,
        compute=500 * MS,
        call="read",
        **ON_STORAGE,
    )
    job.runs(
        5 * SECOND,
        MAIN,
        "_find_and_load <frozen importlib._bootstrap>:1360",
        call="read",
        **ON_STORAGE,
    )
    loop(job, range(20, 23)).exit()
    assert pick(session.doctor(), "cause", kind="slow_storage") == []


@pytest.mark.parametrize("does_loop_wait", [True, False])
def test_workers_on_slow_storage_count_if_the_loop_waits_for_them(session, does_loop_wait):
    job = session.process()
    worker = measured(
        session.process(parent=job), {"disk read limit bytes/s": MIB, "disk read bytes/s": MIB}
    )
    worker.runs(8 * SECOND, WORKER, READ, call="read", **ON_STORAGE).exit()
    waiting = 300 * MS * does_loop_wait
    loop(
        job, range(20), *NEXT_BATCH, waiting=waiting, compute=400 * MS - waiting, state="blocked"
    ).exit()
    expected = [("slow_storage", "read_sample", "workers", MIB)] * does_loop_wait
    assert (
        pick(session.doctor(), "cause", "function", "waiting", "limit_per_second_bytes") == expected
    )


@pytest.mark.parametrize(
    ("speed", "cause"), [(2 * MIB, "slow_storage"), (500 * MIB, "checkpoint"), (0, "checkpoint")]
)
def test_a_checkpoint_is_slow_storage_only_on_a_disk_that_is_shown_to_be_slow(
    session, speed, cause
):
    job = measured(session.process(), {"disk written bytes/s": speed})
    loop(job, range(20), *SAVE, waiting=400 * MS, call="write", **ON_STORAGE).exit()
    assert pick(session.doctor(), "cause", "function") == [(cause, "keep")]


@pytest.mark.parametrize(
    ("own", "of_host", "kind"),
    [
        ({"swap bytes": 900 * MIB}, {"swap in bytes/s": 8 * MIB}, "swapping"),
        ({"memory bytes": 980 * MIB}, {"swap in bytes/s": 0}, "swapping"),
        ({"swap bytes": MIB}, {"swap in bytes/s": 0}, "slow_storage"),
    ],
)
def test_page_faults_are_swapping_if_memory_is_short(session, own, of_host, kind):
    usual = {"major faults/s": 2000, "memory bytes": 100 * MIB, "memory limit bytes": 1000 * MIB}
    job = measured(measured(session.process(), usual | own), of_host, of_host=True)
    loop(job, range(20), MAIN, READ, waiting=200 * MS, **ON_STORAGE).exit()
    assert pick(session.doctor(), "kind", "cause", "function") == [(kind, kind, "read_sample")]


@pytest.mark.parametrize("faults", [2000, 5])
def test_swapping_shows_in_the_counters_without_samples(session, faults):
    job = measured(
        uses(session.process(), 30, 0), {"major faults/s": faults, "swap bytes": 900 * MIB}
    )
    measured(job, {"swap in bytes/s": 8 * MIB, "disk latency us": 400}, of_host=True)
    job.train(range(40), forward=100 * MS).exit()
    assert pick(session.doctor(), "cause", "swap_bytes") == [("swapping", 900 * MIB)] * (faults > 5)
