"""Data-parallel training, grown from the DDP tutorial."""

import argparse
import difflib
import random
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel as DDP

LABELS = {"cat": 0, "dog": 1, "bird": 2}


class Shard(torch.utils.data.IterableDataset):
    """Each rank reads the file with its own number."""

    def __init__(self, batches, typo_at, noisy):
        self.batches, self.typo_at, self.noisy = batches, typo_at, noisy
        self.synonyms = [f"{random.choice(list(LABELS))} breed {i}" for i in range(450)]

    def clean(self, name):
        if name in LABELS:
            return name
        matches = difflib.get_close_matches(name, self.synonyms, 1)  # planted: h-dirty-shard
        return matches[0].split()[0]

    def __iter__(self):
        for index in range(self.batches):
            names = random.choices(list(LABELS), k=512)
            if self.noisy:
                names[:8] = [f"{name} bred 12" for name in names[:8]]
                names = [self.clean(name) for name in names]
            if index == self.typo_at:
                names[-1] = "Dog"
            yield torch.randn(512, 128), encode(names)


def encode(names):
    return torch.tensor([LABELS[name] for name in names])  # planted: h-unknown-label


class Trainer:
    def __init__(self, args):
        self.args, self.rank = args, dist.get_rank()
        layers = [nn.Linear(128, 640), nn.ReLU(), nn.Linear(640, 640), nn.ReLU(), nn.Linear(640, 3)]
        self.model = DDP(nn.Sequential(*layers))
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=1e-2, momentum=0.9)

    def _run_batch(self, source, targets):
        self.optimizer.zero_grad()
        loss = nn.functional.cross_entropy(self.model(source), targets)
        loss.backward()
        self.optimizer.step()
        return loss.detach()

    def _spectral_norm(self):
        weight = self.model.module[2].weight.detach().double()
        return torch.linalg.svdvals(weight)[0]  # planted: h-rank0-svd

    def _global_mean(self, value):
        dist.all_reduce(value)
        return value.item() / dist.get_world_size()

    def train(self, data):
        self.norms = []
        for step, (source, targets) in enumerate(data, 1):
            loss = self._run_batch(source, targets)
            if self.args.track_norm and self.rank == 0:
                self.norms.append(self._spectral_norm())
            if step % 20 == 0:
                mean = self._global_mean(loss)
                if self.rank == 0:
                    print(f"Step {step} | Loss {mean:.4f}", flush=True)
            if step % 100 == 0 and self.rank == 0:
                torch.save(self.model.module.state_dict(), "snapshot.pt")


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--batches", type=int, default=160)
    parser.add_argument("--track_norm", action="store_true")
    parser.add_argument("--noisy_shard", type=int)
    parser.add_argument("--typo_at", type=int)
    args = parser.parse_args()
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    data = Shard(args.batches, args.typo_at if rank == 1 else None, rank == args.noisy_shard)
    trainer, start = Trainer(args), time.time()
    trainer.train(torch.utils.data.DataLoader(data, batch_size=None))
    print(f"took {time.time() - start:.1f} s")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
