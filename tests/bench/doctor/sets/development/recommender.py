"""Hugging Face's Trainer on a model that is mostly a large, frozen table, saved on a schedule."""

import sys

import torch
from torch import nn
from transformers import Trainer, TrainingArguments


class Towers(nn.Module):
    def __init__(self):
        super().__init__()
        self.table = nn.Embedding(100_000, 256).requires_grad_(False)
        self.tower = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 1))

    def forward(self, items, labels):
        scores = self.tower(self.table(items)).mean((1, 2))
        return {"loss": nn.functional.binary_cross_entropy_with_logits(scores, labels)}


clicks = [{"items": torch.randint(100_000, (128,)), "labels": float(i % 2)} for i in range(1000)]
settings = TrainingArguments(
    "out",
    max_steps=50,
    save_steps=int(sys.argv[1]),
    save_total_limit=1,
    report_to="none",
    use_cpu=True,
)
Trainer(Towers(), settings, train_dataset=clicks).train()
