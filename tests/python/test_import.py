"""Whole traces through `profctl import` and back, against what Python reads in them."""

import gzip
import json
import os
import random
from collections import Counter
from decimal import Decimal
from pathlib import Path

import pytest

TRACES = Path(os.environ.get("PROFD_TEST_TRACES") or "/nowhere")
NO_TRACES = pytest.param(None, marks=pytest.mark.skip(reason="PROFD_TEST_TRACES names no traces"))


def load(path):
    data = path.read_bytes()
    text = (gzip.decompress(data) if data[:2] == b"\x1f\x8b" else data).decode()
    return json.loads(text, parse_float=Decimal)


def plain(value):
    if isinstance(value, dict):
        return tuple(sorted((key, plain(item)) for key, item in value.items() if key != "open"))
    if isinstance(value, list):
        return tuple(map(plain, value))
    return float(value) if isinstance(value, Decimal) else value


def contents(trace):
    """Each kind of event in a form that does not depend on how it was written."""
    base = trace.get("baseTimeNanoseconds", 0) if isinstance(trace, dict) else 0
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    found = {kind: Counter() for kind in ("spans", "async", "instants", "samples", "flows")}
    begun, started = {}, {}

    def time(event):
        return base + round(Decimal(event["ts"]) * 1000)

    def add(kind, event, end):
        key = event.get("cat", ""), event.get("name", ""), time(event), end
        found[kind][*key, plain(event.get("args", {}))] += 1

    events = [event for event in events if not event.get("cat", "").startswith("profd.")]
    for event in events:
        phase = event.get("ph")
        if phase == "X":
            end = time(event) + round(Decimal(event["dur"]) * 1000)
            add("spans", event, None if event.get("args", {}).get("open") else end)
        elif phase in ("B", "b", "E", "e"):
            place = event.get("tid") if phase in "BE" else str(event.get("id2", event.get("id")))
            stack = begun.setdefault((phase.isupper(), event["pid"], place), [])
            if phase in "Bb":
                stack.append(event)
            else:
                add("spans" if phase == "E" else "async", stack.pop(), time(event))
        elif phase == "i":
            add("instants", event, None)
        elif phase == "C":
            found["samples"].update((time(event), float(v)) for v in event["args"].values())
    for stack in begun.values():
        for event in stack:
            add("spans", event, None)
    ends = [event for event in events if event.get("ph") in ("s", "t", "f")]
    for event in sorted(ends, key=lambda event: (time(event), event["ph"] != "s")):
        key = event["cat"], event["name"], event["id"]
        if event["ph"] == "s":
            started[key] = True
        elif started.pop(key, False):
            found["flows"][key[:2]] += 1
    return found


@pytest.mark.parametrize("path", sorted(TRACES.glob("*.json*")) or [NO_TRACES], ids=str)
def test_a_real_trace_round_trips(box, path):
    assert "skipped" not in box.profctl("import", path, "-o", "s.db").stderr
    box.profctl("export", "s.db", "-o", "out.json")
    written = Counter(event["ph"] for event in box.trace("out.json")["traceEvents"])
    before, after = contents(load(path)), contents(load(box.folder / "out.json"))
    # A launch gets its arrow even where the original leaves arrows out.
    if not before["flows"]:
        del after["flows"]["ac2g", "ac2g"]
    assert after == before
    shown = box.perfetto(
        "out.json",
        "SELECT (SELECT count(*) FROM slice), (SELECT count(*) FROM counter), (SELECT count(*) FROM"
        " flow), (SELECT total(value) FROM stats WHERE severity <> 'info' OR name LIKE 'flow%')",
    )
    slices = written["X"] + written["i"] + written["b"]
    assert json.loads(shown) == [slices, written["C"], written["s"], 0]


def test_a_real_session_is_half_of_its_gzipped_trace_and_serves_every_command(box):
    path = TRACES / "kineto_nccl_rank0.json.gz"
    if not path.exists():
        pytest.skip("PROFD_TEST_TRACES names no traces")
    box.profctl("import", path, "-o", "s.db")
    assert (box.folder / "s.db").stat().st_size <= path.stat().st_size / 2
    kernels = "SELECT count(*), sum(dur), count(span_id), count(launch_latency) FROM kernels"
    assert box.query(kernels, "s.db") == [(2700, 162_532_340, 2700, 2700)]
    first = box.column("SELECT min(step) FROM steps WHERE rank = 0", "s.db")[0]
    box.profctl("save", "s.db", "--steps", first, "-o", "saved.db")
    box.profctl("export", "saved.db", "-o", "plain.db")
    assert "aten::" in box.profctl("stats", "saved.db", "--rank", "0").stdout
    assert "ProfilerStep" in box.profctl("stacks", "s.db", "--at", "+400ms").stdout
    assert "python3.10" in box.profctl("show", "s.db").stdout


def tree(rng, start, end, depth, parent, tid, spans):
    """Each is (name, tid, start, end, depth, parent), with a name of its own."""
    name = f"s{len(spans)}"
    spans.append((name, tid, start, end, depth, parent))
    count = min(rng.randrange(12 if depth < 3 else 7), (end - start - 1) // 2) * (depth < 6)
    edges = sorted(rng.sample(range(start + 1, end), 2 * count))
    for child_start, child_end in zip(edges[::2], edges[1::2], strict=True):
        tree(rng, child_start, child_end, depth + 1, name, tid, spans)


@pytest.mark.slow
def test_a_large_shuffled_trace_gives_the_tree_that_it_was_made_from(box):
    rng, spans, events = random.Random(1), [], []
    while len(spans) < 200_000:
        tree(rng, 10**18, 10**18 + 10**12, 0, None, len(spans), spans)
    for name, tid, start, end, _, _ in spans:
        head = f'{{"name":"{name}","tid":{tid},"args":{{"pad":"{name * 20}"}},"ts":'
        if rng.random() < 0.5:
            events.append(f'{head}{start}e-3,"ph":"X","dur":{end - start}e-3}}')
        else:
            events += [f'{head}{start}e-3,"ph":"B"}}', f'{head}{end}e-3,"ph":"E"}}']
    rng.shuffle(events)
    (box.folder / "in.json").write_text(f"[{','.join(events)}]")
    assert "repaired" not in box.profctl("import", "in.json", "-o", "s.db").stderr
    rows = box.query("SELECT name, tid, ts, dur, depth, parent_id, id, self_dur FROM spans", "s.db")
    names, in_children = {row[6]: row[0] for row in rows}, Counter()
    for _, _, start, end, _, parent in spans:
        in_children[parent] += end - start
    assert sorted(spans) == sorted(
        (name, tid, ts, ts + dur, depth, names.get(parent))
        for name, tid, ts, dur, depth, parent, _, _ in rows
    )
    assert all(row[7] == row[3] - in_children[row[0]] for row in rows)
    totals = "SELECT sum(count), sum(self) FROM op_stats"
    assert box.query(totals, "s.db") == [(len(spans), in_children[None])]


@pytest.mark.parametrize(
    "event",
    [
        '{"ph":"X","name":"%d","ts":%d,"dur":1,"args":{"a":"' + "x" * 300 + '"}}',
        '{"ph":"B","name":"a","tid":%d,"ts":%d}',
        '{"ph":"b","name":"a","id":%d,"ts":%d,"args":{"a":"' + "x" * 300 + '"}}',
        '{"ph":"s","name":"a","id":%d,"ts":%d}',
        '{"ph":"C","name":"a","pid":%d,"ts":%d,"args":{"a":1}}',
    ],
    ids=["names", "threads", "async", "flows", "processes"],
)
@pytest.mark.slow
def test_memory_is_bounded_whatever_there_is_much_of(box, event):
    with (box.folder / "in.json").open("w") as file:
        file.writelines(event % (number, number) + "," for number in range(600_000))
    limited = 'ulimit -d 262144; exec "$0" import in.json -o s.db'
    box.run("sh", "-c", limited, box.programs / "profctl")
    counted = "SELECT (SELECT sum(events) FROM chunks) + (SELECT total(events) FROM losses)"
    assert box.column(counted, "s.db") == [600_000]
