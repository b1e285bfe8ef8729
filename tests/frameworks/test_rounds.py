"""Plain loops: sharded optimizers, checkpoints, NaN losses and torch.compile."""

import json

import pytest

pytestmark = pytest.mark.slow

COUNTERS = "counters WHERE category = 'torch'"


def doctor(job):
    return json.loads(job.profctl("doctor", "s", "--format", "json").stdout)


def test_each_round_of_updates_is_one_step(job):
    job.record("""
        import profd, torch
        from torch.distributed.optim import ZeroRedundancyOptimizer
        from torch.optim import LBFGS, SGD
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
        def backward(): sum(weight.sum() for weight in weights).backward()
        def shards(n):
            backward()
            for _ in range(4 - n % 2): whole.step()
        def zero(n): backward(); redundant.step()
        def each(n):
            backward()
            for optimizer in parts: optimizer.step()
        def fresh(n):
            backward()
            for weight in weights: SGD([weight]).step()
        def within(n):
            hooks = [w.register_post_accumulate_grad_hook(lambda _: whole.step()) for w in weights]
            backward()
            for hook in hooks: hook.remove()
        def accumulated(n): backward(); backward(); whole.step()
        def searching(n): lbfgs.step(lambda: backward() or 1.0)
        for loop in (shards, zero, each, fresh, within, accumulated, searching):
            weights = [torch.ones(2, requires_grad=True) for _ in range(4)]
            whole, parts, lbfgs = SGD(weights), [SGD([w]) for w in weights], LBFGS(weights)
            redundant = ZeroRedundancyOptimizer(weights, SGD)
            for n in range(5):
                profd.instant(loop.__name__); loop(n)
        torch.distributed.destroy_process_group()
    """)
    assert job.column("SELECT step FROM instants ORDER BY ts") == list(range(35))
    updates = "SELECT count(*) FROM spans WHERE name LIKE 'Optimizer.step%' AND step < 5"
    assert job.column(f"{updates} GROUP BY step") == [4, 3, 4, 3, 4]


def test_steps_go_on_when_gradients_come_without_a_backward_pass(job):
    job.record("""
        import torch
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        for _ in range(3): weight.sum().backward(); optimizer.step()
        for _ in range(30): optimizer.step()
    """)
    assert job.column("SELECT step FROM steps ORDER BY ts") == [*range(4), *range(12, 34)]


def test_compiled_shards_are_one_step_and_traced_passes_part_steps(job):
    script = """
        import profd, torch
        from torch.fx.experimental.proxy_tensor import make_fx
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        update = torch.compile(lambda: optimizer.step(), backend="eager")
        graph = make_fx(lambda w: torch.autograd.grad(w.sin().sum(), w)[0])(weight)
        gradient = torch.compile(torch.func.grad(lambda w: w.sin().sum()), backend="aot_eager")
        def traced(): weight.grad = graph(weight).detach(); optimizer.step()
        def shards(): weight.sum().backward(); update(); update(); update()
        def compiled(): weight.grad = gradient(weight.detach()); update()
        for loop in (traced, shards, compiled, shards):
            for _ in range(3):
                profd.instant(loop.__name__); loop()
    """
    job.record(script, expected="")
    assert job.column("SELECT step FROM instants ORDER BY ts") == list(range(12))


def test_a_routine_has_the_steps_and_losses_that_python_alone_would_give(job):
    done = job.record("""
        import math, os, profd, random, torch, torch._dynamo
        from profd._native import routine
        from torch.optim import SGD
        from torch.utils.checkpoint import checkpoint
        class Child(SGD):
            def step(self): super().step()
        weight = torch.ones(2, requires_grad=True)
        is_python_alone, routine_steps = os.fork() == 0, 0
        optimizers = [kind([weight], lr=0) for kind in (SGD, SGD, Child)]
        def forget():
            if is_python_alone: routine.optimizer, routine.inspector = None, 0
        def backward():
            forget(); (weight + scale)[1].backward()
        def step(index=0):
            forget(); optimizers[index].step()
        def swap(): optimizers.append(optimizers.pop(0))
        def renew(): optimizers[0] = None; optimizers[0] = SGD([weight], lr=0)
        def fail():
            try: forget(); optimizers[0].step(lambda: 1 / 0)
            except Exception: pass
        def several(): forget(); torch.autograd.backward([weight[0] + math.nan, weight[1]])
        def gradient(): forget(); torch.autograd.grad(weight[0] + math.nan, weight)
        def nested(): forget(); checkpoint(torch.sum, weight * 7, use_reentrant=True).backward()
        def pause(): profd.torch.disable(); step(); profd.torch.enable()
        others = [backward, step, lambda: step(1), swap, renew, fail]
        others += several, gradient, nested, pause
        random.seed(1)
        for number in range(1500):
            scale = random.choices([number, math.nan, math.inf], [30, 1, 1])[0]
            profd.instant("round")
            for other in random.choices(others, k=random.choice([0] * 12 + [1, 2, 3])): other()
            backward(); step()
            routine_steps += bool(routine.optimizer and routine.inspector)
        if not is_python_alone:
            assert os.wait()[1] == 0
            print(routine_steps)
    """)
    assert int(done.stdout) > 1000
    steps = "SELECT step FROM instants WHERE pid = {} ORDER BY ts"
    values = f"SELECT name, step, value, args FROM {COUNTERS} AND pid = {{}} ORDER BY ts"
    first, second = job.column("SELECT DISTINCT pid FROM instants")
    assert job.column(steps.format(first)) == job.column(steps.format(second))
    assert job.query(values.format(first)) == job.query(values.format(second))
    assert len(job.query(values.format(first))) > 100


def test_a_plain_loop_soon_runs_none_of_profds_python(job):
    done = job.record("""
        import torch
        from profd.torch import _backward, _steps
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        for n in range(20):
            weight.sum().backward(); optimizer.step()
            if n == 3: _backward._is_traced = _steps._is_further_shard = lambda *_: print("slow")
        optimizer.step()
    """)
    assert done.stdout == "slow\n"


@pytest.mark.parametrize("change", ["", ".double()", ".half()"])
def test_a_nan_in_a_long_routine_has_its_step_and_the_loss_before(job, change):
    job.record(f"""
        import torch
        weight = torch.ones(3, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0)
        for n in range(40):
            losses = weight * 0 + torch.tensor([5, 5, float("nan") if n == 30 else n])
            loss = losses[2]{change}
            loss.backward(); optimizer.step()
    """)
    losses = f"SELECT step, value, args ->> 'previous' FROM {COUNTERS} ORDER BY ts"
    first, turn, back = job.query(losses)
    assert (first, turn, back[:2]) == ((0, 0, None), (30, None, 29), (31, 31))


def test_a_loss_without_memory_is_not_read(job):
    job.record("""
        import torch
        def zero(): torch._efficientzerotensor(4096)[4000].requires_grad_().backward()
        def freed():
            loss = torch.full([4096], float("nan"), requires_grad=True).clone()[4000]
            loss.untyped_storage().resize_(0)
            loss.backward(torch.ones(()))
        def whole(): torch.ones((), requires_grad=True).backward()
        for each in (zero, freed, whole, whole, zero, freed): each()
    """)
    assert job.column("SELECT value FROM counters WHERE name = 'backward_loss'") == [1]


def test_saving_is_a_checkpoint_and_a_nan_loss_has_its_line(job):
    script = """
        import pickle, torch, torch.distributed.checkpoint as checkpoint
        weight = torch.ones(2, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=0)
        def train(scale):
            (weight.sum() * scale).bfloat16().backward()
            optimizer.step()
        for scale in (3, 2, 1, float("nan"), float("nan")): train(scale)
        pickle.dumps(weight)
        torch.save(weight, "a.pt")
        checkpoint.save({"weight": weight}, checkpoint_id="b")
        torch.compile(lambda x: torch.save(x.sin(), "c.pt"), backend="eager")(torch.ones(2))
    """
    job.record(script, expected="")
    assert job.column("SELECT count(*) FROM spans WHERE name = 'checkpoint'") == [3]
    assert job.column("SELECT count(*) FROM spans WHERE name = 'aten::item' AND step < 4") == [0]
    finding = doctor(job)[0]
    assert "became NaN in step 3, in train (" in finding["summary"]
    assert finding["summary"].endswith("its last good value was 2")


@pytest.mark.parametrize(
    ("call", "change"),
    [
        ("torch.compile(loss, backend='aot_eager', dynamic=False)(torch.ones(n + 2), 1)", "shape"),
        ("torch.compile(loss, backend='aot_eager', dynamic=False)(torch.ones(2), n)", "number"),
        ("torch.compile(loss, backend='aot_eager')(torch.ones(n + 2), n)", None),
    ],
)
def test_recompilation_is_found_with_its_function_and_reason(job, call, change):
    script = f"""
        import torch
        weight = torch.ones(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight])
        def loss(inputs, scale): return (inputs * weight).sum() * scale
        for n in range(12):
            {call}.backward(); optimizer.step()
    """
    job.record(script, expected="")
    compilations = job.args("spans", "name = 'compilation'")
    assert {each["function"] for each in compilations} == {"loss"}
    found = [each for each in doctor(job) if each["kind"] == "recompilation"]
    facts = [(f["where"]["function"], f["evidence"]["change"]) for f in found]
    assert facts == ([("loss", change)] if change else [])
    if change:
        assert [each["count"] for each in compilations if "limit" in each] == [9]
        assert [each["count"] for each in compilations if "backward" in each] == [*range(1, 9)]
