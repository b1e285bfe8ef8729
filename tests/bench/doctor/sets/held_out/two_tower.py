"""Contrastive retrieval, fed by a prefetching thread."""

import argparse
import queue
import threading
import time

import torch
import torch.nn.functional as F


class Prefetcher:
    def __init__(self, source, depth=4):
        self.batches = queue.Queue(depth)
        threading.Thread(target=self.fill, args=(source,), daemon=True).start()

    def fill(self, source):
        for batch in source:
            self.batches.put(batch)
        self.batches.put(None)

    def __iter__(self):
        return self

    def __next__(self):
        batch = self.batches.get()  # planted: h-prefetcher-died
        if batch is None:
            raise StopIteration
        return batch


class Meter:
    def __init__(self, window):
        self.lock = threading.Lock()
        self.window = window
        self.values = []

    def add(self, value):
        with self.lock:
            self.values.append(value)
            if len(self.values) > self.window:
                self.reset()

    def reset(self):
        with self.lock:  # planted: h-meter-lock
            self.values.clear()

    def mean(self):
        with self.lock:
            return sum(self.values) / max(1, len(self.values))


def pairs(shard_sizes):
    for size in shard_sizes:
        shard = torch.stack([torch.randn(256) for _ in range(size)])
        for _ in range(20):
            queries = shard[torch.randperm(size)[:384]]
            yield queries, queries.roll(1, 1)


def tower():
    return torch.nn.Sequential(
        torch.nn.Linear(256, 512), torch.nn.Tanh(), torch.nn.Linear(512, 128)
    )


def train(args):
    towers = torch.nn.ModuleList([tower(), tower()])
    optimizer = torch.optim.AdamW(towers.parameters())
    meter, start = Meter(args.window), time.time()
    for step, (queries, documents) in enumerate(Prefetcher(pairs(args.shards)), 1):
        logits = F.normalize(towers[0](queries)) @ F.normalize(towers[1](documents)).T
        loss = F.cross_entropy(logits * 5, torch.arange(len(logits)))
        optimizer.zero_grad(set_to_none=True)
        loss.backward()
        optimizer.step()
        meter.add(loss.item())
        if step % 20 == 0:
            print(f"[{step}] mean loss {meter.mean():.3f}", flush=True)
    print(f"took {time.time() - start:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--shards", type=int, nargs="+", default=[512] * 14)
    parser.add_argument("--window", type=int, default=10000)
    train(parser.parse_args())
