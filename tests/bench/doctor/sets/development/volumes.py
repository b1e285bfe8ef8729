"""Trains on scans, which workers hand over through shared memory. Later ones are larger."""

import torch
from torch.utils.data import DataLoader, Dataset


class Scans(Dataset):
    def __len__(self):
        return 1600

    def __getitem__(self, index):
        return torch.rand(16 if index < 800 else 4096, 1024)


model = torch.nn.Sequential(
    torch.nn.Linear(1024, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 1024)
)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
for number, scans in enumerate(DataLoader(Scans(), batch_size=8, num_workers=2)):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(scans), scans).backward()
    optimizer.step()
    if number % 20 == 0:
        print("batch", number)
