"""A file holds what its name says, or the command refuses."""

import gzip
import json

import pytest

JOB = """
    import profd
    with profd.span("work"): pass
"""

FOREIGN = {
    "x.csv": "profctl query --format csv",
    "x.CSV.gz": "profctl query --format csv",
    "x.Parquet": "python -m profd.parquet",
    "x.json.zst": "only with gzip",
    "x.zip": "only with gzip",
    "x.tar.gz": "only with gzip",
    "x.json.gz.gz": "only with gzip",
    "x.txt": "profctl stats",
    "x.jsonl": "use -o x.",
    "x.safetensors": "use -o x.",
    "x.jsno": "use -o x.",
}


def kind_of(data):
    if data.startswith(b"\x1f\x8b"):
        return "gzip " + kind_of(gzip.decompress(data))
    if data.startswith(b"SQLite format 3"):
        return "sqlite"
    if data.lower().startswith(b"<!doctype html"):
        return "html"
    if data.startswith(b"{"):
        return "chrome" if json.loads(data)["traceEvents"] else "empty"
    return "perfetto" if data.startswith(b"\x0a") else "unknown"


def test_contents_match_the_name(box):
    box.record(JOB)
    for name, kind, *words in [
        ("a.JSON", "chrome", "export"),
        ("a.Json.GZ", "gzip chrome", "export"),
        ("a.gz", "gzip chrome", "export"),
        ("a.PFTRACE", "perfetto", "export"),
        ("a.perfetto-trace", "perfetto", "export"),
        ("a.pftrace.Gz", "gzip perfetto", "export"),
        ("a.DB", "sqlite", "export"),
        ("plain", "chrome", "export"),
        ("lr0.001", "chrome", "export"),
        ("tmp.Xa81kd9Qw2", "chrome", "export"),
        ("a.bin", "perfetto", "export", "--format=perfetto"),
        ("a.trace", "perfetto", "export", "--format=perfetto"),
        ("a.SQLite", "sqlite", "save"),
        ("saved", "sqlite", "save"),
        ("a.HTM", "html", "report"),
        ("a.html.gz", "gzip html", "report"),
    ]:
        box.profctl(*words, "s", "-o", name)
        assert kind_of((box.folder / name).read_bytes()) == kind, name
    for stream in ("-", "/dev/stdout"):
        assert kind_of(box.profctl("export", "s", "-o", stream).stdout.encode()) == "chrome"
    first = box.profctl("export", "s", "--split=1h", "-o", "b.PFTRACE.GZ").stdout.strip()
    assert first == "b-0001.PFTRACE.GZ"
    assert kind_of((box.folder / first).read_bytes()) == "gzip perfetto"


@pytest.mark.parametrize(
    ("words", "right"),
    [
        (("export", "s"), "x.json"),
        (("export", "s", "--split=1s"), "x.json"),
        (("export", "--dry-run"), "x.json"),
        (("run",), "x.json"),
        (("save", "s"), "x.db"),
        (("import", "script.py"), "x.db"),
        (("report", "s"), "x.html"),
    ],
)
def test_another_formats_name_is_refused(box, words, right):
    box.record(JOB)
    before = set(box.folder.iterdir())
    job = ("--", "touch", "started") if words == ("run",) else ()
    own = {"x.json": "profctl export"} if right == "x.html" else {"x.html": "profctl report"}
    for name, advice in (FOREIGN | own).items():
        said = box.profctl(*words, "-o", name, *job, status=2).stderr
        assert ("compressed" if right == "x.db" and name.endswith(".gz") else advice) in said
    assert f"use -o {right};" in box.profctl(*words, "-o", "x.csv", *job, status=2).stderr
    assert set(box.folder.iterdir()) == before


def test_a_format_cannot_contradict_the_name(box):
    for name, chosen, right in [
        ("x.json", "perfetto", "x.pftrace"),
        ("x.json", "sqlite", "x.db"),
        ("x.pftrace.gz", "chrome", "x.json"),
        ("x.DB", "chrome", "x.json"),
        ("x.csv", "chrome", "x.json"),
    ]:
        said = box.profctl("export", "--format", chosen, "-o", name, status=2).stderr
        assert f"use -o {right};" in said


def test_a_dry_run_needs_no_session_and_writes_nothing(box):
    box.profctl("export", "--dry-run", "-o", "x.json")
    assert "cannot write" in box.profctl("export", "--dry-run", "-o", "no/x.json", status=1).stderr
    assert not list(box.folder.iterdir())


def test_python_refuses_before_the_block(box):
    done = box.script("import profd\nwith profd.record('x.csv'): print('ran')", status=1)
    assert "profctl query --format csv" in done.stderr
    assert done.stdout == ""
