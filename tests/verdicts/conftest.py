import os
import subprocess
from pathlib import Path

import pytest
from sessions import Session

CONFIG = """
    [disk]
    min_free = 0
    [triggers]
    after = 10ms
    error = no
    slow_step = 0
    max_per_hour = 0
"""


@pytest.fixture
def session(box):
    return Session(box)


@pytest.fixture
def traces():
    if not os.environ.get("PROFD_TEST_TRACES"):
        pytest.skip("PROFD_TEST_TRACES does not name the folder of real traces")
    return Path(os.environ["PROFD_TEST_TRACES"])


class Service:
    """A real daemon, and real jobs that are tests/programs/trainee.c."""

    def __init__(self, box):
        self.box = box
        self.jobs = []

    def start_daemon(self, settings=""):
        config = self.box.write(f"{CONFIG}    {settings}\n", "conf")
        self.box.start_daemon("--config", self.box.folder / config)

    def start(self, commands="", launcher=(), **variables):
        """A trainee that has done that."""
        if not self.box.daemon:
            self.start_daemon()
        command = [*launcher, "prlimit", "--core=0", self.box.build / "programs/trainee"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self.jobs.append(subprocess.Popen(command, env=self.box.env | variables, **pipes))
        self.box.wait_until(lambda: self.tell(self.jobs[-1], "flush 1000") == "0\n")
        self.tell(self.jobs[-1], commands)
        return self.jobs[-1]

    def tell(self, job, commands):
        print(commands, file=job.stdin, flush=True)
        return job.stdout.readline()


@pytest.fixture
def service(box):
    started = Service(box)
    yield started
    for job in started.jobs:
        job.kill()
        job.communicate()
