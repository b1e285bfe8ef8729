"""Exceptions on spans, and uncaught ones as errors."""

import pytest

MARKED = (
    "SELECT name, args ->> 'exception', args ->> 'message' FROM spans"
    " WHERE args ->> 'exception' NOTNULL ORDER BY ts"
)


def test_an_exception_is_recorded_once_where_it_was_raised(box):
    box.record("""
        import json, profd
        @profd.span("parse")
        def parse(): json.loads("")
        for name in "abc":
            try:
                with profd.span("outer"):
                    with profd.span("middle"), profd.span(name):
                        raise ValueError("bad")
            except ValueError: pass
        for name in "de":
            try:
                with profd.span(name): raise KeyError
            except KeyError: pass
        try:
            with profd.span("wrap"):
                try:
                    with profd.span("load"): parse()
                except ValueError as error: raise OSError("other") from error
        except OSError: pass
    """)
    assert box.query(MARKED) == [
        *((name, "ValueError", "bad") for name in "abc"),
        *((name, "KeyError", "") for name in "de"),
        ("wrap", "OSError", "other"),
        ("parse", "json.decoder.JSONDecodeError", "Expecting value: line 1 column 1 (char 0)"),
    ]
    assert box.query("SELECT * FROM errors") == []


def test_an_exception_that_crosses_tasks_is_recorded_once(box):
    box.record("""
        import asyncio, profd
        @profd.span("task")
        async def fail(): raise ValueError("late")
        async def main():
            task = asyncio.create_task(fail())
            await asyncio.wait([task])
            with profd.span("wait"): await task
        try: asyncio.run(main())
        except ValueError: pass
    """)
    assert box.args("async_spans") == [{"exception": "ValueError", "message": "late"}, {}]


def test_an_exception_is_neither_changed_nor_kept(box):
    box.record("""
        import gc, profd, weakref
        gc.disable()
        class Odd(Exception):
            def __str__(self): raise RuntimeError
        try:
            with profd.span("x"): raise Odd
        except Odd as error:
            assert vars(error) == {} and error.__context__ is None
            alive = weakref.ref(error)
        assert alive() is None
    """)
    assert box.query(MARKED) == [("x", "Odd", "<unprintable Odd>")]


@pytest.mark.parametrize("hook", ["", "sys.excepthook = lambda *_: sys.__excepthook__(*_)"])
def test_an_uncaught_exception_is_an_error_and_prints_as_ever(box, hook):
    script = f"""
        import profd, sys
        {hook}
        with profd.span("train"): raise RuntimeError("out of luck")
    """
    done = box.record(script, status=1, expected="")
    assert box.query("SELECT kind, message FROM errors") == [("error", "RuntimeError: out of luck")]
    assert 'script.py", line 4' in box.args("errors")[0]["traceback"]
    assert box.query(MARKED) == [("train", "RuntimeError", "out of luck")]
    assert done.stderr.count("File ") == 1


def test_one_in_a_thread_is_an_error_too(box):
    script = "import profd, threading; threading.Thread(target=lambda: 1 / 0).start()"
    assert "ZeroDivisionError" in box.record(script, expected="").stderr
    assert box.column("SELECT message FROM errors") == ["ZeroDivisionError: division by zero"]


@pytest.mark.parametrize("ending", ["SystemExit(3)", "KeyboardInterrupt"])
def test_an_exit_or_an_interrupt_is_no_error(box, ending):
    box.record(f"import profd\nwith profd.span('x'): raise {ending}", status=None, expected="")
    assert box.query("SELECT count(*), (SELECT open FROM spans WHERE name = 'x') FROM errors") == [
        (0, 0)
    ]


@pytest.mark.parametrize("kind", ["TimeoutError", "SystemExit", "KeyboardInterrupt"])
def test_what_a_signals_handler_raises_within_a_call_reaches_the_job(box, kind):
    done = box.record(f"""
        import profd, signal
        def handler(*_): raise {kind}
        signal.signal(signal.SIGUSR1, handler)
        class Slow(Exception):
            def __str__(self): signal.raise_signal(signal.SIGUSR1)
            __float__ = __str__
        def argument(): profd.instant("x", slow=Slow(), other=[])
        def name(): profd.instant(Slow())
        def sample(): profd.counter("x", Slow())
        def leaving():
            try:
                with profd.span("x"): raise Slow
            except Slow: pass
        for call in (argument, name, sample, leaving):
            try:
                call()
                for _ in range(100): pass
            except {kind}: print(call.__name__)
    """)
    assert done.stdout.split() == ["argument", "name", "sample", "leaving"]
    assert list(box.losses()) == ["arguments"]
