"""PyTorch jobs for the sampler.

turns ROUNDS  trains the MLP in turns with the sampler's thread and without; gives the ratios
train         prints its pid, and trains a language model until its input ends
"""

import ctypes
import json
import os
import random
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

import profd
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from work_stacks import chain_to
from work_torch import make_step

TURN = 0.1
TRAINER_FRAMES = 15


def step_time(step: Callable[[], None], seconds: float) -> float:
    start, steps = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - start) < seconds:
        step()
        steps += 1
    return elapsed / steps


def take_turns(rounds: int) -> list[float]:
    profd.flush(60)
    library = ctypes.CDLL(str(Path(profd.__file__).parents[3] / "libprofd.so.1"))
    step = make_step("mlp")
    ratios = []
    for _ in range(rounds):
        times = {}
        for is_sampled in random.sample([True, False], 2):
            if is_sampled:
                library.profd_collector_recall_thread()
            else:
                library.profd_collector_dismiss_thread()
            step_time(step, TURN / 20)
            times[is_sampled] = step_time(step, TURN)
        ratios.append(times[True] / times[False])
    library.profd_collector_recall_thread()
    return ratios


def train() -> None:
    """It is so small that it is in Python most of the time, as a job with a GPU is."""
    words, width = 256, 32
    layer = nn.TransformerEncoderLayer(width, 4, 2 * width, batch_first=True)
    encoder = nn.TransformerEncoder(layer, 4, enable_nested_tensor=False)
    model = nn.Sequential(nn.Embedding(words, width), encoder, nn.Linear(width, words))
    optimizer = torch.optim.AdamW(model.parameters())
    texts = TensorDataset(torch.randint(words, (4096, 17)))
    while True:
        for (batch,) in DataLoader(texts, batch_size=4, shuffle=True):
            optimizer.zero_grad()
            guesses = model(batch[:, :-1]).flatten(0, 1)
            torch.autograd.backward(nn.functional.cross_entropy(guesses, batch[:, 1:].flatten()))
            nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()


def main() -> None:
    torch.set_num_threads(1)
    match sys.argv[1:]:
        case ["turns", rounds]:
            print(json.dumps(take_turns(int(rounds))))
        case ["train"]:
            threading.Thread(target=chain_to(train, TRAINER_FRAMES), daemon=True).start()
            for _ in range(3):
                threading.Thread(target=threading.Event().wait, daemon=True).start()
            print(os.getpid(), flush=True)
            sys.stdin.read()
            os._exit(0)


if __name__ == "__main__":
    main()
