"""Trains a compiled model on sequences that are padded to one length, or not."""

import sys

import torch
from torch import nn

PAD = sys.argv[1] == "padded"
torch._dynamo.config.recompile_limit = 64


class Mixer(nn.Module):
    def __init__(self):
        super().__init__()
        self.up, self.down, self.norm = nn.Linear(256, 512), nn.Linear(512, 256), nn.LayerNorm(256)

    def forward(self, x):  # planted: recompiles
        return x + self.down(self.up(self.norm(x)).relu())


def iterate(model, optimizer, batch):
    loss = model(batch).square().mean()  # planted: recompiles
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
    return loss.detach()


mixer = Mixer()
adam = torch.optim.Adam(mixer.parameters())
fast = torch.compile(mixer, backend="aot_eager", dynamic=False)
for step in range(int(sys.argv[2])):
    length = 64 if PAD else 40 + step // 2
    last = iterate(fast, adam, torch.randn(16, length, 256))
print("loss", last.item())
