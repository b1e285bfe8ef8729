"""A training job under the service, on a host where everything else goes wrong."""

import contextlib
import json
import os
import sqlite3
import subprocess

import pytest
from test_distributed import free_port

STEPS = 30
TRAINING = f"""
    import os, sys, time, torch, training
    torch.distributed.init_process_group("gloo")
    rank = torch.distributed.get_rank()
    model, optimizer = training.make()
    parallel = torch.nn.parallel.DistributedDataParallel(model)

    def wait_for(name):
        open(f"{{name}}-{{rank}}", "w").close()
        while not os.path.exists(name): time.sleep(0.01)

    for step, batch in enumerate(training.batches({STEPS} + 5)):
        if step == 10: wait_for("daemon-is-down")
        if step == 20: wait_for("daemon-is-back")
        if step == {STEPS} and rank == 1: sys.exit(1)
        training.train(parallel, optimizer, [batch])
"""
FLOOD = """
    import os, profd, random
    while not os.path.exists("enough"):
        for _ in range(10000):
            with profd.span("flood", a=random.getrandbits(60), b=random.getrandbits(60)): pass
"""


@pytest.mark.slow
def test_a_failing_rank_is_found_beside_a_flood_a_stalled_reader_and_a_restart(job):
    config = "[recent]\nmax_size = 20M\n[disk]\nmin_free = 0\n[triggers]\nafter = 1s\n"
    service = ("--config", job.folder / job.write(config, "profd.conf"))
    job.start_daemon(*service)
    printed = job.profctl("env", "--job", "training", "--format", "plain").stdout
    variables = dict(line.split("=", 1) for line in printed.splitlines())
    recent = job.folder / "sessions/recent.db"

    def both_reach(name):
        job.wait_until(lambda: len(list(job.folder.glob(f"{name}-*"))) == 2, patience=600)

    def flood_has_made_room():
        sql = "SELECT total(events) FROM losses WHERE reason = 'thinned'"
        return job.column(sql, "recent")[0]

    def wait_for_new_file():
        held = os.stat(recent)
        job.wait_until(lambda: not os.path.samestat(held, os.stat(recent)))

    with contextlib.ExitStack() as stack:

        def start(*words, env=None, **options):
            environment = job.env | (env or {})
            process = subprocess.Popen(words, cwd=job.folder, env=environment, **options)
            stack.enter_context(process)
            stack.callback(process.terminate)
            return process

        flood = start(job.python, job.write(FLOOD, "flood.py"), env={"PROFD_JOB": "flood"})
        launch = ("torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1")
        command = (job.python, "-m", *launch, f"--master-port={free_port()}", job.write(TRAINING))
        training = start(*command, env=variables, stderr=subprocess.DEVNULL)
        both_reach("daemon-is-down")
        query = (job.programs / "profctl", "query", "recent", "SELECT * FROM spans")
        start(*query, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL).stdout.readline()
        wait_for_new_file()

        job.daemon.terminate()
        assert job.daemon.wait(60) == 0
        (job.folder / "daemon-is-down").touch()
        both_reach("daemon-is-back")
        job.start_daemon(*service)
        stock = stack.enter_context(contextlib.closing(sqlite3.connect(recent)))
        stock.executescript("BEGIN; SELECT * FROM meta")
        wait_for_new_file()
        before = flood_has_made_room()
        job.wait_until(lambda: flood_has_made_room() > before + 1_000_000, patience=300)

        (job.folder / "daemon-is-back").touch()
        assert training.wait(300) == 1
        job.wait_until(lambda: list(job.folder.glob("sessions/trigger-*-death.db")))
        (job.folder / "enough").touch()
        assert flood.wait(60) == 0

    for rank in (0, 1):
        steps = f"SELECT step FROM steps WHERE rank = {rank} AND NOT open ORDER BY ts"
        assert job.column(steps, "recent") == list(range(STEPS))
        updates = f"SELECT step FROM spans WHERE rank = {rank} AND name = 'forward' ORDER BY ts"
        assert job.column(updates, "recent")[:STEPS] == list(range(STEPS))
    losses = (
        "SELECT DISTINCT reason FROM losses LEFT JOIN processes USING (process_id)"
        " WHERE job IS NOT 'flood' AND events AND reason NOT GLOB '*_sample'"
        " AND ts + dur > (SELECT min(start_ts) FROM processes WHERE job = 'training')"
    )
    assert job.column(losses, "recent") == []
    (trigger,) = job.folder.glob("sessions/trigger-*-death.db")
    for session in ("recent", trigger.stem):
        first = json.loads(job.profctl("doctor", session, "--format", "json").stdout)[0]
        evidence = first["evidence"]
        assert (first["fatal"], evidence["rank"], evidence["exit_status"]) == (True, 1, 1), first
