"""Trains a tagger, and tracks how often each tag occurs: tag by tag, or all at once."""

import sys

import torch

TAGS = 8000
model = torch.nn.Sequential(torch.nn.Linear(32, 32), torch.nn.ReLU(), torch.nn.Linear(32, TAGS))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
counts = torch.zeros(TAGS)
meters = counts.unbind()


def commonest():
    if sys.argv[1] == "at-once":
        return counts.max().item()
    return max(meter.item() for meter in meters)  # planted: item-for-each-tag


for step in range(int(sys.argv[2])):
    tags = torch.randint(TAGS, (64,))
    loss = torch.nn.functional.cross_entropy(model(torch.randn(64, 32)), tags)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    counts.index_add_(0, tags, torch.ones(64))
    most = commonest()
    if step % 100 == 0:
        print(f"step {step} loss {loss.item():.3f} commonest {most}")
