"""Trains a small classifier, with evaluation and checkpoints on a schedule."""

import argparse
import time

import torch
from torch import nn

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=200)
parser.add_argument("--max-seconds", type=float, default=float("inf"))
parser.add_argument("--eval-every", type=int)
parser.add_argument("--save-every", type=int)
parser.add_argument("--out", default=".")
args = parser.parse_args()

torch.manual_seed(0)
net = nn.Sequential(
    nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 512), nn.ReLU(), nn.Linear(512, 10)
)
opt = torch.optim.Adam(net.parameters(), lr=1e-3)
truth = torch.randn(256, 10)
held_back = torch.randn(16, 1024, 256)


@torch.no_grad()
def pruefen():
    net.eval()
    right = 0
    for x in held_back:  # planted: evaluates-often
        right += (net(x).argmax(1) == (x @ truth).argmax(1)).sum()
    net.train()
    return right / held_back[..., 0].numel()


def keep(step):
    state = {"net": net.state_dict(), "opt": opt.state_dict(), "step": step}
    torch.save(state, f"{args.out}/step-{step}.pt")  # planted: disk-full


began = time.monotonic()
for step in range(1, args.steps + 1):
    x = torch.randn(512, 256)
    loss = nn.functional.cross_entropy(net(x), (x @ truth).argmax(1))
    opt.zero_grad()
    loss.backward()
    opt.step()
    if step % 20 == 0:
        print(f"step {step} loss {loss.item():.3f}")
    if args.eval_every and step % args.eval_every == 0:
        print(f"accuracy {pruefen():.3f}")
    if args.save_every and step % args.save_every == 0:
        keep(step)
    if time.monotonic() - began > args.max_seconds:
        break
