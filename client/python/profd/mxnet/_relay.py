"""The `profctl relay` that reads the engine's dumps, and sends them on as this process's events."""

import os
import select
import socket
import struct
import subprocess

from profd import _profctl

_PATIENCE = 30.0


def _is_own(link: socket.socket) -> bool:
    credentials = link.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
    return bool(struct.unpack("iII", credentials)[1] == os.geteuid())


def _user_socket() -> str:
    """Where libprofd looks, which passes over a runtime folder that is someone else's."""
    runtime = os.environ.get("XDG_RUNTIME_DIR", "")
    if (
        runtime.startswith("/")
        and os.path.isdir(runtime)
        and os.stat(runtime).st_uid == os.geteuid()
    ):
        return f"{runtime}/profd/profd.sock"
    return f"/tmp/profd-{os.geteuid()}/profd.sock"


def _connect(link: socket.socket) -> str:
    """To the daemon that libprofd feeds. It knows a stream's process by who connected."""
    link.settimeout(1)
    named = os.environ.get("PROFD_SOCKET")
    path = named or "/run/profd/profd.sock"
    try:
        link.connect(path)
    except OSError:
        if named:
            raise
        path = _user_socket()
        link.connect(path)
        if not _is_own(link):
            raise PermissionError(f"{path} is another user's") from None
    link.settimeout(None)
    return path


class Relay:
    """Any call may raise OSError, after which only `close` is of use."""

    def __init__(self, dump_file: int) -> None:
        self.wanted_token = 0
        self._unread = b""
        self.channel, far_end = socket.socketpair()
        self.channel.settimeout(_PATIENCE)
        try:
            with far_end, socket.socket(socket.AF_UNIX) as link:
                option = f"--socket={_connect(link)}"
                operands = [f"/proc/self/fd/{dump_file}", str(link.fileno())]
                self._process = subprocess.Popen(
                    [f"{_profctl.PREFIX}/bin/profctl", "relay", option, *operands],
                    stdin=far_end.fileno(),
                    stdout=far_end.fileno(),
                    stderr=far_end.fileno(),
                    pass_fds=[dump_file, link.fileno()],
                    # It must outlast a Ctrl-C, for the dump at exit.
                    start_new_session=True,
                    env={key: value for key, value in os.environ.items() if key != "LD_PRELOAD"},
                )
        except OSError:
            self.channel.close()
            raise

    def _receive(self) -> bool:
        """Whether it has finished a dump."""
        if not (received := self.channel.recv(4096)):
            raise ConnectionError("profctl relay has ended")
        *lines, self._unread = (self._unread + received).split(b"\n")
        for line in lines:
            if line.startswith(b"flush "):
                self.wanted_token = int(line.split()[1])
            elif line != b"done":
                _profctl.warn(os.fsdecode(line).removeprefix("profctl: "))
        return b"done" in lines

    def catch_up(self) -> None:
        while is_readable(self.channel, 0):
            self._receive()

    def send_dump(self, token: int, until: int) -> None:
        self.channel.sendall(b"%d %d\n" % (token, until), socket.MSG_NOSIGNAL)
        while not self._receive():
            pass

    def close(self) -> None:
        try:
            self.channel.shutdown(socket.SHUT_WR)
            self._process.wait(2)
        except (OSError, subprocess.TimeoutExpired):
            self._process.kill()
            self._process.wait()
        self.channel.close()


def is_readable(channel: socket.socket, seconds: float) -> bool:
    if (descriptor := channel.fileno()) < 0:
        return False
    waiting = select.poll()
    waiting.register(descriptor, select.POLLIN)
    return bool(waiting.poll(seconds * 1000))
