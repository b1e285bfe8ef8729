"""Plain loops: sharded optimizers, checkpoints, NaN losses and torch.compile."""

import json

import pytest

pytestmark = pytest.mark.slow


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


def test_a_loss_without_memory_is_not_read(job):
    job.record("import torch; torch._efficientzerotensor(4096)[4000].requires_grad_().backward()")
    assert job.column("SELECT value FROM counters WHERE name = 'backward_loss'") == []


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
