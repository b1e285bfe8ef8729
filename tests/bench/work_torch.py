"""Train a small model in turns with profd, torch.profiler and neither, and print the times as JSON."""

import contextlib
import json
import random
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import profd
import torch
from torch import nn


def make_step(model_name: str) -> Callable[[], None]:
    model: nn.Module
    if model_name == "mlp":
        model = nn.Sequential(
            nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU(), nn.Linear(128, 10)
        )
        inputs = torch.randn(32, 784)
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


def compare(step: Callable[[], None], steps: int, rounds: int) -> list[dict[str, float]]:
    """Neither tool's work after its turn is timed. The first step of a turn warms the caches."""
    tools: dict[str, Callable[[], contextlib.AbstractContextManager[object]]] = {
        "plain": contextlib.nullcontext,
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
    what, steps, more = sys.argv[1], int(sys.argv[2]), int(sys.argv[3])
    if what == "memory":
        profd.torch.enable()
        step = make_step("mlp")
        print(json.dumps([peak_mib_after(step, steps), peak_mib_after(step, more - steps)]))
    else:
        print(json.dumps(compare(make_step(what), steps, more)))


if __name__ == "__main__":
    main()
