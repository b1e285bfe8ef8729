"""Fits a regression. The argument names an extra that runs after each step."""

import os
import statistics
import sys
import time

import torch

extra = sys.argv[1]
total_steps = int(sys.argv[2])


class Run:
    def __init__(self):
        self.model = torch.nn.Sequential(
            torch.nn.Linear(128, 512),
            torch.nn.Tanh(),
            torch.nn.Linear(512, 512),
            torch.nn.Linear(512, 1),
        )
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01)
        self.residuals = []

    def update(self):
        x = torch.randn(384, 128)
        error = self.model(x).squeeze(1) - x[:, :8].sum(1)
        self.optimizer.zero_grad()
        error.square().mean().backward()
        self.optimizer.step()
        return error.detach()

    def phase_two(self):
        time.sleep(0.14)  # planted: stays-slow

    def spread(self, error):
        self.residuals += error.tolist() * 2
        return statistics.pstdev(self.residuals)  # planted: slows-gradually

    def fit(self):
        for i in range(total_steps):
            error = self.update()
            if i % 10 == 0:
                print(f"step {i} error {error.abs().mean():.3f}")
            if extra == "second-phase" and i >= 40:
                self.phase_two()
            if extra == "spread":
                self.spread(error)
            if extra == "search" and i % 3 == 0:
                h2(i)
            if extra == "reindex" and i == 100:
                reindexar()
            if extra == "marker" and i == 60:
                attendre("shard-1.ready")
            if extra == "guard" and i == 30:
                print("the error is over its limit")
                sys.exit(1)


def h2(seed):
    value = seed
    for _ in range(2_500_000):  # planted: every-third
        value = (value * 1103515245 + 12345) % 2147483648
    return value


def reindexar():
    time.sleep(2)  # planted: slow-step-in-outline


def attendre(path):
    while not os.path.exists(path):
        time.sleep(600)  # planted: hang-asleep


Run().fit()
