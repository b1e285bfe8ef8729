"""Trains a sharded Transformer encoder on documents that are split among the ranks."""

import argparse
import time

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard


def build_model(mesh):
    layers = [nn.TransformerEncoderLayer(128, 4, 512, 0.0, batch_first=True) for _ in range(2)]
    model = nn.Sequential(nn.Embedding(500, 128), *layers, nn.Linear(128, 500))
    for module in (*layers, model):
        fully_shard(module, mesh=mesh)
    return model


def my_batches(steps, by_length, rank):
    lengths = [48, 256] * steps if by_length else [128, 128] * steps
    mine = sorted(lengths)[rank * steps : (rank + 1) * steps]
    return [torch.randint(500, (8, length)) for length in mine]


def main(steps, sort_by_length):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    model = build_model(init_device_mesh("cpu", (dist.get_world_size(),)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)
    warmup = torch.optim.lr_scheduler.LinearLR(optimizer, 0.1, total_iters=10)
    start = time.time()
    for step, tokens in enumerate(my_batches(steps, sort_by_length, rank)):
        loss = nn.functional.cross_entropy(model(tokens).flatten(0, 1), tokens.flatten())
        loss.backward()
        optimizer.step()
        warmup.step()
        optimizer.zero_grad()
        if rank == 0 and step % 10 == 0:
            print(f"step {step:3d} loss {loss.item():.3f}", flush=True)
    print(f"took {time.time() - start:.1f} s")
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=55)
    parser.add_argument("--sort-by-length", action="store_true")
    main(**vars(parser.parse_args()))
