"""The drop-in for mx.profiler, with the real MXNet."""

import json
import subprocess
import textwrap
from collections import Counter

import pytest

pytestmark = pytest.mark.slow

OPENING = """
import json, os, threading, time
import mxnet as mx
from profd.mxnet import profiler
x = mx.nd.ones((8, 8))
mx.nd.waitall()
"""


@pytest.fixture
def job(box):
    box.python = box.source / "build/tools/mxnet/bin/python"
    if box.run(box.python, "-c", "import sys; print(sys.version_info[1])").stdout != "11\n":
        pytest.skip("the NumPy that MXNet needs does not run on a Python after 3.11")
    box.env["OMP_NUM_THREADS"] = "1"
    box.start_daemon()
    return box


def run(job, text, **options):
    done = job.script(OPENING + textwrap.dedent(text), **options)
    assert done.stderr == ""
    return done.stdout


def events(job, name, phase):
    return [event for event in job.trace(name)["traceEvents"] if event["ph"] == phase]


def operators(job, name):
    return Counter(event["name"] for event in events(job, name, "X") if event["cat"] == "operator")


@pytest.mark.parametrize("stops", [False, True])
def test_each_iteration_leaves_a_valid_trace_of_its_own_operators(job, stops):
    run(
        job,
        f"""
        net = mx.gluon.nn.Dense(4)
        net.initialize()
        trainer = mx.gluon.Trainer(net.collect_params(), "sgd")
        for number, activation in enumerate([mx.nd.relu, mx.nd.tanh, mx.nd.sigmoid]):
            profiler.set_config(profile_all=True, filename=f"{{number}}.json")
            if {stops} or number == 0:
                profiler.set_state("run")
            for _ in range(number + 1):
                with mx.autograd.record():
                    loss = activation(net(x)).sum()
                loss.backward()
                trainer.step(8)
            if {stops}:
                profiler.set_state("stop")
            profiler.dump()
        """,
    )
    activations = ["relu", "tanh", "sigmoid"]
    for number, own in enumerate(activations):
        counts = operators(job, f"{number}.json")
        assert {name: counts[name] for name in activations if counts[name]} == {own: number + 1}
        assert counts["FullyConnected"] == number + 1
        assert "Memory: cpu/0" in {event["name"] for event in events(job, f"{number}.json", "C")}
        missing = job.trace(f"{number}.json")["profd"]["missing"]
        assert {gap["reason"] for gap in missing} <= {"paused"}


def test_dumps_sorts_and_resets(job):
    output = run(
        job,
        """
        profiler.set_config(aggregate_stats=True)
        profiler.set_state("run")
        for _ in range(3):
            mx.nd.relu(x)
        mx.nd.tanh(x)
        keys = ["total", "avg", "min", "max", "count"]
        texts = {key: profiler.dumps(format="json", sort_by=key) for key in keys}
        texts["rising"] = profiler.dumps(format="json", sort_by="count", ascending=True)
        texts["table"] = profiler.dumps(reset=True)
        mx.nd.sigmoid(x)
        texts["later"] = profiler.dumps(format="json")
        print(json.dumps(texts))
        """,
    )
    texts = json.loads(output)
    table = texts.pop("table")
    found = {key: json.loads(text)["Time"]["operator"] for key, text in texts.items()}
    for key in ["total", "avg", "min", "max", "count"]:
        figures = [row[key.title()] for row in found[key].values()]
        assert figures == sorted(figures, reverse=True)
    assert [name for name in found["rising"] if name in ("relu", "tanh")] == ["tanh", "relu"]
    assert "sigmoid" in found["later"] and "relu" not in found["later"]
    assert json.loads(texts["total"])["Memory"]["Device Storage"]["Memory: cpu/0"]["Max"] >= 0.256
    (relu,) = [line.split() for line in table.splitlines() if line.startswith("relu ")]
    assert relu[1:3] == ["3", f"{found['total']['relu']['Total']:.4f}"]
    assert "\noperator\n=================\nName " in table


def test_a_pause_is_left_out_and_an_unfinished_dump_is_extended_at_exit(job):
    run(
        job,
        """
        profiler.set_config(continuous_dump=False)
        profiler.set_state("run")
        mx.nd.relu(x)
        profiler.dump(finished=False)
        profiler.pause()
        mx.nd.tanh(x).wait_to_read()
        profiler.Domain("d").new_marker("unseen").mark()
        profiler.resume()
        mx.nd.sigmoid(x)
        """,
    )
    counts = operators(job, "profile.json")
    assert (counts["relu"], counts["tanh"], counts["sigmoid"]) == (1, 0, 1)
    assert "unseen" not in (job.folder / "profile.json").read_text()


def test_objects_and_operators_reach_profctl_run_as_one_process(job):
    script = """
        profiler.set_state("run")
        domain = profiler.Domain("mine")
        first, second = domain.new_task("first"), profiler.Task(domain, "second")
        first.start()
        second.start()
        first.stop()
        thread = threading.Thread(target=second.stop)
        thread.start()
        thread.join()
        for each in domain.new_frame("frame"), profiler.Event("event"):
            each.start()
            mx.nd.relu(x).wait_to_read()
            each.stop()
        counter = domain.new_counter("level", 2)
        counter -= 5
        counter.decrement()
        counter += 10
        domain.new_marker("here").mark("thread")
        print(profiler.dumps(format="json"))
        """
    mine = json.loads(job.record(OPENING + textwrap.dedent(script)).stdout)["Time"]["mine"]
    assert (mine["first"]["Count"], mine["level"]["Min"], mine["level"]["Total"]) == (1, -4, 6)
    assert job.query(
        "SELECT name, category, tid = end_tid FROM async_spans"
        " WHERE category != 'MXNET_C_API' ORDER BY ts"
    ) == [("first", "mine", 1), ("second", "mine", 0), ("frame", "mine,frame", 1),
          ("event", "event", 1)]  # fmt: skip
    levels = job.column("SELECT value FROM counters WHERE name = 'level' ORDER BY ts")
    assert levels == [2, -3, -4, 6]
    assert job.args("instants", "name = 'here'") == [{"scope": "thread"}]
    assert job.column(
        "SELECT a.name FROM spans s JOIN async_spans a USING (process_id) WHERE s.name = 'relu'"
        " AND a.name IN ('frame', 'event') AND s.ts BETWEEN a.ts AND a.ts + a.dur ORDER BY s.ts"
    ) == ["frame", "event"]
    assert job.losses() == {}


def test_continuous_dump_leaves_a_trace_of_a_job_that_is_killed(job):
    script = """
        profiler.set_config(filename="live.json", dump_period=0.05)
        profiler.set_state("run")
        mx.nd.relu(x)
        deadline = time.monotonic() + 60
        while not (os.path.exists("live.json") and '"relu"' in open("live.json").read()):
            assert time.monotonic() < deadline
            time.sleep(0.01)
        os.kill(os.getpid(), 9)
        """
    run(job, script, status=-9)
    assert operators(job, "live.json")["relu"] == 1


def test_autostart(job):
    run(job, "mx.nd.relu(x)", env={"MXNET_PROFILER_AUTOSTART": "1"})
    assert operators(job, "profile.json")["relu"] == 1


def test_forked_workers_do_not_disturb_the_trace(job):
    run(
        job,
        """
        profiler.set_state("run")
        for batch in mx.gluon.data.DataLoader(list(range(8)), batch_size=2, num_workers=1):
            mx.nd.sign(batch)
        """,
    )
    assert operators(job, "profile.json")["sign"] == 4


def test_mistakes_and_deprecated_names(job):
    script = """
        try:
            profiler.set_config(file_name="a.json")
        except mx.MXNetError as error:
            print(error)
        profiler.dump()
        profiler.profiler_set_config("all", "old.json")
        profiler.profiler_set_state("run")
        mx.nd.relu(x)
        profiler.dump_profile()
        """
    done = job.script(OPENING + textwrap.dedent(script))
    assert "'file_name' is not one of filename" in done.stdout
    assert "call set_state('run') first" in done.stderr
    assert done.stderr.count("is deprecated") == 3
    assert operators(job, "old.json")["relu"] == 1


def test_a_job_without_a_daemon_is_told_so_and_goes_on(job):
    script = "profiler.set_state('run'); print(mx.nd.relu(x).sum().asscalar()); profiler.dump()"
    done = job.script(OPENING + script, env={"PROFD_SOCKET": str(job.folder / "absent")})
    assert done.stdout == "64.0\n"
    assert "no daemon can be reached" in done.stderr and "Traceback" not in done.stderr


def test_recording_goes_on_with_the_daemon_that_follows_a_crash(job):
    script = f"""
        profiler.set_config(continuous_dump=False)
        profiler.set_state("run")
        mx.nd.relu(x)
        profiler.dump(finished=False)
        os.kill({job.daemon.pid}, 9)
        print(flush=True)
        input()
        while "sigmoid" not in profiler.dumps():
            mx.nd.sigmoid(x)
        """
    command = [job.python, job.write(OPENING + textwrap.dedent(script))]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, cwd=job.folder, env=job.env, text=True, **pipes) as process:
        try:
            process.stdout.readline()
            job.daemon.wait(60)
            job.start_daemon()
            errors = process.communicate("\n", timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 0 and "may be missing" in errors, errors
    counts = operators(job, "profile.json")
    assert counts["relu"] == 1 and counts["sigmoid"] >= 1


def test_it_brings_up_a_daemon(job):
    job.name_no_socket()
    job.env["PROFD_DIR"] += "-of-its-own"
    run(job, "profiler.set_state('run'); mx.nd.relu(x)")
    assert operators(job, "profile.json")["relu"] == 1
