"""Other tools' traces, imported and then exported as Perfetto's protobuf."""

import json
import os
import sys
from pathlib import Path

import pytest

FOLDER = os.environ.get("PROFD_TEST_TRACES", "")
TRACES = sorted(Path(FOLDER).glob("*.json*")) if FOLDER else []
NO_TRACES = pytest.param(None, marks=pytest.mark.skip("it needs traces in PROFD_TEST_TRACES"))


def export_both_and_compare(box, original):
    box.profctl("import", original, "-o", "s.db")
    box.profctl("export", "./s.db", "-o", "trace.json")
    box.profctl("export", "./s.db", "-o", "trace.pftrace")
    box.perfetto("trace.pftrace", "SELECT 1")
    tool = box.source / "tests/tools/compare_traces.py"
    env = {"PROFD_TEST_PERFETTO": os.environ["PROFD_TEST_PERFETTO"]}
    return json.loads(box.run(sys.executable, tool, "trace.json", "trace.pftrace", env=env).stdout)


@pytest.mark.parametrize("original", TRACES or [NO_TRACES], ids=lambda path: path and path.name)
def test_a_real_trace_holds_what_its_json_does_in_a_third_of_the_size(box, original):
    assert export_both_and_compare(box, original)["slices"] > 0
    sizes = {path.suffix: path.stat().st_size for path in box.folder.glob("trace.*")}
    assert sizes[".pftrace"] * 3 <= sizes[".json"]


def span(name, pid, ts, dur, **more):
    return {"ph": "X", "name": name, "pid": pid, "tid": 1, "ts": ts, "dur": dur, **more}


def point(phase, pid, ts):
    return {"ph": phase, "name": "f", "cat": "f", "pid": pid, "tid": 1, "ts": ts, "id": 1}


def test_a_flow_finds_a_span_that_overlaps_or_is_just_ending(box):
    events = [
        span("sender", 1, 0, 10, args={"nested": {"list": [1, [2.5, "three"], True]}}),
        span("first", 2, 0, 15),
        span("overlapping", 2, 5, 30),
        point("s", 1, 10),
        point("f", 2, 20) | {"bp": "e"},
    ]
    assert export_both_and_compare(box, box.write(json.dumps(events), "in.json"))["flows"] == 1
    arrows = (
        "SELECT a.name AS sent, b.name AS received FROM flow"
        " JOIN slice a ON a.id = slice_out JOIN slice b ON b.id = slice_in"
    )
    assert json.loads(box.perfetto("trace.pftrace", arrows)) == ["sender", "overlapping"]


def test_a_flow_at_a_span_of_no_length_is_left_out_and_counted(box):
    events = [
        span("sender", 1, 0, 10),
        span("moment", 2, 20, 0),
        span("later", 2, 25, 5),
        point("s", 1, 5),
        point("f", 2, 20) | {"bp": "e"},
    ]
    box.profctl("import", box.write(json.dumps(events), "in.json"), "-o", "s.db")
    assert "left out 1 flow" in box.profctl("export", "./s.db", "-o", "trace.pftrace").stderr
    faults = "SELECT sum(value) AS faults FROM stats WHERE name LIKE 'flow%'"
    assert json.loads(box.perfetto("trace.pftrace", faults)) == [0]
