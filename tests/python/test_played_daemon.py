"""The library against a daemon that the tests play themselves: an older one, or one that lags."""

import re
import socket
import struct
import subprocess
import textwrap
from pathlib import Path

import pytest
from sampled_jobs import PRELUDE


def frame(body):
    return struct.pack("<I", len(body)) + body


def test_a_daemon_from_before_stacks_gets_none_and_is_named_as_the_cause(box):
    welcome, record = b"\x0a\x02\x08\x01", b"\x1a\x02\x08\x01"
    script = """
        import profd
        def conspicuous(): spin(0.05)
        profd.instant("first")
        until_told()
        conspicuous()
        profd.instant("last")
        until_told()
    """
    command = [box.python, box.write(PRELUDE + textwrap.dedent(script))]
    options = {"env": box.env | {"PROFD_SAMPLE_RATE": "1000"}, "cwd": box.folder, "bufsize": 0}
    received = bytearray()

    def receive(link, text):
        while text not in received:
            received.extend(more := link.recv(1 << 20))
            assert more

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(60)
        listener.bind(box.env["PROFD_SOCKET"])
        listener.listen()
        with (
            subprocess.Popen(command, stdin=subprocess.PIPE, **options) as job,
            listener.accept()[0] as link,
        ):
            link.settimeout(60)
            link.sendall(frame(welcome) + frame(record))
            receive(link, b"the daemon is too old to store them")
            received.clear()
            job.stdin.write(b"\n")
            receive(link, b"last")
    assert b"conspicuous" not in received


def test_a_job_is_recorded_again_after_an_older_daemon_has_refused_its_packed_spans(box):
    old, new, record = b"\x0a\x02\x08\x01", b"\x0a\x02\x08\x02", b"\x1a\x02\x08\x01"
    refusal, packed_run = b"\x12\x04\x0a\x02no", b"\xff\xff\xff\xff\x0f"
    script = """
        import profd, time
        while True:
            for _ in range(100):
                with profd.span("work"): pass
            time.sleep(0.01)
    """
    command = [box.python, box.write(textwrap.dedent(script))]

    def serve(listener, welcome, until, answer=b""):
        received = bytearray()
        with listener.accept()[0] as link:
            link.settimeout(60)
            link.sendall(frame(welcome) + frame(record))
            while not until(received):
                received.extend(more := link.recv(1 << 20))
                assert more
            link.sendall(answer)
        return received

    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(60)
        listener.bind(box.env["PROFD_SOCKET"])
        listener.listen()
        with subprocess.Popen(command, env=box.env, cwd=box.folder) as job:
            try:
                serve(listener, new, lambda received: packed_run in received)
                serve(listener, old, lambda received: packed_run in received, frame(refusal))
                received = serve(listener, old, lambda received: received.count(b"work") > 2)
            finally:
                job.kill()
    assert packed_run not in received


@pytest.mark.slow
def test_a_queue_that_is_never_empty_gives_back_the_memory_that_it_has_passed(box):
    welcome, record = b"\x0a\x02\x08\x02", b"\x1a\x02\x08\x01"
    script = """
        import itertools, profd, sys
        for turn in itertools.count():
            for index in range(50):
                with profd.span("work", text=f"{turn} {index} " + "x" * 4000): pass
            with profd.span(f"turn {turn} is over"): pass
            sys.stdin.readline()
    """
    command = [box.python, box.write(textwrap.dedent(script))]
    options = {"env": box.env, "cwd": box.folder, "stdin": subprocess.PIPE, "bufsize": 0}
    with socket.socket(socket.AF_UNIX) as listener:
        listener.settimeout(60)
        listener.bind(box.env["PROFD_SOCKET"])
        listener.listen()
        with subprocess.Popen(command, **options) as job, listener.accept()[0] as link:
            link.settimeout(60)
            link.sendall(frame(welcome) + frame(record))
            frames, batches, turn = link.makefile("rb"), 0, 0
            while turn < 60:
                body = frames.read(*struct.unpack("<I", frames.read(4)))
                if body.startswith(b"\x12"):
                    link.sendall(frame(bytes([0x22, 3, 8, batches % 128 + 128, batches // 128])))
                    batches += 1
                if f"turn {turn} is over".encode() in body:
                    turn += 1
                    job.stdin.write(b"\n")
            status = Path(f"/proc/{job.pid}/status").read_text()
            job.kill()
    assert int(re.search(r"RssShmem:\s*(\d+)", status)[1]) < 4096
