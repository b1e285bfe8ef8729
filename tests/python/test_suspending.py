"""Spans around code that hands its thread to other code: generators, coroutines and threads."""

TREE = (
    "SELECT span.name, parent.name FROM spans span LEFT JOIN spans parent"
    " ON parent.id = span.parent_id WHERE span.category <> 'gc' ORDER BY span.ts"
)
ASYNC = "SELECT name, open FROM async_spans ORDER BY ts"


def test_a_decorator_keeps_the_function_as_it_was(box):
    box.record("""
        import inspect, pickle, profd
        @profd.span
        def bare(a, b=2):
            "Its text."
            return a + b
        class Model:
            @profd.span("named", "model", size=1)
            def method(self): return self
            @profd.span()
            @staticmethod
            def static(): return 4
            @profd.span
            @classmethod
            def kind(cls): return cls
        model = Model()
        assert (bare(1), model.method(), model.static(), model.kind()) == (3, model, 4, Model)
        assert bare.__doc__ == "Its text." and str(inspect.signature(bare)) == "(a, b=2)"
        assert pickle.loads(pickle.dumps(bare)) is bare
    """)
    assert box.query(
        "SELECT name, category, args FROM spans WHERE category <> 'gc' ORDER BY ts"
    ) == [
        ("bare", "python", "{}"),
        ("named", "model", '{"size":1}'),
        ("Model.static", "python", "{}"),
        ("Model.kind", "python", "{}"),
    ]


def test_a_decorated_generator_has_a_span_for_each_resumption(box):
    box.record("""
        import inspect, profd
        @profd.span("make")
        def echo():
            try:
                with profd.span("first"): pass
                got = yield 1
                try: yield got
                except KeyError: yield "caught"
                return "done"
            finally:
                closed.append(True)
        closed = []
        assert inspect.isgeneratorfunction(echo)
        items = echo()
        assert next(items) == 1
        with profd.span("use"):
            assert items.send("sent") == "sent"
        assert items.throw(KeyError()) == "caught"
        try: next(items)
        except StopIteration as end: closed.append(end.value)
        items = echo(); next(items); items.close()
        assert closed == [True, "done", True]
    """)
    first = [("make", None), ("first", "make")]
    rest = [("use", None), ("make", "use"), ("make", None), ("make", None)]
    assert box.query(TREE) == first + rest + first
    assert set(box.column("SELECT args FROM spans WHERE name = 'make'")) == {"{}"}


def test_a_block_that_yields_does_not_take_in_its_consumer(box):
    box.record("""
        import profd
        def batches():
            with profd.span("epoch"):
                for number in range(2):
                    with profd.span("load"):
                        try: batch = number
                        except ValueError: pass
                    try: yield batch
                    finally: pass
        source = batches()
        for _ in range(3):
            with profd.span("next"): next(source, None)
    """)
    assert box.query(TREE) == [("next", None), ("load", "next")] * 2 + [("next", None)]
    assert box.query(ASYNC) == [("epoch", 0)]


def test_tasks_that_interleave_each_get_their_own_time(box):
    box.record("""
        import asyncio, inspect, profd
        shared = profd.span("shared")
        async def task(name, wait, then):
            with profd.span(name), shared:
                with profd.span("compute"):
                    profd.instant(f"{name} began")
                await wait.wait()
            profd.instant(f"{name} ended")
            then.set()
        @profd.span("main")
        async def main():
            go, first_done = asyncio.Event(), asyncio.Event()
            tasks = asyncio.gather(task("a", go, first_done), task("b", first_done, go))
            async with profd.span("pause"):
                await asyncio.sleep(0)
            go.set()
            await tasks
            return 5
        assert inspect.iscoroutinefunction(main) and asyncio.run(main()) == 5
    """)
    assert box.query(TREE) == [("compute", None)] * 2
    moments = box.column(
        "SELECT what FROM (SELECT ts, '+' || name AS what FROM async_spans UNION ALL SELECT"
        " ts + dur, '-' || name FROM async_spans UNION ALL SELECT ts, name FROM instants)"
        " ORDER BY ts"
    )
    assert ", ".join(moments) == (
        "+main, +pause, +a, +shared, a began, +b, +shared, b began, -pause, "
        "-shared, -a, a ended, -shared, -b, b ended, -main"
    )
    first, second = box.column("SELECT ts + dur FROM async_spans WHERE name = 'shared' ORDER BY ts")
    assert first < second
    assert box.losses() == {}


def test_an_async_generator_is_still_one(box):
    box.record("""
        import asyncio, inspect, profd
        @profd.span("stream")
        async def stream():
            for number in range(2):
                await asyncio.sleep(0)
                yield number
        async def main(): return [number async for number in stream()]
        assert inspect.isasyncgenfunction(stream) and asyncio.run(main()) == [0, 1]
    """)
    assert box.query(ASYNC) == [("stream", 0)] * 3


def test_a_span_in_a_wrapper_follows_the_block_that_the_wrapper_serves(box):
    box.record("""
        import asyncio, contextlib, profd
        @contextlib.contextmanager
        def timed(name):
            with profd.span(name): yield
        class Timer:
            def __init__(self, name): self.span = profd.span(name)
            def __enter__(self): self.span.__enter__()
            def __exit__(self, *details): self.span.__exit__(*details)
        async def main():
            with timed("a"), Timer("b"), profd.span("c"): pass
            with timed("d"), Timer("e"), contextlib.ExitStack() as stack:
                stack.enter_context(profd.span("f"))
                await asyncio.sleep(0)
        with contextlib.ExitStack() as stack:
            stack.enter_context(timed("all"))
            asyncio.run(main())
    """)
    assert box.query(TREE) == [("all", None), ("a", "all"), ("b", "a"), ("c", "b")]
    assert box.query(ASYNC) == [("d", 0), ("e", 0), ("f", 0)]


def test_spans_that_are_ended_by_hand_in_any_order_or_thread_stay_balanced(box):
    box.record("""
        import profd, threading
        first, second, moved = (profd.span(name) for name in ("first", "second", "moved"))
        first.__enter__(); second.__enter__()
        first.__exit__(None, None, None); second.__exit__(None, None, None)
        moved.__enter__()
        thread = threading.Thread(target=moved.__exit__, args=(None, None, None))
        thread.start(); thread.join()
        with profd.span("after"): pass
        profd.span("dropped").__enter__()
        with profd.span("last"): pass
        first.__exit__(None, None, None)
    """)
    assert box.query(TREE) == [
        ("first", None),
        ("second", "first"),
        *((name, None) for name in ("second", "moved", "after", "dropped", "last")),
    ]
    assert list(box.args("spans", "name = 'moved'")[0]) == ["overrun_ns"]
    assert box.losses() == {"unmatched_end": 1}


def test_an_async_generator_that_is_left_unfinished_is_closed_once(box):
    done = box.record("""
        import asyncio, gc, profd
        @profd.span
        async def stream(holder):
            try: yield
            finally:
                await asyncio.sleep(0)
                print("closed")
        async def main(holder):
            holder.append(stream(holder))
            await anext(holder[0])
        async def dropping():
            await main([])
            gc.collect()
            await asyncio.sleep(0.05)
        kept = []
        asyncio.run(main(kept))
        asyncio.run(dropping())
    """)
    assert done.stdout == "closed\n" * 2
