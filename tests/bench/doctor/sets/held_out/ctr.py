"""Click-through prediction. Settings are overridden as key=value."""

import logging
import sys
import time

import torch
from torch import nn

cfg = {"steps": 300, "batch": 512, "running_auc": 0, "debug": 0}
cfg.update((key, int(value)) for key, value in (word.split("=") for word in sys.argv[1:]))
logging.basicConfig(filename="train.log", level=logging.DEBUG if cfg["debug"] else logging.INFO)
log = logging.getLogger("ctr")


class RunningAuc:
    def __init__(self):
        self.seen = []

    def update(self, scores, clicks):
        self.seen.extend(zip(scores.tolist(), clicks.tolist(), strict=True))

    def value(self):
        ordered = sorted(self.seen)  # planted: h-running-auc
        ranks = [i for i, (_, c) in enumerate(ordered, 1) if c]  # planted: h-running-auc
        n = len(ranks)
        return (sum(ranks) - n * (n + 1) / 2) / (n * (len(ordered) - n))


def log_gradients(model, step):
    for name, p in model.tower.named_parameters():
        log.debug("step %d %s grad %s", step, name, p.grad.tolist())  # planted: h-debug-log


class Ranker(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding = nn.Embedding(5000, 16)
        self.tower = nn.Sequential(nn.Linear(384, 512), nn.ReLU(), nn.Linear(512, 1))

    def forward(self, ids):
        return self.tower(self.embedding(ids).flatten(1)).squeeze(1)


def fit():
    model, auc = Ranker(), RunningAuc()
    optimizer = torch.optim.Adagrad(model.parameters(), lr=0.01)
    for step in range(cfg["steps"]):
        ids = torch.randint(5000, (cfg["batch"], 24))
        clicks = (ids[:, 0] % 4 == 0).float()
        scores = model(ids)
        loss = nn.functional.binary_cross_entropy_with_logits(scores, clicks)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        metrics = {"loss": loss.item()}
        if cfg["running_auc"]:
            auc.update(scores, clicks)
            metrics["auc"] = auc.value()
        if log.isEnabledFor(logging.DEBUG):
            log_gradients(model, step)
        log.info("step %d %s", step, metrics)


began = time.time()
fit()
print(f"took {time.time() - began:.1f} s")
