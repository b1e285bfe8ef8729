"""DistributedDataParallel on gloo. The argument says what one of the ranks does differently."""

import logging
import os
import sys
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

QUIRK, STEPS = sys.argv[1], int(sys.argv[2])
RANK = int(os.environ["RANK"])
log = logging.getLogger("train")


def preparar(batch):
    if QUIRK == "augments" and RANK == 1:
        time.sleep(0.05)  # planted: ddp-straggler-own-code
    return batch


def dump(model):
    for name, parameter in model.named_parameters():
        log.info(
            "%s gradient %s", name, parameter.grad.flatten()[:30000].tolist()
        )  # planted: ddp-straggler-logging


def wait_for(path):
    while not os.path.exists(path):  # planted: ddp-never-joined
        time.sleep(1)


def mean_over_ranks(value, step):
    if QUIRK == "broadcasts" and RANK == 1 and step == 40:
        dist.broadcast(value, 0)  # planted: ddp-mismatch
    else:
        dist.all_reduce(value)
    return value / dist.get_world_size()


def labels_of(batch, step):
    classes = {"cat": 0, "dog": 1}
    kind = "fox" if QUIRK == "bad-label" and RANK == 1 and step == 45 else "dog"
    return (batch[:, 0] > 0) * classes[kind]  # planted: ddp-rank-raises


def end_of_epoch(loss):
    if RANK == 0:
        dist.all_reduce(loss)
        open("epoch.done", "w").close()
    else:
        wait_for("epoch.done")


def main():
    if QUIRK == "pinned":
        os.sched_setaffinity(0, {sorted(os.sched_getaffinity(0))[RANK]})
    if QUIRK == "waits-for-data" and RANK == 1:
        print("waiting for the data set")
        wait_for("dataset.ready")
    dist.init_process_group("gloo")
    logging.basicConfig(filename=f"rank-{RANK}.log", level=logging.INFO)
    model = DistributedDataParallel(
        nn.Sequential(
            nn.Linear(128, 256), nn.ReLU(), nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 2)
        )
    )
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    steps = STEPS - 5 * RANK if QUIRK == "uneven" else STEPS
    for step in range(steps):
        batch = preparar(torch.randn(3072, 128))
        loss = nn.functional.cross_entropy(model(batch), labels_of(batch, step))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if QUIRK == "verbose" and RANK == 0:
            dump(model)
        if step % 10 == 0:
            mean = mean_over_ranks(loss.detach(), step)
            if RANK == 0:
                print(f"step {step} loss {mean:.3f}")
    if QUIRK == "lone-reduce":
        end_of_epoch(loss.detach())
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
