"""A trace's text, where spans are put together from cached pieces and written in blocks."""

import json
import random
import subprocess

from sessions import MS, US

TEXTS = ["", 'a "b"\n', *("x" * size for size in (29, 30, 31, 253, 254, 255))]
VALUES = [*TEXTS, 0, 7, -7, 123456, 2**53, 2**53 + 1, -(2**53) - 1]
KEYS = ["open", "k" * 29, "k" * 30, *(f"key {number}" for number in range(13))]


def varied_spans(job):
    """With more names than the cache has places, and every size that it treats apart."""
    choose = random.Random(1)
    expected = []
    for number in range(9000):
        name = f"{number % 4500 if number % 3 else 0}".ljust(choose.choice((1, 58, 59)), "n")
        keys = choose.sample(KEYS, choose.choice((0, 0, 1, 2, 2, len(KEYS))))
        args = {key: choose.choice(VALUES if number % 2 else TEXTS) for key in keys}
        dur = choose.choice((0, 1, 999, 10 * US, MS + 1))
        expected.append((name, job.now, dur, {shown_key(k): shown(v) for k, v in args.items()}))
        job.span(name, dur, **args).wait(1)
    return expected


def shown_key(key):
    return "user.open" if key == "open" else key


def shown(value):
    return str(value) if isinstance(value, int) and abs(value) > 2**53 else value


def test_spans_of_every_shape_come_out_as_they_went_in(box, session):
    expected = varied_spans(session.process())
    box.profctl("export", session, "-o", "x.json")
    text = (box.folder / "x.json").read_text()
    assert len(text) > 2 * 2**20
    assert [
        (e["name"], round(e["ts"] * US), round(e["dur"] * US), e.get("args", {}))
        for e in json.loads(text)["traceEvents"]
        if e.get("cat") == "test"
    ] == expected


def test_a_trace_added_to_a_file_follows_its_bytes_and_takes_no_more_room(box, session):
    job = session.process()
    for _ in range(3000):
        job.span("n" * 400, US)
    path = box.folder / "x.json"
    path.write_text("before\n")
    with path.open("a") as file:
        command = [box.build / "bin/profctl", "export", str(session), "-o", "-"]
        subprocess.run(command, cwd=box.folder, stdout=file, check=True)
    assert path.read_text() == "before\n" + session.text("export", "-o", "-")
    assert path.stat().st_blocks * 512 < path.stat().st_size + 2**17
