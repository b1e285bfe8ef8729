"""A model that attends to its own past, of which it keeps a window, or all."""

import sys

import torch
from torch import nn

WINDOW = None if sys.argv[1] == "all" else int(sys.argv[1])


class Remembering(nn.Module):
    def __init__(self):
        super().__init__()
        self.query, self.out = nn.Linear(64, 64), nn.Linear(64, 64)
        self.past = torch.zeros(256, 64)

    def forward(self, x):
        self.past = torch.cat([self.past, x[:32]])[-WINDOW if WINDOW else 0 :]
        return self.out((self.query(x) @ self.past.T).softmax(-1) @ self.past)


model = Remembering()
optimizer = torch.optim.Adam(model.parameters())
for _ in range(130):
    x = torch.randn(1536, 64)
    loss = (model(x) - x).square().mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
print("loss", loss.item())
