"""Running the cases. Each leaves its session, its output, and a note of how it went."""

import json
import shlex
import shutil
import socket
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from tools import Profd, Word, call, wait_until

from doctor.case import Case, Hang
from doctor.conditions import Setting, Unavailable
from doctor.job import Broken, Job, is_abandoned

HANGS_AT_ONCE = 3
BRIEF_DETAIL = "[recent]\nkeep = 10s\nhistory = off\n"

# So that a job is the same on any machine, and stays on it.
ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "PYTHONUNBUFFERED": "1",
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


@dataclass
class Recorder:
    profd: Profd
    python: Path
    kept: Path

    def record(self, case: Case) -> Case:
        """The note has the planted lines, so a kept session outlasts a change of its script."""
        note: dict[str, object] = {"places": [asdict(place) for place in case.places]}
        for ending in "json", "db":
            (self.kept / f"{case.name}.{ending}").unlink(missing_ok=True)
        try:
            with ExitStack() as cleanup:
                folder = cleanup.enter_context(tempfile.TemporaryDirectory(dir=self.profd.scratch))
                self.run(case, Setting(Path(folder), cleanup))
            self.keep_session(case)
        except Unavailable as reason:
            note["skipped"] = str(reason)
        except Broken as reason:
            note["broken"] = str(reason)
        (self.kept / f"{case.name}.json").write_text(json.dumps(note))
        return case

    def command(self, case: Case, text: str) -> list[Word]:
        script, *arguments = shlex.split(text)
        launcher: list[Word] = []
        if case.ranks > 1:
            launcher = ["-m", "torch.distributed.run", "--nproc-per-node", case.ranks]
            launcher += ["--master-addr", "127.0.0.1", "--master-port", free_port()]
        return [self.python, *launcher, case.folder / script, *arguments]

    def start(self, case: Case, setting: Setting, words: list[Word]) -> Job:
        environment = ENVIRONMENT | {"TMPDIR": str(setting.folder)} | setting.environment
        job = Job(words, setting.folder, environment, self.kept / f"{case.name}.log")
        setting.cleanup.callback(job.kill)
        return job

    def run(self, case: Case, setting: Setting) -> None:
        for condition in case.conditions:
            condition.arrange(setting)
        if case.before and self.start(case, setting, self.command(case, case.before)).wait() != 0:
            raise Broken(f"`{case.before}` failed")
        words = [*setting.prefix, self.profd.profctl, "run", "-s", case.name, "--"]
        words += [*shlex.split(case.under), *self.command(case, case.command)]
        job = self.start(case, setting, words)
        job.wait_for(lambda: job.has_printed(case.cue))
        if not job.has_printed(case.cue):
            raise Broken(f"it never printed '{case.cue}'")
        for begin in setting.at_cue:
            begin()
        if case.hang:
            self.end_hang(case, case.hang, job)
        elif (job.wait() != 0) != case.fails:
            raise Broken(f"it ended with status {job.wait()}")

    def end_hang(self, case: Case, hang: Hang, job: Job) -> None:
        job.wait_for_silence(hang.seconds)
        if not job.is_running():
            raise Broken(f"it did not hang, and ended with status {job.wait()}")
        job.note_processes()
        if hang.ended_by:
            job.process.send_signal(hang.ended_by)
            job.wait()
        else:
            call(self.profd.profctl, "stop", case.name)

    def keep_session(self, case: Case) -> None:
        kept = self.kept / f"{case.name}.db"
        if case.expires:
            detail = "SELECT count(*) FROM spans WHERE category = 'cpu_op'"
            wait_until(lambda: self.profd.query("recent", detail) == [0], "the detail to expire")
            call(self.profd.profctl, "save", "recent", "-o", kept)
        else:
            shutil.move(self.profd.file(case.name), kept)


def passing_copy(profd: Profd) -> Profd:
    """Were the jobs to load the build's own libraries, the doctor would report them as replaced in
    every kept session after the next `make`."""
    for part in "bin", "lib":
        shutil.copytree(profd.build / part, profd.scratch / "build" / part, symlinks=True)
    return Profd(profd.scratch / "build", profd.scratch)


def record_all(built: Profd, python: Path, cases: list[Case], kept: Path) -> Iterator[Case]:
    """Gives each case once it is recorded. Only jobs that hang share the machine."""
    profd = passing_copy(built)
    recorder = Recorder(profd, python, kept)
    plain = [case for case in cases if not case.expires]
    with profd.daemon():
        yield from (recorder.record(case) for case in plain if not case.hang)
        pool = ThreadPoolExecutor(HANGS_AT_ONCE)
        try:
            yield from pool.map(recorder.record, [case for case in plain if case.hang])
        except BaseException:
            is_abandoned.set()
            raise
        finally:
            pool.shutdown(cancel_futures=True)
    for case in cases:
        if case.expires:
            with profd.service(BRIEF_DETAIL):
                yield recorder.record(case)
