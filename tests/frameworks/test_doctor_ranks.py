"""The doctor on real PyTorch jobs that exit, stall or never start, under the service."""

import json
import os
import re
import signal
import subprocess

import pytest

TRAINING = """
    import os, sys, time, torch, torch.distributed as dist
    case, rank = sys.argv[1], int(os.environ.get("RANK", 0))
    model = torch.nn.Linear(4, 1)
    if "RANK" in os.environ:
        if (case, rank) == ("late", 1):
            time.sleep(900)
        dist.init_process_group("gloo")
        model = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters())
    for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(80, 4), num_workers=1)):
        model(batch).sum().backward()
        optimizer.step()
        if (case, step) == ("hang", 30):
            time.sleep(900)
        if (rank, step) == (1, 30):
            import atexit
            if case == "closes first":
                dist.destroy_process_group()
                del model
            if case == "slow exit":
                atexit.register(time.sleep, 6)
            sys.exit(1)
"""


@pytest.fixture
def launch(box):
    """Starts a command that feeds the service."""
    jobs = []
    box.python = box.source / "build/tools/frameworks/bin/python"
    box.env |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    box.start_daemon("--config", box.folder / box.write("[disk]\nmin_free = 0\n", "conf"))
    box.write(TRAINING, "train.py")

    def start(*words):
        command = ["sh", "-c", f'eval "$({box.programs}/profctl env)"; exec "$@"', "sh", *words]
        options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        jobs.append(subprocess.Popen(command, cwd=box.folder, env=box.env, **options))
        return jobs[-1]

    yield start
    for job in jobs:
        job.terminate()
        job.communicate()


def torchrun(box, case):
    options = ("--standalone", "--local-addr", "127.0.0.1", "--nproc-per-node", "2")
    return box.python, "-m", "torch.distributed.run", *options, "train.py", case


def table(box, *words):
    return json.loads(box.profctl(*words, "--format", "json").stdout)


@pytest.mark.slow
def test_the_first_finding_is_the_rank_that_exited_whatever_else_recent_holds(box, launch):
    trainee = box.build / "programs/trainee"
    launch(trainee).communicate("step 1; flush 1000; exit 1\n")
    flood = launch(trainee)
    print("begin flood; " + "noise 200000; nap 100; " * 100, file=flood.stdin, flush=True)
    box.daemon.kill()
    box.daemon.wait()
    # Each trigger would copy the flood, and the daemon does not stop before it has saved them all.
    quiet = "[disk]\nmin_free = 0\n[triggers]\ndeath = no\nerror = no\n"
    box.start_daemon("--config", box.folder / box.write(quiet, "conf"))
    for case in ("plain", "closes first", "slow exit"):
        assert launch(*torchrun(box, case)).wait() == 1
        latest = (
            "SELECT pid FROM processes WHERE rank = 1 AND name NOT GLOB 'Data*' ORDER BY start_ts"
        )
        first = table(box, "doctor")[0]
        assert (first["kind"], first["fatal"]) == ("error", True), first
        assert first["evidence"]["pid"] == box.column(latest, "recent")[-1], first
        assert "rank 1" in first["summary"] and "after step 30" in first["summary"]
        # On a busy host torchrun may end it while it is still exiting, once rank 0 has failed.
        assert "exited with status 1" in first["summary"] or case == "closes first"
    assert "daemon_down" in box.column("SELECT reason FROM losses", "recent")
    assert box.query("SELECT * FROM deaths WHERE name GLOB 'DataLoader*'", "recent") == []


def test_a_hang_in_an_open_step_is_found_and_its_workers_are_not_blamed(box, launch):
    job = launch(box.python, "train.py", "hang")
    while not (stuck := [row for row in table(box, "top") if row["state"] == "stuck"]):
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(0.5)
    assert [(row["pid"], row["step"]) for row in stuck] == [(job.pid, 31)]
    (worker,) = box.column("SELECT pid FROM processes WHERE name GLOB 'DataLoader*'", "recent")
    job.terminate()
    job.wait()
    os.kill(worker, signal.SIGTERM)
    box.wait_until(lambda: box.query("SELECT 1 FROM deaths", "recent"))
    (hang,) = (each for each in table(box, "doctor") if each["fatal"])
    assert (hang["kind"], hang["evidence"]["step"]) == ("hang", 31)
    assert (hang["cause"], hang["where"]["line"]) == ("sleep", 15)
    assert [stop["pid"] for stop in hang["evidence"]["followers"]] == [job.pid]


@pytest.mark.slow
def test_a_hang_in_init_process_group_names_the_rank_that_did_not_arrive(box, launch):
    job = launch(*torchrun(box, "late"))
    while not (found := [each for each in table(box, "doctor") if each["kind"] == "hang"]):
        with pytest.raises(subprocess.TimeoutExpired):
            job.wait(1)
    words = "rank 1 did not arrive, and is in no span"
    assert found[0]["summary"].startswith("rank 0 has been in 'init_process_group'")
    assert words in found[0]["summary"]
    assert [row["rank"] for row in table(box, "top") if row["state"] == "stuck"] == [0]
    job.terminate()
    job.wait()
    first = table(box, "doctor")[0]
    assert first["fatal"] and words in first["summary"]


@pytest.mark.slow
def test_ranks_that_time_out_in_different_collectives_give_one_finding(box, launch):
    script = """
        import datetime, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        group = dist.new_group(timeout=datetime.timedelta(seconds=3))
        for step in range(20):
            if (dist.get_rank(), step) == (1, 15):
                dist.broadcast(torch.ones(4), 0, group)
            else:
                dist.all_reduce(torch.ones(4), group=group)
    """
    assert launch(*torchrun(box, "")[:-2], box.write(script)).wait() == 1
    (finding,) = (each for each in table(box, "doctor") if each["fatal"])
    assert (finding["cause"], finding["where"]["rank"]) == ("mismatched_collectives", 1)
    assert re.search(r"broadcast at .*:7\) where rank 0 called all_reduce .*:9", finding["summary"])


@pytest.mark.slow
def test_a_rank_that_times_out_alone_is_known_by_the_rank_that_it_gave(box, launch):
    script = """
        import datetime, os, torch.distributed as dist
        store, timeout = f"file://{os.getcwd()}/store", datetime.timedelta(seconds=3)
        dist.init_process_group("gloo", store, timeout, world_size=2, rank=1)
    """
    assert launch(box.python, box.write(script)).wait() == 1
    first = table(box, "doctor")[0]
    assert (first["kind"], first["evidence"]["missing_rank"]) == ("hang", 0)
