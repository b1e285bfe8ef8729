"""One session for the life of the process, of which each trace is a window."""

import atexit
import contextlib
import json
import os
import threading
import time
from collections.abc import Iterator
from typing import Any

import profd
from profd import _profctl
from profd.mxnet import _config, _statistics
from profd.mxnet._engine import Engine, mxnet

# Each periodic dump rewrites the file, so they grow rarer as it grows.
_REST_PER_DUMP = 20


@contextlib.contextmanager
def _warning_on_failure(what: str) -> Iterator[None]:
    try:
        yield
    except (profd.Error, OSError) as error:
        _profctl.warn(f"{what}: {error}")


def _time_option(ts: int) -> str:
    return f"@{ts // 10**9}.{ts % 10**9:09}"


class Recorder:
    def __init__(self) -> None:
        self._config = _config.parse({})
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.engine = Engine()
        self.is_recording = False
        self._is_started = False
        self._lock = threading.RLock()
        self._session: str | None = None
        self._file_from = self._dumped_until = self._statistics_from = 0
        self._is_file_due = False
        self._has_news = False
        self._config_changed = threading.Event()

    def after_fork_in_child(self) -> None:
        self.engine.abandon()
        self._start_afresh()

    def configure(self, config: _config.Config) -> None:
        with self._lock:
            is_new_file = config.filename != self._config.filename
            if is_new_file and self._is_file_due and self._dumped_until == self._file_from:
                self._leave_file()
            self._config = config
            self._file_from = self._dumped_until
            self._is_file_due = self._has_news = self.is_recording
            self._config_changed.set()
            if self.is_recording:
                self.engine.run(config.kinds())

    def _leave_file(self) -> None:
        if self._config.continuous_dump:
            self.dump(is_finished=True)

    def run(self) -> None:
        with self._lock:
            self._is_started = self._is_file_due = self._has_news = True
            if self.is_recording:
                return
            with _warning_on_failure("the profiler has no session, and will write no trace"):
                self._record()
            with _warning_on_failure("MXNet's own events are not recorded"):
                self.engine.run(self._config.kinds())
            self.is_recording = True

    def _record(self) -> None:
        if self._session:
            profd.resume(self._session)
            return
        self._session = profd.start()
        threading.Thread(target=self._dump_regularly, name="profd.mxnet.dump", daemon=True).start()

    def resume(self) -> None:
        if self._is_started:
            self.run()

    def halt(self, is_pause: bool) -> None:
        with self._lock:
            self._is_started &= is_pause
            if not self.is_recording:
                return
            try:
                mxnet.nd.waitall()
            finally:
                self.is_recording = False
                self.engine.halt(is_pause)
                with _warning_on_failure("the session goes on"):
                    if self._session:
                        profd.pause(self._session)

    def _query(self, sql: str, *options: str) -> list[dict[str, Any]]:
        if not self._session:
            raise profd.Error("nothing has been recorded; call set_state('run') first")
        words = ["query", f"--session={self._session}", "--format=json", *options, sql]
        rows: list[dict[str, Any]] = json.loads(os.fsencode(_profctl.run(*words, is_quiet=True)))
        return rows

    def _now(self) -> int:
        return int(self._query("SELECT value FROM meta WHERE key = 'last_ts'")[0]["value"])

    def _write(self) -> int:
        until = self._now()
        window: Any = {"from_": _time_option(self._file_from)} if self._file_from else {}
        end = _time_option(max(until, self._file_from))
        profd.export(self._config.filename, self._session, format="chrome", to=end, **window)
        return until

    def dump(self, is_finished: bool) -> None:
        with self._lock, _warning_on_failure(f"{self._config.filename} was not written"):
            if self.is_recording:
                mxnet.nd.waitall()
            self._is_file_due = not is_finished
            # With nothing new, the trace that is there must not give way to an empty one.
            if not self._has_news and self._session and os.path.exists(self._config.filename):
                return
            self._dumped_until = self._write()
            self._has_news = self.is_recording
            if is_finished:
                self._file_from = self._dumped_until

    def _dump_regularly(self) -> None:
        rest = 0.0
        while self._session:
            period = max(self._config.dump_period, rest) if self._config.continuous_dump else 3600
            if self._config_changed.wait(min(period, 3600)):
                self._config_changed.clear()
                continue
            with self._lock:
                began = time.monotonic()
                if self._config.continuous_dump and self._is_file_due and self._has_news:
                    self._write_in_passing()
                rest = (time.monotonic() - began) * _REST_PER_DUMP

    def _write_in_passing(self) -> None:
        self._is_file_due = False
        with _warning_on_failure(f"{self._config.filename} is no longer kept up to date"):
            self._write()
            self._is_file_due = True

    def statistics(self, reset: bool) -> list[dict[str, Any]]:
        with self._lock, _warning_on_failure("there are no statistics"):
            if not self._session:
                return []
            if self.is_recording:
                mxnet.nd.waitall()
            until = self._now()
            rows = self._query(_statistics.query(self._statistics_from, until))
            if reset:
                self._statistics_from = until
            return rows
        return []

    def finish(self) -> None:
        with self._lock:
            try:
                if self._is_file_due and self._session:
                    self.dump(is_finished=True)
                elif self.is_recording:
                    mxnet.nd.waitall()
            except mxnet.MXNetError as error:
                _profctl.warn(f"an operator failed: {error}")
                self.is_recording = False
                self.dump(is_finished=True)
            finally:
                self.is_recording = self._is_file_due = False
                self.engine.close()


recorder = Recorder()

atexit.register(recorder.finish)
os.register_at_fork(
    before=lambda: recorder.engine.dumping.acquire(),
    after_in_parent=lambda: recorder.engine.dumping.release(),
    after_in_child=recorder.after_fork_in_child,
)
