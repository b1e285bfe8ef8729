"""Trains on text that a plain generator reads, with no DataLoader."""

import random
import sys
import time

import torch
import torch.nn.functional as F

SOURCE, STEPS = sys.argv[1], int(sys.argv[2])


def flux(count):
    for _ in range(count):
        if SOURCE == "archive":
            time.sleep(0.06)  # planted: slow-generator
        start = random.randrange(200)
        yield (torch.arange(16 * 65).view(16, 65) + start) % 256


def main():
    model = torch.nn.Sequential(
        torch.nn.Embedding(256, 256),
        torch.nn.Linear(256, 512),
        torch.nn.GELU(),
        torch.nn.Linear(512, 256),
    )
    optimizer = torch.optim.AdamW(model.parameters())
    for n, tokens in enumerate(flux(STEPS)):
        logits = model(tokens[:, :-1])
        loss = F.cross_entropy(logits.flatten(0, 1), tokens[:, 1:].flatten())
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if n % 25 == 0:
            print(n, loss.item())


if __name__ == "__main__":
    main()
