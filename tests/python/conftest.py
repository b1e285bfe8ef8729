import os
import signal

import pytest
from sampled_jobs import Job


@pytest.fixture
def start(box):
    jobs = []

    def start_job(script, rate=100, under=(), env=None):
        if not box.daemon:
            box.start_daemon()
        jobs.append(Job(box, script, rate, under, env or {}))
        return jobs[-1]

    yield start_job
    for job in jobs:
        if job.process.poll() is None:
            os.kill(job.pid, signal.SIGKILL)
            job.process.wait()
