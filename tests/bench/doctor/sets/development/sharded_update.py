"""Steps its optimizer once for each shard of the parameters, as ZeRO does."""

import torch

model = torch.nn.Sequential(*(torch.nn.Linear(384, 384) for _ in range(4)))
optimizer = torch.optim.Adam(model.parameters())
shards = [list(layer.parameters()) for layer in model]

for _ in range(150):
    x = torch.randn(512, 384)
    model.zero_grad()
    (model(x) - x).square().mean().backward()
    for shard in shards:
        optimizer.param_groups[0]["params"] = shard
        optimizer.step()
print("done")
