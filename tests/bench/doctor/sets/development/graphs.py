"""Trains on parse trees. A large treebank stays in memory, and each step builds a chart anew."""

import gc
import sys

import torch

if sys.argv[1] == "without-collector":
    gc.disable()

treebank = [[[i], [i]] for i in range(100_000)]
net = torch.nn.Sequential(torch.nn.Linear(256, 768), torch.nn.ReLU(), torch.nn.Linear(768, 256))
optimizer = torch.optim.SGD(net.parameters(), lr=0.01)


def chart_of(length):
    return [[cell] for cell in range(length)]


charts = []
for _ in range(int(sys.argv[2])):
    charts = [*charts[-3:], chart_of(40_000)]
    x = torch.randn(1024, 256)
    loss = (net(x) - x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("loss", loss.item(), "collections", gc.get_stats()[2]["collections"])
