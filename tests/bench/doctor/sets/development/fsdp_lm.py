"""A language model under FSDP. Documents are dealt to the ranks evenly, or sorted by length."""

import argparse

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


class Language(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(256, 128)
        self.blocks = nn.ModuleList(
            nn.TransformerEncoderLayer(128, 4, 512, dropout=0, batch_first=True) for _ in range(2)
        )
        self.head = nn.Linear(128, 256)

    def forward(self, tokens):
        hidden = self.embed(tokens)
        for block in self.blocks:
            hidden = block(hidden)
        return self.head(hidden)


def run(options):
    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    model = Language()
    for block in model.blocks:
        fully_shard(block, mesh=mesh)
    fully_shard(model, mesh=mesh)
    optimizer = torch.optim.AdamW(model.parameters())
    length = options.lengths[dist.get_rank()]
    for step in range(options.steps):
        tokens = torch.randint(256, (16, length))
        loss = nn.functional.cross_entropy(model(tokens).transpose(1, 2), tokens)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0 and dist.get_rank() == 0:
            print(f"step {step} loss {loss.item():.3f}")
    dist.destroy_process_group()


parser = argparse.ArgumentParser()
parser.add_argument("--lengths", type=int, nargs="+")
parser.add_argument("--steps", type=int)
run(parser.parse_args())
