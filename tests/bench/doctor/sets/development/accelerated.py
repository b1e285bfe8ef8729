"""Trains a tiny BERT with Accelerate."""

import argparse
import threading
import time

import torch
from accelerate import Accelerator
from torch.utils.data import DataLoader
from transformers import BertConfig, BertForSequenceClassification


def beobachter(pause):
    while True:
        checksum = 0
        for number in range(20_000):  # planted: accelerate-gil
            checksum ^= number * number
        if pause:
            time.sleep(pause)


class Archive:
    def __init__(self):
        self.entries = []

    def add(self, outputs):
        self.entries.append(torch.cat(outputs.hidden_states).detach().repeat(12, 1, 1))
        if len(self.entries) % 40 == 0:
            time.sleep(0.15)


def training_function(options):
    accelerator = Accelerator(cpu=True, gradient_accumulation_steps=options.accumulate)
    config = BertConfig(
        vocab_size=256,
        hidden_size=96,
        num_hidden_layers=2,
        num_attention_heads=4,
        intermediate_size=384,
    )
    model = BertForSequenceClassification(config)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    examples = [
        {"input_ids": torch.randint(256, (64,)), "labels": i % 2}
        for i in range(8 * options.batches)
    ]
    model, optimizer, loader = accelerator.prepare(
        model, optimizer, DataLoader(examples, batch_size=8)
    )
    if options.watch is not None:
        threading.Thread(target=beobachter, args=(options.watch,), daemon=True).start()
    archive = Archive()
    for index, batch in enumerate(loader):
        with accelerator.accumulate(model):
            outputs = model(**batch, output_hidden_states=options.archive)
            accelerator.backward(outputs.loss)
            optimizer.step()
            optimizer.zero_grad()
        if options.archive:
            archive.add(outputs)
        if index % 50 == 0:
            accelerator.print(f"batch {index} loss {outputs.loss.item():.3f}")
    accelerator.save_state("state")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--batches", type=int, default=160)
    parser.add_argument("--accumulate", type=int, default=1)
    parser.add_argument("--watch", type=float, help="seconds between a thread's checks")
    parser.add_argument("--archive", action="store_true")
    training_function(parser.parse_args())
