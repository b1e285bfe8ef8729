"""Train a small model, and print figures as JSON.

MODEL STEPS ROUNDS  in turns with each tool and with none; gives the times
memory FEW MANY     gives the peak memory after each number of steps
shapes MODEL STEPS  only trains, with shapes recorded
"""

import contextlib
import ctypes
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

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


@contextlib.contextmanager
def with_profd(shapes: bool) -> Iterator[None]:
    profd.torch.enable(shapes=shapes)
    yield
    profd.torch.disable()
    profd.flush(60)


@contextlib.contextmanager
def with_empty_callback() -> Iterator[None]:
    library = ctypes.CDLL(str(Path(profd.__file__).parents[4] / "bench/empty_callback.so"))
    library.switch_callback(1)
    yield
    library.switch_callback(0)


def compare(step: Callable[[], None], steps: int, rounds: int) -> list[dict[str, float]]:
    """Neither tool's work after its turn is timed. The first step of a turn warms the caches."""
    tools: dict[str, Callable[[], contextlib.AbstractContextManager[object]]] = {
        "plain": contextlib.nullcontext,
        "floor": with_empty_callback,
        "profd": lambda: with_profd(shapes=False),
        "shapes": lambda: with_profd(shapes=True),
        "torch.profiler": torch.profiler.profile,
    }
    samples = []
    for _ in range(rounds):
        sample = {}
        for name in random.sample(list(tools), len(tools)):
            with tools[name]():
                step()
                start = time.perf_counter()
                for _ in range(steps):
                    step()
                sample[name] = (time.perf_counter() - start) / steps
        samples.append(sample)
    return samples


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
        case [model, steps, rounds]:
            print(json.dumps(compare(make_step(model), int(steps), int(rounds))))


if __name__ == "__main__":
    main()
