"""Real training runs, with no change to the script."""

import json

import pytest

TRAIN = """
    import sys, training
    if __name__ == "__main__":
        model, optimizer = training.make()
        options = dict(num_workers=2, multiprocessing_context=sys.argv[1]) if sys.argv[1:] else {}
        training.train(model, optimizer, training.batches(6, **options))
        print(training.digest(model))
"""
STEPS = "SELECT step, open FROM steps ORDER BY ts"
ARROWS = (
    "SELECT forward.name, backward.name, count(*) FROM flows"
    " LEFT JOIN spans forward ON forward.id = from_span_id"
    " JOIN spans backward ON backward.id = to_span_id GROUP BY 1, 2"
)


def count(job, name):
    return job.column(f"SELECT count(*) FROM spans WHERE name = '{name}'")[0]


@pytest.mark.parametrize(
    "method", ["fork", pytest.param("forkserver", marks=pytest.mark.slow), "spawn"]
)
def test_a_run_has_its_operators_steps_and_workers(job, method):
    job.record(TRAIN, method, flags=["-o", "trace.json"])
    assert job.query(STEPS) == [(number, number == 6) for number in range(7)]
    for name in ("aten::conv2d", "ConvolutionBackward0", "forward", "Optimizer.step#AdamW.step"):
        steps = job.column(f"SELECT step FROM spans WHERE name = '{name}' ORDER BY ts")
        assert steps == list(range(6))
    assert job.query(
        "SELECT processes.name, count(*) FROM spans JOIN processes USING (process_id)"
        " WHERE spans.name = 'aten::stack' GROUP BY 1"
    ) == [("DataLoader worker 0", 6), ("DataLoader worker 1", 6)]
    assert (
        job.query(
            "SELECT end_reason, CAST(properties ->> 'exit_status' AS INTEGER) FROM processes"
            " WHERE name LIKE 'DataLoader worker %'"
        )
        == [("exit", 0)] * 2
    )
    assert job.losses() == {}
    assert job.query("SELECT * FROM errors") == []
    assert job.trace("trace.json")["profd"]["left_out"]["flows"] == 0


def test_each_backward_node_has_an_arrow_from_the_operator_that_made_it(job):
    job.record(TRAIN, flags=["-o", "trace.json"])
    arrows = job.query(ARROWS)
    assert None not in {forward for forward, _, _ in arrows}
    assert {
        ("aten::convolution", "ConvolutionBackward0", 6),
        ("aten::nll_loss_forward", "NllLossBackward0", 6),
        ("Double", "DoubleBackward", 6),
    } <= set(arrows)
    nodes = "SELECT count(*) FROM spans WHERE name LIKE '%Backward%' AND name NOT LIKE '%::%'"
    assert job.column(nodes) == [sum(number for _, _, number in arrows)]
    shown = job.perfetto(
        "trace.json",
        "SELECT a.name || ' ' || count(*) AS arrows FROM flow JOIN slice a ON a.id = slice_out"
        " JOIN slice b ON b.id = slice_in WHERE b.name = 'ConvolutionBackward0' GROUP BY a.name",
    )
    assert "aten::convolution 6" in shown


def test_results_are_the_same_bit_for_bit(job, only_modules):
    plain = job.script(TRAIN).stdout
    assert len(plain) == 65
    assert job.record(TRAIN).stdout == plain
    assert job.record(TRAIN, session="all", flags=["--torch", "shapes,memory"]).stdout == plain
    assert job.record(TRAIN, session="hooks", env=only_modules).stdout == plain


@pytest.mark.parametrize("setting", ["on", "shapes,memory"])
def test_counts_equal_those_of_torch_profiler_which_runs_beside_it(job, setting):
    done = job.record(
        """
        import collections, json, profd, torch, training
        model, optimizer = training.make()
        loader = training.batches(5)
        with torch.profiler.profile(record_shapes=True, profile_memory=True) as profiler:
            with profd.span("compared"): training.train(model, optimizer, loader)
        profiler.export_chrome_trace("theirs.json")
        events = json.load(open("theirs.json"))["traceEvents"]
        print(json.dumps(collections.Counter(
            e["name"] for e in events if e.get("cat") in ("cpu_op", "user_annotation"))))
        """,
        flags=["--no-gpu", "--torch", setting],
        expected="",
    )
    ours = job.query(
        "SELECT span.name, count(*) FROM spans span, (SELECT ts, dur FROM spans WHERE name ="
        " 'compared') whole WHERE span.ts BETWEEN whole.ts AND whole.ts + whole.dur"
        " AND category IN ('cpu_op', 'user_annotation') GROUP BY 1"
    )
    assert len(ours) > 100
    assert dict(ours) == json.loads(done.stdout)


def test_shapes_and_allocations_come_on_request_and_from_every_thread(job):
    script = """
        import threading, torch
        def work():
            torch.mm(torch.ones(2, 3, dtype=torch.double), torch.ones(3, 5, dtype=torch.double))
            torch.cat([torch.empty(250_000)] * 2)
        thread = threading.Thread(target=work); thread.start(); thread.join()
        torch.ones(3).to_sparse().neg(); torch.ones([1] * 64).relu()
        torch.nested.nested_tensor([torch.ones(2), torch.ones(3)], layout=torch.jagged).sin()
    """
    job.record(script, session="plain")
    assert job.column("SELECT args FROM spans WHERE name = 'aten::mm'", "plain") == ["{}"]
    assert job.column("SELECT count(*) FROM allocations", "plain") == [0]
    job.record(script, flags=["--torch", "shapes,memory"])
    assert job.args("spans", "name = 'aten::mm'") == [
        {"shapes": "[[2,3],[3,5]]", "dtype": "Double"}
    ]
    assert job.args("spans", "name = 'aten::cat'")[0]["shapes"] == "[[[250000],[250000]],[]]"
    assert job.column("SELECT count(*) FROM spans WHERE NOT json_valid(args ->> 'shapes')"
                      " AND args ->> 'shapes' NOTNULL") == [0]  # fmt: skip
    assert job.query(
        "SELECT kind, pool, size, (SELECT name FROM spans WHERE id = span_id) FROM allocations"
        " WHERE size = 2000000 ORDER BY ts"
    ) == [("alloc", "torch cpu", 2_000_000, "aten::cat"), ("free", "torch cpu", 2_000_000, None)]
    assert job.losses() == {}
    assert job.query("SELECT * FROM errors") == []


@pytest.mark.parametrize("is_coarse", [pytest.param(False, marks=pytest.mark.slow), True])
def test_torch_compile_takes_the_whole_graph_through_profds_calls(job, is_coarse, only_modules):
    job.record(
        """
        import profd, sys, torch
        class Model(torch.nn.Sequential):
            @profd.span("decorated")
            def forward(self, inputs):
                with profd.span("block", size=len(inputs)) as span:
                    span.set(more=1); profd.instant("inside")
                    return super().forward(inputs).sum()
        model = Model(torch.nn.Linear(4, 4), torch.nn.GELU())
        optimizer = torch.optim.SGD(model.parameters())
        compiled = torch.compile(model, fullgraph=True, backend=sys.argv[1])
        for _ in range(3):
            inputs = torch.randn(2, 4)
            loss = compiled(inputs)
            torch.testing.assert_close(loss, model(inputs))
            loss.backward(); optimizer.step()
        """,
        "aot_eager" if is_coarse else "inductor",
        expected="No CUDA runtime is found",
        env=only_modules if is_coarse else {},
    )
    assert count(job, "decorated") == count(job, "block") == 3
    assert job.column("SELECT count(*) FROM steps WHERE NOT open") == [3]
    assert count(job, "Linear" if is_coarse else "CompiledFunctionBackward") == 3


@pytest.mark.slow
def test_a_counter_changes_nothing_of_an_exported_program(job):
    job.record("""
        import profd, torch
        class Model(torch.nn.Module):
            def forward(self, inputs):
                with profd.span("block", size=inputs.shape[0], inputs=inputs):
                    profd.counter("size", inputs.shape[0]); profd.counter("sum", inputs.sum())
                return inputs + 1
        shapes = [{0: torch.export.Dim("batch")}]
        program = torch.export.export(Model(), (torch.ones(2, 3),), dynamic_shapes=shapes)
        assert "item" not in str(program.graph)
        program.module()(torch.ones(5, 3))
    """)
    assert job.losses() == {"bad_value": 2}


@pytest.mark.slow
def test_a_span_in_compiled_code_lets_the_graph_break_and_resume(job):
    done = job.record("""
        import profd, torch
        def plain(inputs):
            inputs = inputs.sin()
            torch._dynamo.graph_break()
            return inputs.cos()
        def block(inputs):
            with profd.span("block") as span:
                inputs = inputs.sin()
                torch._dynamo.graph_break()
                span.set(more=1)
                return inputs.cos()
        def kept(inputs):
            span = profd.span("kept")
            with span: span.set(more=1)
            return plain(inputs)
        def uncompiled(inputs):
            torch._dynamo.skip_frame()
            profd.counter("sum", inputs.sum())
            profd.instant("seen", inputs=inputs)
            return plain(inputs)
        for function in (plain, block, kept, profd.span(plain), uncompiled):
            torch._dynamo.reset()
            calls = []
            def backend(graph, _):
                calls.append([node.target for node in graph.graph.nodes if "call" in node.op])
                return graph
            compiled = torch.compile(function, backend=backend)
            for _ in range(2): compiled(torch.ones(2))
            print(calls)
    """)
    assert done.stdout == "[['sin'], ['cos']]\n" * 5
    assert job.column("SELECT count(*) FROM instants") == [2]


@pytest.mark.slow
def test_every_compiled_optimizer_has_its_steps(job):
    job.record(
        """
        import profd, torch
        from torch import optim
        class Own(optim.Optimizer):
            def __init__(self, weights): super().__init__(weights, {})
            @torch.no_grad()
            def step(self, closure): weight.sub_(weight.grad)
        class Child(optim.SGD):
            def step(self, closure): super().step(closure)
        def backward():
            weight.grad = torch.ones(2, 2)
            if kind is optim.SparseAdam: weight.grad = weight.grad.to_sparse()
        kinds = optim.SGD, optim.Adam, optim.Adafactor, optim.LBFGS, optim.Muon, optim.SparseAdam
        for kind in (*kinds, Own, Child):
            weight = torch.ones(2, 2, requires_grad=True)
            optimizer = kind([weight])
            update = torch.compile(lambda: optimizer.step(lambda: 1.0), backend="eager")
            for _ in range(3):
                backward(); profd.instant(kind.__name__); update()
            torch._dynamo.reset()
        """,
        expected="",
    )
    assert job.column("SELECT step FROM instants ORDER BY ts") == list(range(24))


@pytest.mark.slow
def test_a_custom_optimizer_still_compiles_as_one_graph(job):
    job.record(
        """
        import torch
        weight = torch.ones(1, requires_grad=True)
        class Own(torch.optim.Optimizer):
            @torch.no_grad()
            def step(self): weight.sub_(weight.grad)
        optimizer = Own([weight], {})
        for update in (optimizer.step, lambda: optimizer.step()):
            weight.grad = None; weight.sum().backward()
            torch.compile(update, backend="eager", fullgraph=True)()
        assert weight.item() == -1 and torch._dynamo.utils.counters["stats"]["unique_graphs"] == 2
    """,
        expected="Profiler record function",
    )
    assert job.column("SELECT count(*) FROM steps WHERE NOT open") == [2]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("a.step(); b.step()", [(0, 0), (1, 0), (2, 0), (3, 1)]),
        ("c.step()", [(0, 0), (1, 0), (2, 0), (3, 1)]),
        ("a = torch.optim.SGD([weight]); a.step()", [(0, 0), (1, 0), (2, 0), (3, 1)]),
        ("profd.step(50 + n); a.step()", [(50, 0), (51, 0), (52, 1)]),
        ("a.step(); profd.step(n)", [(0, 0), (1, 0), (2, 1)]),
        ("a.step(); profd.step(n + 1)", [(0, 0), (1, 0), (2, 0), (3, 1)]),
    ],
)
@pytest.mark.slow
def test_steps_follow_rounds_of_optimizers_until_the_script_marks_its_own(job, body, expected):
    job.record(f"""
        import profd, torch
        class Child(torch.optim.SGD):
            def step(self): super().step()
        weight = torch.ones(3, requires_grad=True)
        a, b, c = torch.optim.SGD([weight]), torch.optim.Adam([weight]), Child([weight])
        for n in range(3): {body}
    """)
    assert job.query(STEPS) == expected


@pytest.mark.slow
def test_an_optimizer_that_takes_over_or_joins_later_leaves_one_step_a_round(job):
    job.record("""
        import profd, torch
        weight = torch.ones(3, requires_grad=True)
        optimizers = {name: torch.optim.SGD([weight]) for name in "abcde"}
        for names in "a a a b b b bc bc bc de de de d d de d".split():
            profd.instant(names)
            for name in names: optimizers[name].step()
    """)
    steps = job.column("SELECT step FROM instants ORDER BY ts")
    # The first update of `c` cannot be told from a takeover, so one step ends early.
    assert steps == [*range(7), 8, *range(8, 16)]
    assert job.column("SELECT value FROM counters WHERE name = 'latest_optimizer_step'")[0] == 3


def test_a_range_that_ends_out_of_order_or_elsewhere_leaves_the_stack_whole(job):
    job.record("""
        import threading, torch
        from torch.profiler import record_function
        def items():
            with record_function("generator"): yield
        with record_function("consumer"):
            source = items(); next(source)
        next(source, None)
        moved = record_function("moved").__enter__()
        thread = threading.Thread(target=moved.__exit__, args=(None, None, None))
        thread.start(); thread.join()
        torch.eye(2)
    """)
    assert job.query("SELECT name FROM spans WHERE open") == []
    assert job.column("SELECT min(depth) FROM spans WHERE name = 'aten::eye'") == [0]


@pytest.mark.slow
def test_enable_works_late_and_again_and_reaches_spawned_workers(bare_job):
    bare_job.start_daemon()
    done = bare_job.script(
        """
        import profd, torch, training
        if __name__ == "__main__":
            model, optimizer = training.make()
            with profd.record("trace.json", "s"):
                torch.eye(1)
                print(profd.torch.enable(memory=True), profd.torch.enable(shapes=True))
                loader = training.batches(2, num_workers=1, multiprocessing_context="spawn")
                training.train(model, optimizer, loader)
                profd.torch.disable()
                torch.eye(1)
        """,
        env={"PYTHONPATH": str(bare_job.build / "lib/profd/python")},
    )
    assert (done.stdout, done.stderr) == ("operators operators\n", "")
    assert bare_job.query(STEPS) == [(0, 0), (1, 0), (2, 1)]
    assert [count(bare_job, f"aten::{name}") for name in ("eye", "conv2d", "stack")] == [0, 2, 4]
    assert bare_job.query("SELECT * FROM errors") == []
    bare_job.trace("trace.json")


def test_env_serves_a_python_that_has_no_profd_and_gives_its_versions(bare_job):
    bare_job.start_daemon()
    bare_job.profctl("start", "s")
    code = (
        "import platform, torch; torch.eye(1); print(platform.python_version(), torch.__version__)"
    )
    shell = 'eval "$("$0" env)" && exec "$1" -c "$2"'
    done = bare_job.run("sh", "-c", shell, bare_job.programs / "profctl", bare_job.python, code)
    assert count(bare_job, "aten::eye") > 0
    versions = bare_job.query(
        "SELECT properties ->> 'python', properties ->> 'torch' FROM processes"
    )
    assert versions == [tuple(done.stdout.split())]


def test_a_script_that_replaces_its_path_is_recorded_unless_torch_is_off(job):
    job.start_daemon()
    code = "import sys, torch; torch.eye(1); print('profd' in sys.modules)"
    replaced = job.profctl("run", "-s", "s", "env", "PYTHONPATH=.", job.python, "-c", code)
    assert replaced.stdout == "True\n" and count(job, "aten::eye") > 0
    assert job.profctl("run", "--torch", "off", job.python, "-c", code).stdout == "False\n"


def test_pandas_reads_a_session(job):
    job.record(TRAIN, flags=["--sample-rate", "0"])
    done = job.script("""
        import pandas, profd
        query = "SELECT step, dur FROM spans WHERE name = 'forward' ORDER BY ts"
        table = pandas.read_sql(query, profd.connect())
        print(table.step.tolist(), table.dur.dtype)
    """)
    assert (done.stdout, done.stderr) == ("[0, 1, 2, 3, 4, 5] int64\n", "")


@pytest.mark.slow
def test_cuda_allocations_and_backward_threads_on_a_real_gpu(job):
    if job.run(job.python, "-c", "import torch; torch.cuda.init()", status=None).returncode != 0:
        pytest.skip("there is no GPU")
    script = """
        import torch
        torch.ones(250_000, device="cuda", requires_grad=True).exp().sum().backward()
        torch.cuda.synchronize()
    """
    job.record(script, flags=["--torch", "memory"])
    assert ("aten::exp", "ExpBackward0", 1) in job.query(ARROWS)
    assert "aten::exp" in job.column("SELECT span_name FROM kernels")
    assert job.column("SELECT count(*) > 1 FROM allocations WHERE pool = 'torch cuda:0'") == [1]
    assert job.query("SELECT * FROM errors") == []
