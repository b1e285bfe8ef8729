"""`profctl diff`."""

import csv
import random

import pytest
from sessions import MS, US, Session, on_hosts, pick, table


def run(job, costs, steps=40, marks_steps=True):
    """`costs` has each operation's milliseconds, or gives them for a step. Kernels run late."""
    for step in range(steps):
        if marks_steps:
            job.step(step)
        for name, cost in (costs(step) if callable(costs) else costs).items():
            if name.startswith("kernel"):
                job.kernel(name, cost * MS, after=25 * MS).wait(US)
            else:
                job.span(name, round(cost * MS))
    return job.step_end().wait(30 * MS * bool(job.gpu_work)).exit()


@pytest.fixture
def make(box):
    def make_session(name, costs, libraries=(), **options):
        session = Session(box, name)
        job = session.process()
        for library in libraries:
            job.load(*library)
        run(job, costs, **options)
        return session

    return make_session


def compare(a, *words):
    """Without the parts of the step's change, which test_diff_parts.py is about."""
    return [row for row in a.rows("diff", *words) if row["kind"] != "part"]


def verdicts(a, b):
    return pick(compare(a, b), "verdict")


def test_a_stale_library_is_named_with_both_paths_near_the_top(make):
    paths = ["/app/lib/libsolver.so.1", "/old/libsolver.so.1"]
    good = make("good", {"solve": 1}, [(paths[0], "aa")])
    bad = make("bad", {"solve": 60}, [(paths[1], "bb")])
    top = "\n".join(good.text("diff", bad).splitlines()[:16])
    assert all(path in top for path in paths), top
    rows = compare(good, bad)
    assert pick(rows, "kind", "name", "verdict") == [
        ("step", "step time", "slower"),
        ("library", "libsolver", "differs"),
        ("operation", "solve", "slower"),
    ]
    assert pick(rows[1:2], "a", "b", "a_build_id", "b_build_id") == [(*paths, "aa", "bb")]


def test_noise_is_no_difference_but_a_change_within_the_same_noise_is(make):
    def noisy(seed, more=0):
        dice = random.Random(seed)
        return lambda _: {f"op{n}": dice.uniform(1, 3) + more * (n == 4) for n in range(10)}

    a = make("a", noisy(0), steps=100)
    for seed in range(1, 6):
        output = a.text("diff", make(seed, noisy(seed), steps=100))
        assert "within noise" in output and "No difference" in output
    rows = compare(a, make("b", noisy(9, more=2), steps=100))
    assert pick(rows, "name", kind="operation") == ["op4"]
    # Each side has 90 steps, and op4 a deviation of 2 ms over the root of 12.
    assert rows[1]["noise"] == pytest.approx(2 * MS / 12**0.5 * (2 / 90) ** 0.5, rel=0.5)


def test_one_slow_step_is_not_taken_for_a_slower_run(make):
    b = make("b", lambda step: {"work": 200 if step == 20 else 10})
    assert verdicts(make("a", {"work": 10}), b) == ["within noise"]


@pytest.mark.parametrize(("a_stall", "b_stall"), [(800, 0), (0, 800), (800, 800)])
def test_a_stall_does_not_hide_that_every_step_is_slower(make, a_stall, b_stall):
    a = make("a", lambda step: {"work": 1 + a_stall * (step == 30)})
    b = make("b", lambda step: {"work": 40 + b_stall * (step == 30)})
    assert (verdicts(a, b), verdicts(b, a)) == (["slower"] * 2, ["faster"] * 2)


def test_a_stall_that_outweighs_slower_steps_is_said(make):
    a = make("a", lambda step: {"work": 5000 if step == 30 else 10})
    output = a.text("diff", make("b", {"work": 20}))
    assert "within noise" in output and "Most of B's steps are slower" in output


def test_runs_on_a_loaded_host_are_alike(make):
    def loaded(seed):
        dice = random.Random(seed)
        return make(seed, lambda _: {"work": 10 + seed / 3 + 50 * (dice.random() < 0.2)})

    runs = [loaded(seed) for seed in range(6)]
    assert [verdicts(runs[0], other) for other in runs] == [["within noise"]] * 6


def test_work_between_steps_counts(box):
    a, b = Session(box, "a"), Session(box, "b")
    for job, load in ((a.process(), MS), (b.process(), 40 * MS)):
        for step in range(40):
            job.span("load_data", load).train([step], work=10 * MS).step_end()
        job.exit()
    for window in ([], ["--steps", "10..20"]):
        assert pick(compare(a, b, *window), "name", "a", "b", "verdict") == [
            ("step time", 11 * MS, 50 * MS, "slower"),
            ("load_data", MS, 40 * MS, "slower"),
        ]
    assert "includes a mean of 40.0 ms between" in a.text("diff", b)


def test_steps_that_were_not_recorded_are_no_time_between_steps(make):
    a, b = make("a", {"work": 10}), make("b", {"work": 10})
    b.change("DELETE FROM steps WHERE step BETWEEN 10 AND 19")
    assert pick(a.rows("diff", b), "a", "b", kind="step") == [(10 * MS, 10 * MS)]


def test_operations_and_kernels_are_ranked_by_their_change_for_each_step(make):
    a = make("a", {"load": 2, "forward": 10, "old": 1, "same": 5, "kernel_a": 3}, steps=30)
    b = make("b", {"load": 8, "forward": 7, "new": 2, "same": 5, "kernel_a": 4}, steps=60)
    rows = a.rows("diff", b)
    assert pick(rows, "change", "a_count", "b_count", kind="step") == [(4 * MS, 27, 54)]
    assert pick(rows, "name", "change", "verdict", kind="operation") == [
        ("load", 6 * MS, "slower"),
        ("forward", -3 * MS, "faster"),
        ("new", 2 * MS, "only in B"),
        ("old", -MS, "only in A"),
    ]
    assert pick(rows, "name", "a", "b", kind="kernel") == [("kernel_a", 3 * MS, 4 * MS)]
    assert pick(a.rows("diff", b, "--limit", 2), "name", kind="operation") == ["load", "forward"]
    assert "and 2 more" in a.text("diff", b, "--limit", 1)


def test_a_side_without_gpu_work_is_not_said_to_have_faster_kernels(make):
    output = make("a", {"work": 10, "kernel_a": 3}).text("diff", make("b", {"work": 10}))
    assert "kernel_a" not in output and "GPU work" in output


def test_warm_up_is_left_out(box, make):
    a, b = make("a", {"work": 10}), make("b", lambda step: {"work": 100 if step < 4 else 10})

    def step(*words):
        return pick(a.rows("diff", b, *words), "b", "b_count", kind="step")

    assert step() == [(10 * MS, 36)]
    assert step("--warmup", "0") == [(19 * MS, 40)]
    assert step("--warmup", "30") == [(10 * MS, 10)]
    assert step("--steps", "0..9") == [(10 * MS, 6)]
    assert step("--steps", "0..3") == [(100 * MS, 4)]
    assert "leaves none" in box.profctl("diff", a, b, "--warmup", "40", status=1).stderr


def test_two_windows_of_one_session_however_it_is_named(box, make):
    session = make("s", lambda step: {"work": 10 if step < 50 else 15}, steps=101)
    windows = ("--a-steps", "10..20", "--b-steps", "90..100")
    rows = session.rows("diff", *windows)
    assert pick(rows, "name") == ["step time", "user_code", "work"]
    assert pick(rows[:1], "a", "b", "a_count", "b_count") == [(10 * MS, 15 * MS, 11, 11)]
    assert session.rows("diff", session, *windows) == rows
    assert table(box, "diff", "--dir", ".", *windows) == rows


def test_folders_are_compared_rank_by_rank(box):
    a_hosts, a_ranks = on_hosts(box, 5, "a")
    b_hosts, b_ranks = on_hosts(box, 4, "b")
    for rank in a_ranks:
        run(rank.load("/libnccl.so.2", "aa").load("/libc.so.6", "cc"), {"load": 2, "work": 10})
    for number, rank in enumerate(b_ranks):
        rank.load("/libnccl.so.2", "bb").load("/libc.so.6", "dd" if number == 1 else "cc")
        run(rank, {"load": 9 if number == 2 else 2, "work": 12})
    assert all(host.path for host in a_hosts + b_hosts)
    rows = table(box, "diff", "a/", "b/")
    assert pick(rows, "ranks", "change", kind="step") == [("2", 9 * MS), ("0..1,3", 2 * MS)]
    assert pick(rows, "ranks", "verdict", kind="rank") == [("4", "only in A")]
    assert pick(rows, "name", "ranks", kind="library") == [("libc", "1"), ("libnccl", "0..3")]
    assert pick(rows, "name", "ranks", kind="operation") == [("load", "2"), ("work", "0..3")]
    assert "libnccl of all ranks" in box.profctl("diff", "a/", "b/").stdout
    assert pick(table(box, "diff", "a/", "b/", "--rank", 3), "name", kind="operation") == ["work"]


def test_a_thousand_ranks_fit_on_a_screen(box):
    a, b = Session(box, "a"), Session(box, "b")
    for slower, session in enumerate((a, b)):
        for rank in range(1000):
            job = session.process(rank=rank, environment=[f"CUDA_VISIBLE_DEVICES={rank + slower}"])
            run(job, {"work": 9 + slower * (rank % 7)}, steps=6)
    lines = a.text("diff", b).splitlines()
    assert "1,000 ranks" in lines[0]
    assert len(lines) < 50 and max(map(len, lines)) < 140
    assert pick(a.rows("diff", b), "ranks", kind="environment")[-1] == "3..999"


def test_libraries_are_matched_across_versions_paths_and_hashes(make):
    pairs = {
        "libgomp": ("libgomp-a34b3233.so.1", "libgomp.so.1.0.0", "1", "1.0.0"),
        "libcudnn": ("libcudnn.so.8", "libcudnn.so.9", "8", "9"),
        "libblas": ("libblas-r0-15028c96.3.21.so", "libblas-r0.3.27.so", "0.3.21", "0.3.27"),
        "libpython": ("libpython3.11.so.1.0", "libpython3.12.so.1.0", "3.11", "3.12"),
        "_C": ("_C.cpython-311-x86_64-linux-gnu.so", "_C.abi3.so", None, None),
    }

    def side(place, name):
        files = [(f"/{name}/{pair[place]}", name) for pair in pairs.values()]
        files += [(f"/{name}/libz.so.1", "same"), (f"/lib/lib{name}.so", "1"), ("/lib/libm.so", "")]
        return make(name, {"work": 1}, files)

    rows = [row for row in side(0, "a").rows("diff", side(1, "b")) if row["kind"] == "library"]
    differing = {(name, "differs", *pair[2:]) for name, pair in pairs.items()}
    assert set(pick(rows[:5], "name", "verdict", "a_version", "b_version")) == differing
    assert pick(rows[5:], "name", "verdict", "a", "b") == [
        ("liba", "only in A", "/lib/liba.so", None),
        ("libb", "only in B", None, "/lib/libb.so"),
        ("libz", "moved", "/a/libz.so.1", "/b/libz.so.1"),
    ]


def test_without_steps_totals_are_compared_and_it_says_so(make):
    a, b = make("a", {"work": 10, "same": 5}, marks_steps=False), make("b", {"work": 20, "same": 5})
    total, *operations = compare(a, b)
    assert total["kind"] == "duration"
    assert pick(operations, "name", "a", "b", "noise") == [("work", 400 * MS, 800 * MS, None)]
    assert "A has no whole steps, so totals" in a.text("diff", b)


def test_steps_whose_detail_has_expired_do_not_thin_out_the_operations(make):
    b = make("b", lambda step: {"work" if step >= 20 else "gone": 10})
    b.change("REPLACE INTO meta SELECT 'detail_ts', ts FROM steps WHERE step = 20")
    output = make("a", {"work": 10}).text("diff", b)
    assert "No difference" in output and "B's operations are from 20 of its 36 steps" in output


def test_losses_are_said_with_their_side(box, make):
    a, b = make("a", {"work": 1}), Session(box, "b")
    run(b.process().lose("ring_full", 77, US), {"work": 1})
    assert box.profctl("diff", a, a).stderr == ""
    first, second = box.profctl("diff", a, b).stderr.splitlines()
    assert f"B ({b}) is incomplete" in first and "(ring_full): 77 events" in second


def test_names_stay_text(make):
    name = '=\x1b[2J\n"x",\x07'
    a = make("a", {"work": 1}, [(f"/a/{name}.so", "1")])
    b = make("b", {"work": 1, name: 5}, [(f"/{name}/{name}.so", "2")])
    assert pick(compare(a, b), "name") == ["step time", name, name]
    shown = a.text("diff", b)
    assert shown.count("[2J") == 6
    assert all(line.isprintable() for line in shown.split("\n"))
    lines = a.text("diff", b, "--format", "csv").splitlines(True)
    rows = list(csv.DictReader(lines))
    assert [rows[1]["function"], *pick(rows[-2:], "name")] == ["'" + name] * 3


def test_real_traces_agree_with_sql_on_their_kernels(box, traces):
    for rank in "01":
        box.profctl("import", traces / f"kineto_128rank_rank{rank}.json.gz", "-o", f"{rank}.db")
    rows = table(box, "diff", "0.db", "1.db", "--warmup", "0")
    name, *means = pick(rows, "name", "a", "b", kind="kernel")[0]
    mean = f"""SELECT total(dur) / (SELECT count(*) FROM steps WHERE NOT open) FROM kernels
               WHERE name = '{name}' AND step NOTNULL"""
    assert means == pytest.approx([box.column(mean, f"{rank}.db")[0] for rank in "01"], abs=1)


@pytest.mark.parametrize(
    ("words", "status", "message"),
    [
        ("", 2, "name two sessions"),
        ("a.db a.db", 2, "compares two"),
        ("--a-steps 1..2", 2, "both --a-steps and --b-steps"),
        ("a.db --b-steps x", 2, "--b-steps 'x' is not a range"),
        ("a.db --steps 1 --a-steps 2", 2, "either --steps"),
        ("a.db --warmup -1", 2, "--warmup"),
        ("a.db --b-steps 500", 1, "side B"),
        ("missing.db", 1, "missing.db"),
    ],
)
def test_wrong_usage_names_its_cause(box, make, words, status, message):
    done = box.profctl("diff", make("a", {"work": 1}), *words.split(), status=status)
    assert message in done.stderr and done.stdout == ""


def test_looking_at_a_job_does_not_change_its_count_of_threads(box):
    def make_job(name, seen, emitting):
        job = Session(box, name)
        main = job.process()
        for number in range(seen + emitting):
            other = main.thread().wait(MS).stack_is(state="blocked", is_dump=True)
            if number < emitting:
                other.span("help", US)
            else:
                main.threads.remove(other)
                main.stacks[-1][2]["tid"] = 9000 + number
        run(main, {"work": 5})
        return job

    plain, watched, busier = make_job("a", 0, 0), make_job("b", 30, 0), make_job("c", 0, 30)
    box.profctl("save", watched, "-o", "copy.db")
    assert watched.query("SELECT count(*) FROM threads") == [(31,)]
    for other in [watched], ["./copy.db"]:
        assert pick(table(box, "diff", plain, *other), "name", kind="threads") == []
    assert pick(plain.rows("diff", busier), "name", kind="threads") == ["threads"]
