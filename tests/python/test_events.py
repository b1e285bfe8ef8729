"""Each call that emits, with good values and bad."""

import json

import pytest

OWN = "category <> 'gc'"


def test_spans_nest_and_keep_their_category_and_arguments(box):
    box.record("""
        import profd
        for _ in range(3):
            with profd.span("outer", category="train", size=7, rate=0.5, note="é") as outer:
                with profd.span(name="inner"):
                    outer.set(late=1)
                outer.set(size=8)
    """)
    rows = box.query(f"SELECT name, category, depth FROM spans WHERE {OWN} ORDER BY ts")
    assert rows == [("outer", "train", 0), ("inner", "python", 1)] * 3
    assert box.args("spans", "name = 'outer'") == [dict(size=8, rate=0.5, note="é", late=1)] * 3
    assert box.args("spans", "name = 'inner'") == [{}] * 3


def test_the_other_events_reach_their_tables(box):
    box.record("""
        import profd
        profd.step()
        profd.step(10, epoch=2)
        profd.step()
        with profd.span("a"):
            profd.instant("mark", path="x")
            profd.instant("bare", "")
            profd.counter("loss", 0.25, category="train")
            profd.flow_out(2**64 - 1)
            profd.alloc("pool", 4096, 100)
        with profd.span("b"):
            profd.flow_in(-1)
            profd.free("pool", 4096)
            profd.error("wrong", code=3)
        profd.step_end()
    """)
    assert box.query("SELECT step, open, args FROM steps ORDER BY ts") == [
        (0, 0, "{}"),
        (10, 0, '{"epoch":2}'),
        (11, 0, "{}"),
    ]
    assert box.query("SELECT name, category, args FROM instants ORDER BY ts") == [
        ("mark", "python", '{"path":"x"}'),
        ("bare", "", "{}"),
    ]
    assert box.query("SELECT category, value FROM counters WHERE name = 'loss'") == [
        ("train", 0.25)
    ]
    ends = "JOIN spans a ON a.id = from_span_id JOIN spans b ON b.id = to_span_id"
    assert box.query(f"SELECT a.name, b.name FROM flows {ends}") == [("a", "b")]
    assert box.query("SELECT kind, live_bytes FROM allocations") == [("alloc", 100), ("free", 0)]
    assert box.query("SELECT message, args FROM errors") == [("wrong", '{"code":3}')]
    assert box.column("SELECT name FROM spans WHERE error") == ["b"]


def test_any_object_can_be_a_name_or_an_argument(box):
    box.record(
        r"""
        import enum, fractions, pathlib, profd
        class Broken:
            def __str__(self): raise ValueError
        class Busy:
            def __str__(self):
                with profd.span("within"): return "busy"
        class Tensor:
            shape, device, dtype = (2, 3), "cuda", "float32"
            def __str__(self): raise SystemExit(9)
        profd.instant("x", yes=True, none=None, big=2**70, path=pathlib.Path("a"), nan=float("nan"),
                      pair=(1, 2), half=fractions.Fraction(1, 2), broken=Broken(), busy=Busy(),
                      tensor=Tensor(), **{"nul\0": "a\0b", "lone": "\ud800", "name_": '"\n'})
        for name in (5, "a\0b", "\udcff", Broken()) * 3:
            with profd.span(name): pass
        """,
        flags=["-o", "trace.json"],
    )
    assert box.args("instants") == [
        {
            "yes": 1,
            "none": "None",
            "big": hex(2**70),
            "path": "a",
            "nan": "NaN",
            "pair": "(1, 2)",
            "half": 0.5,
            "broken": "<unprintable Broken>",
            "busy": "busy",
            "tensor": "Tensor([2, 3], float32)",
            "nul\\x00": "a\\x00b",
            "lone": "\\ud800",
            "name_": '"\n',
        }
    ]
    names = box.column(f"SELECT name FROM spans WHERE {OWN} ORDER BY ts")
    assert names == ["within"] + ["5", "a\\x00b", "\\udcff", "<unprintable Broken>"] * 3
    box.trace("trace.json")


def test_a_value_that_is_no_number_is_counted_and_raises_nothing(box):
    done = box.record("""
        import profd
        profd.counter("loss", None)
        profd.counter("loss", "high")
        profd.step("first")
        profd.step(2**80)
        profd.flow_out(1.5)
        profd.alloc("pool", 1, -1)
        profd.free("pool", None)
    """)
    assert box.losses() == {"bad_value": 7}
    assert "missing (bad_value): 7 events" in done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("profd.counter('loss')", "profd.counter() needs its argument 'value'"),
        ("profd.span('a', 'b', 3)", "too many positional arguments; give others as key=value"),
        ("profd.span('a')(dict)", "a span decorates a function, not <class 'dict'>"),
        ("profd.span(property())", "a span decorates a function, not <property"),
    ],
)
def test_a_call_of_the_wrong_form_says_so(box, call, message):
    assert message in box.script(f"import profd; {call}", status=1).stderr


@pytest.mark.slow
def test_one_off_names_use_up_nothing(box):
    done = box.record(
        """
        import profd, resource
        def emit(first, last):
            for number in range(first, last):
                name = f"request {number}"
                for _ in range(2):
                    with profd.span(name): pass
            return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(emit(0, 300_000), emit(300_000, 1_100_000))
        """,
        env={"PROFD_BLOCK": "1", "PROFD_QUEUE_SIZE": "8M"},
    )
    early, late = map(int, done.stdout.split())
    assert late - early < 10_000
    assert box.column("SELECT count FROM op_stats WHERE name = 'request 1099999'") == [2]
    assert box.losses() == {}


def test_calls_leak_no_objects(box):
    done = box.record("""
        import asyncio, gc, profd, sys
        @profd.span("generator")
        def numbers(): yield 1
        async def wait():
            with profd.span("wait", value=[1]) as span:
                span.set(other=object())
                await asyncio.sleep(0)
        async def work():
            for number in range(2000):
                try:
                    with profd.span(f"a{number % 2}", "b", text=str(number), thing=[number]):
                        profd.instant(number, pair=(1, 2)); profd.counter("c", number, unit="s")
                        profd.step(loss=0.5); profd.counter("c", None); list(numbers())
                        raise ValueError(number)
                except ValueError:
                    await wait()
            gc.collect()
            return sys.getallocatedblocks()
        print(*(asyncio.run(work()) for _ in range(5)))
    """)
    blocks = [int(word) for word in done.stdout.split()]
    assert blocks[-1] - blocks[2] < 1000


def test_garbage_collection_shows_as_a_span(box):
    box.record("""
        import gc, profd
        gc.collect(); gc.disable()
        with profd.span("work"):
            cycle = []; cycle.append(cycle); del cycle
            gc.collect()
    """)
    work = "parent_id = (SELECT id FROM spans WHERE name = 'work')"
    assert box.query(f"SELECT name, category, args FROM spans WHERE {work}") == [
        ("garbage collection", "gc", '{"generation":2,"collected":1}')
    ]


def test_importing_it_starts_nothing_and_without_a_daemon_nothing_is_said(box):
    done = box.script("""
        import gc, os, profd, sys
        gc.collect()
        print(len(os.listdir("/proc/self/task")), "torch" in sys.modules)
        with profd.span("x"): pass
        print(profd.flush())
    """)
    assert (done.stdout, done.stderr) == ("1 False\nFalse\n", "")


def test_the_version_of_python_reaches_a_session_that_starts_later(box):
    box.start_daemon()
    done = box.script("""
        import platform, profd
        profd.start("first"); profd.stop(); profd.start("s")
        print(platform.python_version())
    """)
    assert json.loads(box.column("SELECT properties FROM processes")[0]) == {
        "python": done.stdout.strip()
    }
    assert f"python {done.stdout}" in box.profctl("show", "s").stdout


def test_an_object_that_holds_a_span_can_be_copied_and_pickled(box):
    box.record("""
        import copy, pickle, profd
        with profd.span("kept", "own", size=3) as span:
            copies = copy.deepcopy(span), pickle.loads(pickle.dumps(span))
        for each in copies:
            with each: pass
    """)
    assert box.args("spans", "name = 'kept' AND category = 'own'") == [{"size": 3}] * 3
