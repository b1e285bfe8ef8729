"""`make` writes shards and leaves them out of the page cache. `train` reads one for each step."""

import os
import sys

import torch

ROWS, WIDTH = 512, 512


def make(count):
    for number in range(count):
        with open(f"shard-{number}.bin", "wb") as file:
            file.write(os.urandom(ROWS * WIDTH))
            file.flush()
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def get(number):
    with open(f"shard-{number}.bin", "rb") as file:
        raw = bytearray(file.read())  # planted: slow-storage
    return torch.frombuffer(raw, dtype=torch.uint8).view(ROWS, WIDTH) / 255


def train(count):
    coder = torch.nn.Sequential(
        torch.nn.Linear(WIDTH, 768), torch.nn.ReLU(), torch.nn.Linear(768, WIDTH)
    )
    optimizer = torch.optim.Adam(coder.parameters())
    for number in range(count):
        rows = get(number)
        loss = (coder(rows) - rows).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    print("final loss", loss.item())


{"make": make, "train": train}[sys.argv[1]](int(sys.argv[2]))
