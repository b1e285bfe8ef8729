"""Train a small model, and print figures as JSON.

MODEL TOOL,...=SECONDS ...  in turns with each group of tools; gives the times and counts of steps
memory FEW MANY             gives the peak memory after each number of steps
shapes MODEL STEPS          only trains, with shapes recorded
"""

import importlib
import json
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import profd
import torch
from torch import nn


class Residual(nn.Module):
    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        stride = after // before
        self.main = nn.Sequential(
            *(nn.Conv2d(before, after, 3, stride, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()),
            *(nn.Conv2d(after, after, 3, 1, 1, bias=False), nn.BatchNorm2d(after)),
        )
        self.skip = nn.Conv2d(before, after, 1, stride) if stride > 1 else nn.Identity()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return torch.relu(self.main(images) + self.skip(images))


def make_step(model_name: str) -> Callable[[], None]:
    model: nn.Module
    if model_name == "mlp":
        model = nn.Sequential(
            nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
        )
        inputs = torch.randn(32, 784)
    elif model_name == "resnet":
        stem = nn.Conv2d(3, 16, 3, 1, 1, bias=False), nn.BatchNorm2d(16), nn.ReLU()
        blocks = Residual(16, 16), Residual(16, 32), Residual(32, 64)
        model = nn.Sequential(*stem, *blocks, nn.AvgPool2d(8), nn.Flatten(), nn.Linear(64, 10))
        inputs = torch.randn(32, 3, 32, 32)
    else:
        layers = [nn.TransformerEncoderLayer(128, 4, 512, batch_first=True) for _ in range(2)]
        model = nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 128, 10))
        inputs = torch.randn(8, 64, 128)
    labels = torch.randint(10, (len(inputs),))
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-6)

    def step() -> None:
        optimizer.zero_grad()
        torch.autograd.backward(nn.functional.cross_entropy(model(inputs), labels))
        optimizer.step()

    return step


def train_gpt2(turns: Iterator[None]) -> None:
    """With Trainer's defaults, but for its progress bar and checkpoints."""
    transformers: Any = importlib.import_module("transformers")
    sizes = {"vocab_size": 256, "n_positions": 32, "n_embd": 32, "n_layer": 2, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    texts = [{"input_ids": text, "labels": text} for text in torch.randint(256, (4096, 32))]

    class Turns(transformers.TrainerCallback):  # type: ignore[misc]
        def on_step_end(self, _arguments: Any, _state: Any, control: Any, **_: Any) -> None:
            control.should_training_stop = next(turns, "over") == "over"

    with tempfile.TemporaryDirectory() as folder:
        quiet = {"save_strategy": "no", "disable_tqdm": True, "report_to": []}
        arguments = transformers.TrainingArguments(
            folder, max_steps=10**7, per_device_train_batch_size=4, use_cpu=True, **quiet
        )
        model = transformers.GPT2LMHeadModel(config)
        trainer = transformers.Trainer(model, arguments, train_dataset=texts, callbacks=[Turns])
        trainer.remove_callback(transformers.PrinterCallback)
        # The turns ask for each step before it is made.
        next(turns)
        trainer.train()


def compare(model: str, groups: list[str]) -> dict[str, Any]:
    from turns import Comparison

    parts = (group.split("=") for group in groups)
    comparison = Comparison([(tools.split(","), float(seconds)) for tools, seconds in parts])
    if model == "gpt2":
        train_gpt2(iter(comparison))
    else:
        step = make_step(model)
        for _ in comparison:
            step()
    return {"rounds": comparison.rounds, "steps": comparison.steps}


def peak_mib_after(step: Callable[[], None], steps: int) -> float:
    for _ in range(steps):
        step()
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024


def main() -> None:
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case ["memory", few, many]:
            profd.torch.enable()
            step = make_step("mlp")
            counts = int(few), int(many) - int(few)
            print(json.dumps([peak_mib_after(step, count) for count in counts]))
        case ["shapes", model, steps]:
            profd.torch.enable(shapes=True)
            print(json.dumps(peak_mib_after(make_step(model), int(steps))))
        case [model, *groups]:
            print(json.dumps(compare(model, groups)))


if __name__ == "__main__":
    main()
