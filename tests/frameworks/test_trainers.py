"""Real jobs under Trainer, Lightning and Accelerate."""

import json
import shutil
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow

TRAINERS = Path(__file__).parent.parent.parent / "build/tools/trainers"
STEPS = "SELECT step FROM steps WHERE NOT open ORDER BY ts"
PHASES = "SELECT DISTINCT name, step NOTNULL FROM spans WHERE category = 'phase' ORDER BY 1, 2"


@pytest.fixture
def job(box):
    box.python = TRAINERS / "bin/python"
    box.env |= {"OMP_NUM_THREADS": "1", "HF_HUB_OFFLINE": "1"}
    shutil.copy(Path(__file__).parent / "trainers.py", box.folder)
    return box


def record(job, imports, first, resumed):
    """Gives what each run logged. The import of a framework is what first imports PyTorch."""
    script = f"import {imports}, json, trainers; print(json.dumps([{first}, {resumed}]))"
    done = job.record(script, expected="")
    assert job.column("SELECT count(*) FROM steps WHERE open") == [0]
    return [[tuple(entry) for entry in run] for run in json.loads(done.stdout.splitlines()[-1])]


def samples(job, name):
    return job.query(f"SELECT step, value FROM counters WHERE name = '{name}' ORDER BY ts")


def doctor(job):
    return json.loads(job.profctl("doctor", "s", "--format", "json").stdout)


def test_trainer_has_its_global_steps_phases_and_logs(job):
    runs = "trainers.with_trainer(9)", "trainers.with_trainer(12, 'out/checkpoint-8')"
    first, resumed = record(job, "transformers.trainer", *runs)
    assert job.column(STEPS) == [*range(1, 10), *range(9, 13)]
    assert samples(job, "loss") == first + resumed[8:]
    assert len(samples(job, "learning_rate")) == 13 and samples(job, "eval_loss")
    assert job.query(PHASES) == [
        ("checkpoint", 0),
        ("evaluation", 0),
        ("logging", 0),
        ("logging", 1),
    ]
    fetches = "SELECT DISTINCT step FROM spans WHERE name LIKE 'enumerate(DataLoader)%' AND step"
    assert sorted(job.column(fetches)) == list(range(1, 13))


def test_a_nan_that_trainer_leaves_out_of_its_log_is_found(job):
    job.record("import trainers; trainers.with_trainer(6, poisoned=3)", expected="")
    assert None not in dict(samples(job, "loss")).values()
    step = next(step for step, value in samples(job, "grad_norm") if value is None)
    finding = doctor(job)[0]
    assert (finding["kind"], finding["evidence"]["step"]) == ("nan_loss", step)
    assert finding["where"]["function"] == "with_trainer"


@pytest.mark.parametrize("package", ["lightning.pytorch", "pytorch_lightning"])
def test_lightning_has_its_global_steps_phases_and_logs(job, package):
    logger = f"{package}.loggers.CSVLogger('.')"
    first, resumed = record(
        job,
        package,
        f"trainers.with_lightning({package}, 9)",
        f"trainers.with_lightning({package}, 12, 'out/step=8.ckpt', {logger})",
    )
    assert job.column(STEPS) == [*range(9), *range(8, 12)]
    losses = samples(job, "train_loss")
    assert [value for _, value in losses] == [value for _, value in first + resumed]
    assert dict(first + resumed).items() <= dict(losses).items()
    assert {value for _, value in samples(job, "learning_rate")} == {0.125}
    evaluations = job.column("SELECT count(*) FROM spans WHERE name = 'evaluation'")[0]
    assert len(samples(job, "val_loss")) == evaluations - 1 == 3  # one is the sanity check
    assert {("checkpoint", 0), ("evaluation", 0), ("logging", 1)} <= set(job.query(PHASES))
    assert not {("checkpoint", 1), ("evaluation", 1)} & set(job.query(PHASES))


@pytest.mark.parametrize("prepares_data", [True, False])
def test_accelerate_counts_on_from_its_restored_updates(job, prepares_data):
    runs = (f"trainers.with_accelerate({run}, {prepares_data})" for run in ("6, None", "9, 6"))
    first, resumed = record(job, "accelerate", *runs)
    assert job.column(STEPS) == list(range(1, 10))
    assert samples(job, "loss") == first + resumed
    evaluation = [("evaluation", 0)] if prepares_data else []
    assert job.query(PHASES) == [("checkpoint", 0), *evaluation, ("logging", 1)]


def test_the_scripts_own_steps_win(job):
    script = """
        import profd, trainers, transformers
        def mark(self, arguments, state, *_, **__): profd.step(100 + state.global_step)
        transformers.DefaultFlowCallback.on_step_begin = mark
        trainers.with_trainer(3)
    """
    job.record(script, expected="")
    assert job.column("SELECT step FROM steps ORDER BY ts") == [100, 101, 102]


def test_a_compiled_step_that_calls_accelerate_has_the_same_graphs(job):
    script = """
        import accelerate, torch
        accelerator, model, graphs = accelerate.Accelerator(cpu=True), torch.nn.Linear(4, 4), []
        model, optimizer = accelerator.prepare(model, torch.optim.SGD(model.parameters()))
        @torch.compile(backend=lambda graph, _: graphs.append(len(graph.graph.nodes)) or graph)
        def train(inputs):
            loss = model(inputs).sum()
            accelerator.backward(loss); optimizer.step()
            accelerator.log({"rate": 1.0}); torch.save(loss, "loss.pt")
            return loss + 1
        for _ in range(4): train(torch.ones(2, 4))
        print(graphs)
    """
    assert job.record(script, expected="").stdout == job.script(script).stdout
    assert job.column(STEPS) == [1, 2, 3, 4]
