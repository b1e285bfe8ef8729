"""A job that knows nothing of profd, looks at itself with many tools, and prints what they see."""

import collections
import copy
import cProfile
import inspect
import io
import multiprocessing
import pdb
import pickle
import pstats
import re
import sys
import traceback
import warnings

import torch
from torch.profiler import ExecutionTraceObserver, _ExperimentalConfig
from torch.utils.checkpoint import checkpoint


class Descent(torch.optim.Optimizer):
    """Unlike PyTorch's own, its step compiles as one graph."""

    def __init__(self, parameters):
        super().__init__(parameters, {})

    @torch.no_grad()
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.sub_(parameter.grad, alpha=0.01)


class Breaking(torch.nn.Linear):
    def forward(self, inputs):
        inputs = inputs.sin()
        torch._dynamo.graph_break()
        return super().forward(inputs)


class Calling(torch.nn.Linear):
    def __call__(self, inputs):
        return super().__call__(inputs) * 2


class Hooked(torch.nn.Linear):
    def __init__(self, *sizes):
        super().__init__(*sizes)
        self.register_forward_hook(lambda module, inputs, output: output.cos())


class Checkpointed(Hooked):
    def __call__(self, inputs):
        return checkpoint(super().__call__, inputs, use_reentrant=False)


class Failing(torch.nn.Module):
    def forward(self, inputs):
        warnings.warn("from a forward pass", stacklevel=2)
        raise ValueError("from a forward pass")


class Stacks(torch.utils.data.Dataset):
    def __len__(self):
        return 1

    def __getitem__(self, index):
        torch.eye(2)
        return "".join(traceback.format_stack())


def train(model, optimizer):
    optimizer.zero_grad()
    model(torch.ones(2, 4)).sum().backward()
    optimizer.step()


def make(kind=torch.optim.Adam, last=torch.nn.Linear):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.ReLU(), last(4, 1))
    return model, kind(model.parameters())


def show(title, facts):
    print(f"== {title}")
    for fact in facts:
        print(re.sub("0x[0-9a-f]+", "ADDRESS", str(fact)))


def first_optimizer():
    """Its warning and its error both name a frame."""
    for function in (torch.optim.Optimizer.__init__, torch.optim.Optimizer._patch_step_function):
        show("function", [inspect.signature(function), function.__code__, repr(function)])
    try:
        torch.optim.SGD(set())
    except ValueError:
        traceback.print_exc()


def first_optimizer_in_compiled_code():
    def begin(weight):
        return Descent([weight]), weight.sin()

    torch.compile(begin, backend="eager")(torch.ones(1))
    show("made", [torch._dynamo.utils.counters])


def torch_profiler():
    model, optimizer = make()
    train(model, optimizer)
    flags = "record_shapes profile_memory with_stack with_flops with_modules acc_events".split()
    experiments = "verbose profile_all_threads capture_overload_names record_python_gc_info".split()
    choices = {flag: {flag: True} for flag in flags} | {
        flag: {"with_stack": True, "experimental_config": _ExperimentalConfig(**{flag: True})}
        for flag in experiments
    }
    choices["schedule"] = {
        "schedule": torch.profiler.schedule(wait=0, warmup=1, active=1),
        "on_trace_ready": lambda profiler: profiler.export_chrome_trace("theirs.json"),
        "custom_trace_id_callback": lambda: "id",
        "activities": [torch.profiler.ProfilerActivity.CPU],
        "post_processing_timeout_s": 600,
    }
    choices["observer"] = {"execution_trace_observer": ExecutionTraceObserver()}
    choices["observer"]["execution_trace_observer"].register_callback("execution.json")
    choices["all"] = dict.fromkeys(flags, True)
    for name, options in choices.items():
        with torch.profiler.profile(**options) as profiler:
            for _ in range(2):
                train(model, optimizer)
                profiler.step()
        # Collections come when they will.
        names = (event.name for event in profiler.events() if event.name != "Python GC")
        show(name, sorted(collections.Counter(names).items()))
    show("memory", [len(profiler._memory_profile().timeline)])


def c_profile():
    model, optimizer = make()
    train(model, optimizer)
    with cProfile.Profile() as profiler:
        train(model, optimizer)
    calls = pstats.Stats(profiler).stats
    show("cProfile", sorted((function, counts[1]) for function, counts in calls.items()))


def debugger():
    model, optimizer = make(Descent)
    train(model, optimizer)
    output = io.StringIO()
    commands = io.StringIO("step\n" * 5000 + "continue\n")
    pdb.Pdb(stdin=commands, stdout=output, nosigint=True, readrc=False).runcall(
        train, model, optimizer
    )
    show("pdb", re.findall(r"> (\S+)\(\d+\)(\w+)\(\)\n-> def", output.getvalue()))


def copies():
    model, optimizer = make()
    for _ in range(2):
        train(model, optimizer)
    for twin in (copy.deepcopy((model, optimizer)), pickle.loads(pickle.dumps((model, optimizer)))):
        for _ in range(2):
            train(*twin)
        show("copy", [sorted(vars(twin[0])), sorted(vars(twin[1])), twin[1].state_dict()])


def compiler():
    counters = torch._dynamo.utils.counters

    def backend(graph, inputs):
        show("graph", [[node.target for node in graph.graph.nodes if node.op == "call_function"]])
        return graph

    def compile_and_run(name, function, *arguments, **options):
        torch._dynamo.reset()
        counters.clear()
        compiled = torch.compile(function, backend=backend, **options)
        for _ in range(3):
            compiled(*arguments)
        breaks = sum(counters["graph_break"].values())
        show(name, [dict(counters["frames"]), dict(counters["stats"]), breaks])

    with warnings.catch_warnings():
        warnings.simplefilter("error", UserWarning)
        compile_and_run("model", make()[0], torch.ones(2, 4), fullgraph=True)
    for last in (Breaking, Calling, Hooked, Checkpointed):
        compile_and_run(last.__name__, make(last=last)[0], torch.ones(2, 4))
        compile_and_run(f"{last.__name__} alone", last(4, 1), torch.ones(2, 4))
    model = Breaking(4, 1)
    model.compile(backend=backend)
    model(torch.ones(2, 4))
    for kind in (torch.optim.SGD, torch.optim.Adafactor, Descent):
        model, optimizer = make(kind)
        compile_and_run(f"loop of {kind.__name__}", train, model, optimizer)
    compile_and_run("step", optimizer.step, fullgraph=True)
    program = torch.export.export(make(last=Hooked)[0], (torch.ones(2, 4),), strict=True)
    show("export", [program.graph, torch.fx.symbolic_trace(model).code])
    compile_and_run("graph", torch.nn.Sequential(torch.fx.symbolic_trace(model)), torch.ones(2, 4))


def workers():
    for method in ("fork", "spawn"):
        context = multiprocessing.get_context(method)
        loader = torch.utils.data.DataLoader(
            Stacks(), batch_size=None, num_workers=1, multiprocessing_context=context
        )
        show(method, loader)


def process_group():
    torch.distributed.init_process_group(
        "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
    )
    update = torch.distributed.distributed_c10d._update_default_pg
    show("group", [inspect.isfunction(update), update.__code__.co_varnames, update])
    update(pg=torch.distributed.group.WORLD)
    torch.distributed.all_reduce(torch.ones(1))
    torch.distributed.destroy_process_group()


def failure():
    torch.nn.Sequential(Failing())(torch.ones(1))


if __name__ == "__main__":
    torch.manual_seed(0)
    show("hooks", [sys.excepthook is sys.__excepthook__])
    for name in sys.argv[1:]:
        globals()[name]()
