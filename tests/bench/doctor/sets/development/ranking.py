"""Trains a ranker, and does the bookkeeping that the argument names."""

import gc
import json
import os
import queue
import sys
import threading
import urllib.request

import torch

MODE, STEPS = sys.argv[1], int(sys.argv[2])
outbox = queue.Queue()


def current_settings():
    with urllib.request.urlopen(
        os.environ["SERVER_URL"] + "/settings"
    ) as reply:  # planted: asks-a-server, hang-socket
        return json.load(reply)


def tidy():
    gc.collect()  # planted: collects-each-step


def courier():
    while True:
        body = json.dumps(outbox.get()).encode()
        urllib.request.urlopen(os.environ["SERVER_URL"] + "/metrics", body).close()


def main():
    rows, width = 2048, 256
    scorer = torch.nn.Sequential(
        torch.nn.Linear(width, width),
        torch.nn.ReLU(),
        torch.nn.Linear(width, width),
        torch.nn.Linear(width, 1),
    )
    optimizer = torch.optim.Adagrad(scorer.parameters())
    if MODE == "courier":
        threading.Thread(target=courier, daemon=True).start()
    running = 0.0
    for step in range(STEPS):
        if MODE == "settings":
            optimizer.param_groups[0]["lr"] = current_settings().get("lr", 0.01)
        features = torch.randn(rows, width)
        losses = (scorer(features).squeeze(1) - features[:, 0]).square()
        optimizer.zero_grad()
        losses.mean().backward()
        optimizer.step()
        running += losses.detach().sum()
        if MODE == "tidy":
            tidy()
        if step % 20 == 0:
            print(f"step {step} loss {running / rows / (step + 1):.4f}")
            if MODE == "courier":
                outbox.put({"step": step, "loss": float(running)})


main()
