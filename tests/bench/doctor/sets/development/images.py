"""Trains a small network on pictures from a DataLoader."""

import argparse
import os
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset


class Pictures(Dataset):
    def __init__(self, options):
        self.options = options
        self.index = None

    def __len__(self):
        return self.options.pictures

    def __getitem__(self, i):
        if self.index is None:
            time.sleep(self.options.open_seconds)
            self.index = list(range(len(self)))
        if self.options.fetch_seconds:
            time.sleep(self.options.fetch_seconds)  # planted: slow-dataset
        if i == self.options.piped:
            self.from_decoder()
        picture = torch.rand(3, self.options.size, self.options.size)
        for _ in range(self.options.blurs):
            picture = nn.functional.avg_pool2d(picture, 3, 1, 1)
        return picture, self.index[i] % 10

    def from_decoder(self):
        reader, _ = os.pipe()
        return os.read(reader, 4096)  # planted: stuck-worker


def train(options):
    loader = DataLoader(
        Pictures(options),
        batch_size=32,
        num_workers=options.workers,
        persistent_workers=options.persistent,
    )
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3),
        nn.ReLU(),
        nn.Conv2d(32, 64, 3),
        nn.ReLU(),
        nn.AdaptiveAvgPool2d(1),
        nn.Flatten(),
        nn.Linear(64, 10),
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    for epoch in range(options.epochs):
        for i, (pictures, labels) in enumerate(loader):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(model(pictures), labels)
            loss.backward()
            optimizer.step()
            if i % 10 == 0:
                print(f"epoch {epoch} batch {i} loss {loss.item():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--pictures", type=int, default=640)
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--persistent", action="store_true")
    parser.add_argument("--open-seconds", type=float, default=0)
    parser.add_argument("--fetch-seconds", type=float, default=0)
    parser.add_argument("--blurs", type=int, default=0)
    parser.add_argument("--piped", type=int)
    train(parser.parse_args())
