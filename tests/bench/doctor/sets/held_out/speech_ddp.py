"""A frame classifier on two ranks, each with its own list of utterances."""

import os
import sys
import time

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])
DROP_LONG = "--drop-long" in sys.argv
KEEP_BEST = "--keep-best" in sys.argv


def utterances():
    for number in range(RANK, 200, 2):
        seconds = 40 if number % 50 == 7 else 10
        if not (DROP_LONG and seconds > 30):
            yield torch.randn(8, 40, 200), torch.randint(30, (8, 200))


def save_best(model, epoch):
    torch.save(model.module.state_dict(), f"best-{epoch}.pt")
    dist.barrier()  # planted: h-barrier-in-save


def share_patience(patience):
    dist.all_reduce(patience, dist.ReduceOp.MIN)  # planted: h-barrier-in-save


def train_one_epoch(model, optimizer, epoch):
    for n, (features, phones) in enumerate(utterances()):
        loss = torch.nn.functional.cross_entropy(model(features), phones)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if n % 30 == 0 and RANK == 0:
            print(f"epoch {epoch} batch {n} loss {loss.item():.3f}", flush=True)


dist.init_process_group(backend="gloo")
net = torch.nn.parallel.DistributedDataParallel(
    torch.nn.Sequential(
        torch.nn.Conv1d(40, 256, 5, padding=2),
        torch.nn.ReLU(),
        torch.nn.Conv1d(256, 256, 5, padding=2),
        torch.nn.ReLU(),
        torch.nn.Conv1d(256, 30, 1),
    )
)
adam = torch.optim.Adam(net.parameters())
start = time.time()
train_one_epoch(net, adam, 0)
print(f"took {time.time() - start:.1f} s", flush=True)
if KEEP_BEST:
    if RANK == 0:
        save_best(net, 0)
    share_patience(torch.tensor([3]))
dist.barrier()
dist.destroy_process_group()
