"""Two pipeline stages that pass micro-batches by send and recv. Arguments: each one's layers."""

import sys

import torch
import torch.distributed as dist

WIDTH, ROWS, MICRO_BATCHES = 256, 256, 8

dist.init_process_group("gloo")
stage = dist.get_rank()
layers = int(sys.argv[1 + stage])
part = torch.nn.Sequential(*(torch.nn.Linear(WIDTH, WIDTH) for _ in range(layers)))
optimizer = torch.optim.SGD(part.parameters(), lr=0.01)


def first_stage():
    outputs = []
    for _ in range(MICRO_BATCHES):
        outputs.append(part(torch.randn(ROWS, WIDTH)))
        dist.send(outputs[-1].detach(), 1)
    for output in outputs:
        gradient = torch.empty(ROWS, WIDTH)
        dist.recv(gradient, 1)
        output.backward(gradient)


def last_stage():
    pending = []
    for _ in range(MICRO_BATCHES):
        received = torch.empty(ROWS, WIDTH)
        dist.recv(received, 0)
        pending.append((received.requires_grad_(), part(received).square().mean()))
    for received, loss in pending:
        loss.backward()
        dist.send(received.grad, 0)


for _ in range(40):
    optimizer.zero_grad()
    (last_stage if stage else first_stage)()
    optimizer.step()
print("stage", stage, "is done")
dist.destroy_process_group()
