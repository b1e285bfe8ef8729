"""Causal language modelling with Accelerate, optionally reporting to a tracking server."""

import argparse
import json
import os
import time
import urllib.request

import torch
from accelerate import Accelerator
from transformers import GPT2Config, GPT2LMHeadModel, get_scheduler


class RunClient:
    def __init__(self, url):
        self.url = url

    def send(self, **fields):
        request = urllib.request.Request(f"{self.url}/api/runs/7", json.dumps(fields).encode())
        with urllib.request.urlopen(request) as reply:  # planted: h-tracker, h-tracker-silent
            return json.load(reply)


def training_function(args):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=2)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=800, n_embd=64, n_layer=2, n_head=2))
    loader = torch.utils.data.DataLoader(torch.randint(800, (args.steps * 12, 64)), batch_size=6)
    optimizer = torch.optim.AdamW(model.parameters(), lr=5e-4)
    scheduler = get_scheduler("linear", optimizer, 5, args.steps)
    model, optimizer, loader, scheduler = accelerator.prepare(model, optimizer, loader, scheduler)
    client = RunClient(os.environ["SERVER_URL"]) if args.with_tracking else None

    completed, start = 0, time.time()
    for batch in loader:
        with accelerator.accumulate(model):
            loss = model(batch, labels=batch).loss
            accelerator.backward(loss)
            if accelerator.sync_gradients:
                accelerator.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            scheduler.step()
            optimizer.zero_grad()
        if not accelerator.sync_gradients:
            continue
        completed += 1
        if completed % 10 == 0:
            accelerator.print(f"step {completed}: loss {loss.item():.3f}", flush=True)
        if client:
            client.send(step=completed, loss=loss.item())
        if completed % 60 == 0:
            accelerator.save_state(f"step_{completed}")
    accelerator.print(f"took {time.time() - start:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--steps", type=int, default=130)
    parser.add_argument("--with_tracking", action="store_true")
    training_function(parser.parse_args())
