"""What `import profd` hooks into, and what a span decorates, looks as it does without profd."""

import re

import pytest

# The job's source is the same in both runs, down to its line numbers.
START = """
        import contextlib, sys
        if sys.argv[1] == "with": from profd import span
        else: span = lambda name: lambda function: function
"""


def compare(box, script, *words):
    """Gives all that the job printed."""
    plain = box.script(START + script, "without", *words, status=None)
    recorded = box.record(START + script, "with", *words, status=plain.returncode, expected="")
    seen = [
        re.sub(r"(?m)0x[0-9a-f]+|^profctl: .*\n", "", done.stdout + done.stderr)
        for done in (plain, recorded)
    ]
    assert seen[1] == seen[0]
    return seen[0]


def test_an_import_warns_fails_and_is_traced_as_ever(box):
    box.write("import warnings; warnings.warn('old', stacklevel=2); __version__ = '1'", "timm.py")
    box.write("raise ImportError('broken')", "peft.py")
    printed = compare(
        box,
        """
        @span("load")
        def load(): pass
        load()
        traced = set()
        sys.settrace(lambda frame, *_: traced.add(frame.f_globals["__name__"]))
        import timm
        sys.settrace(None)
        print([name for name in traced if name.startswith(("profd", "timm"))])
        print(vars(timm.__loader__))
        import peft
        """,
    )
    assert "script.py:11: UserWarning: old" in printed and "ImportError: broken" in printed
    assert box.column("SELECT properties ->> 'packages' FROM processes") == ["timm==1"]


def test_the_hooks_for_exceptions_seem_to_be_pythons_own(box):
    printed = compare(
        box,
        """
        import copy, inspect, pickle, threading, traceback
        hook = threading.excepthook
        print(sys.excepthook is sys.__excepthook__, hook is threading.__excepthook__)
        print(hook, hook.__name__, hook.__doc__, inspect.isbuiltin(hook), copy.deepcopy(hook))
        print(hook.__text_signature__)
        print(pickle.loads(pickle.dumps(hook)), type("Holder", (), {"hook": hook})().hook)
        thread = threading.Thread(target=lambda: 1 / 0)
        thread.start(); thread.join()
        sys.excepthook = lambda *_: traceback.print_stack()
        raise KeyError
        """,
    )
    assert printed.startswith("True True\n")
    assert box.column("SELECT args ->> 'exception' FROM errors ORDER BY ts") == [
        "ZeroDivisionError",
        "KeyError",
    ]


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_worker_has_no_frame_of_profds(box, method):
    script = """
        import inspect, multiprocessing, pickle, traceback, warnings
        class Worker(multiprocessing.Process):
            def run(self):
                print(sorted(vars(self)), flush=True)
                traceback.print_stack(limit=4)
                warnings.warn("careful", stacklevel=2)
                raise ValueError("in a worker")
        if __name__ == "__main__":
            start = Worker._bootstrap
            print(inspect.signature(start), start.__code__.co_varnames, inspect.getsource(start))
            print(pickle.loads(pickle.dumps(start)) is start)
            print(Worker()._bootstrap.__func__ is start, flush=True)
            multiprocessing.set_start_method(sys.argv[2])
            worker = Worker()
            worker.start(); worker.join()
            sys.exit(worker.exitcode)
    """
    assert "UserWarning: careful" in compare(box, script, method)
    assert box.column("SELECT message FROM errors") == ["ValueError: in a worker"]


def test_a_decorated_function_warns_logs_and_fails_as_the_plain_one(box):
    printed = compare(
        box,
        """
        import asyncio, logging, traceback, warnings
        logging.basicConfig(format="%(funcName)s:%(lineno)d")
        def complain():
            warnings.warn("careful", stacklevel=3)
            logging.warning("careful", stacklevel=3)
            raise ValueError
        @span("outer")
        @span("plain")
        def plain(): complain()
        @span("generator")
        def generator(): yield complain()
        @span("coroutine")
        async def coroutine(): complain()
        @span("stream")
        async def stream(): yield complain()
        async def main():
            try: plain()
            except ValueError: traceback.print_exc()
            try: next(generator())
            except ValueError: traceback.print_exc()
            try: await coroutine()
            except ValueError: traceback.print_exc()
            async for _ in stream(): pass
        asyncio.run(main())
        """,
    )
    assert printed.count("UserWarning: careful") == printed.count("main:") == 4
    marked = "SELECT name FROM {} WHERE args ->> 'exception' NOTNULL ORDER BY ts"
    assert box.column(marked.format("spans")) == ["plain", "generator"]
    assert box.column(marked.format("async_spans")) == ["coroutine", "stream"]


def test_a_tracer_sees_nothing_of_what_an_event_runs(box):
    done = box.record("""
        import gc, profd, sys
        def work():
            with profd.span("items", value=[1]): yield
            try:
                with profd.span("fails"): raise ValueError
            except ValueError: gc.collect()
        called = set()
        sys.settrace(lambda frame, *_: called.add(frame.f_code.co_name))
        list(work())
        sys.settrace(None)
        print(called)
    """)
    assert done.stdout == "{'work'}\n"
    assert box.args("spans", "name = 'fails'") == [{"exception": "ValueError", "message": ""}]


def test_an_object_that_is_an_argument_of_its_own_span_is_collected(box):
    box.record("""
        import gc, profd, weakref
        class Model: pass
        for make in (lambda model: profd.span("own", model=model), profd.span):
            model = Model()
            model.span = make(model)
            with model.span: pass
            alive = weakref.ref(model)
            del model
            gc.collect()
            assert alive() is None
    """)
    assert box.column("SELECT count(*) FROM spans WHERE category = 'python'") == [2]
