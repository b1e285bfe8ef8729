"""MXNet's own profiler, which is emptied twice a second and whenever a reader of a session asks."""

import importlib
import os
import tempfile
import threading
import time
from typing import Any

from profd import _profctl
from profd.mxnet._relay import Relay, is_readable

mxnet: Any = importlib.import_module("mxnet")

_PERIOD = 0.5


class Engine:
    def __init__(self) -> None:
        self._lock = threading.RLock()
        # A fork must not copy the engine's own lock while a dump holds it.
        self.dumping = threading.RLock()
        self._file = -1
        self._relay: Relay | None = None
        self._is_running = False
        self._has_warned = False
        self._is_closed = threading.Event()

    def run(self, kinds: dict[str, bool]) -> None:
        with self._lock:
            if self._file < 0:
                # It has no name, so nothing is left behind however the job ends.
                with tempfile.TemporaryFile() as file:
                    self._file = os.dup(file.fileno())
                threading.Thread(target=self._tend, name="profd.mxnet", daemon=True).start()
            self._drain()
            # Without continuous_dump the engine has no timer, and each dump replaces the last.
            name = f"/proc/self/fd/{self._file}"
            mxnet.profiler.set_config(filename=name, continuous_dump=False, **kinds)
            mxnet.profiler.set_state("run")
            self._is_running = True

    def halt(self, is_pause: bool) -> None:
        """While it is paused, the engine still follows its memory."""
        with self._lock:
            if is_pause:
                mxnet.profiler.pause()
            else:
                mxnet.profiler.set_state("stop")
            self._drain(goes_on=False)

    def close(self) -> None:
        with self._lock:
            self.halt(is_pause=False)
            self._is_closed.set()
            self._drop_relay()

    def abandon(self) -> None:
        """In a forked child, where nothing would empty the engine."""
        if self._relay:
            self._relay.channel.close()
        if self._file >= 0:
            mxnet.profiler.pause()
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._file, inheritable=False)

    def _tend(self) -> None:
        while not self._is_closed.is_set():
            if relay := self._relay:
                is_readable(relay.channel, _PERIOD)
            else:
                self._is_closed.wait(_PERIOD)
            with self._lock:
                if not self._is_closed.is_set() and (self._relay or self._is_running):
                    self._drain()

    def _drop_relay(self) -> None:
        relay, self._relay = self._relay, None
        if relay:
            relay.close()

    def _dump(self, goes_on: bool) -> None:
        with self.dumping:
            os.ftruncate(self._file, 0)
            if self._is_running:
                mxnet.profiler.dump(False)
            self._is_running &= goes_on
            # A dump turns the engine's output off, and this turns it on again.
            if self._is_running:
                mxnet.profiler.set_state("run")

    def _send(self, goes_on: bool) -> None:
        relay = self._relay = self._relay or Relay(self._file)
        relay.catch_up()
        token = None
        while token != relay.wanted_token:
            token, until = relay.wanted_token, time.monotonic_ns()
            self._dump(goes_on)
            relay.send_dump(token, until)

    def _drain(self, goes_on: bool = True) -> None:
        if self._file < 0:
            return
        try:
            self._send(goes_on)
            self._has_warned = False
        except (OSError, mxnet.MXNetError) as error:
            if not self._has_warned:
                _profctl.warn(f"MXNet's events are dropped until a daemon takes them: {error}")
            self._has_warned = True
            self._drop_relay()
            self._discard(goes_on)
        except BaseException:
            # An interrupted exchange would leave each later answer one dump behind.
            self._drop_relay()
            raise

    def _discard(self, goes_on: bool) -> None:
        if self._is_running:
            mxnet.profiler.set_state("run")
            self._dump(goes_on)
            if not goes_on:
                mxnet.profiler.pause()
