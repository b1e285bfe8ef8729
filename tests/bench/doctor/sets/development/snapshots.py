"""Trains an adapter on a large frozen table, and saves all of it so often."""

import os
import sys

import torch
from torch import nn

EVERY, STEPS = int(sys.argv[1]), int(sys.argv[2])


def persistir(model, path):
    with open(path + ".part", "wb") as file:  # planted: blocking-checkpoint
        torch.save(model.state_dict(), file)
        file.flush()
        os.fsync(file.fileno())
    os.replace(path + ".part", path)  # planted: blocking-checkpoint


table = nn.Embedding(60_000, 256).requires_grad_(False)
model = nn.Sequential(table, nn.Linear(256, 768), nn.ReLU(), nn.Linear(768, 64))
optimizer = torch.optim.Adam(p for p in model.parameters() if p.requires_grad)
for step in range(1, STEPS + 1):
    ids = torch.randint(60_000, (1024,))
    loss = nn.functional.cross_entropy(model(ids), ids % 64)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    if step % EVERY == 0:
        persistir(model, "latest.pt")
print("loss", loss.item())
