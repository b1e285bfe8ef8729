"""Output to a pipe that its maker left non-blocking."""

import fcntl
import json
import os
import struct
import subprocess
import termios

JOB = """
    import profd
    for _ in range(20_000):
        with profd.span("work"): pass
"""


def test_an_export_waits_for_a_full_pipe(box):
    box.record(JOB, env={"PROFD_BLOCK": "1"})
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    room = fcntl.fcntl(reading, fcntl.F_GETPIPE_SZ)
    command = [box.programs / "profctl", "export", "s", "-o", "-"]
    with subprocess.Popen(command, env=box.env, stdout=writing) as export:
        os.close(writing)
        with os.fdopen(reading, "rb") as pipe:
            box.wait_until(
                lambda: struct.unpack("i", fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)))[0]
                > room // 2
            )
            text = pipe.read()
    assert export.returncode == 0
    assert sum(event["name"] == "work" for event in json.loads(text)["traceEvents"]) == 20_000
