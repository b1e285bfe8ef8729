"""A compiled autoencoder with discrete codes, whose temperature is annealed."""

import time

import torch
from torch import nn

STEPS = 24
torch._dynamo.config.recompile_limit = 256


class DiscreteVAE(nn.Module):
    def __init__(self):
        super().__init__()
        self.enc = nn.Sequential(nn.Linear(256, 512), nn.SiLU(), nn.Linear(512, 128))
        self.dec = nn.Sequential(nn.Linear(128, 512), nn.SiLU(), nn.Linear(512, 256))
        self.iteration = 0

    def forward(self, x):
        temperature = max(0.5, 2 - self.iteration / 100)
        return self.dec((self.enc(x) / temperature).softmax(-1))


def main():
    vae = DiscreteVAE()
    compiled = torch.compile(vae, backend="aot_eager")
    opt = torch.optim.Adam(vae.parameters())
    start = time.time()
    for step in range(STEPS):
        x = torch.rand(256, 256)
        loss = (compiled(x) - x).square().mean()  # planted: h-compiled-counter
        loss.backward()
        opt.step()
        opt.zero_grad()
        vae.iteration += 1
        if step % 10 == 0:
            print(f"{step=} loss={loss.item():.4f}")
    print(f"took {time.time() - start:.1f} s")


main()
