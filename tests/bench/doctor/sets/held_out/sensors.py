"""Forecasts a sensor's next reading from a window of a CSV file."""

import csv
import random
import time

import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset

WINDOW = 32
ROWS = 3000


class Readings(Dataset):
    def __init__(self, path):
        self.path = path

    def __len__(self):
        return ROWS - WINDOW - 1

    def __getitem__(self, idx):
        with open(self.path) as f:
            table = [[float(v) for v in row] for row in csv.reader(f)]  # planted: h-csv-per-item
        window = torch.tensor(table[idx : idx + WINDOW + 1])
        return window[:-1], window[-1]


with open("readings.csv", "w") as out:
    csv.writer(out).writerows([random.random() for _ in range(4)] for _ in range(ROWS))

gru, head = nn.GRU(4, 96, batch_first=True), nn.Linear(96, 4)
opt = torch.optim.RMSprop([*gru.parameters(), *head.parameters()], lr=1e-3)
t0 = time.time()
for it, (x, y) in enumerate(DataLoader(Readings("readings.csv"), batch_size=16, shuffle=True)):
    loss = nn.functional.l1_loss(head(gru(x)[0][:, -1]), y)
    opt.zero_grad()
    loss.backward()
    opt.step()
    if it % 10 == 0:
        print(it, loss.item())
    if it == 45:
        break
print(f"took {time.time() - t0:.1f} s")
