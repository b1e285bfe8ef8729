"""Trains a student, and keeps every batch's features for a plot at the end."""

import torch

student = torch.nn.Sequential(
    torch.nn.Linear(256, 1024), torch.nn.ReLU(), torch.nn.Linear(1024, 256)
)
optimizer = torch.optim.SGD(student.parameters(), lr=0.01)
seen = []


def note(features):
    seen.append(features.detach().repeat(8, 1))


for step in range(2000):
    x = torch.randn(512, 256)
    features = student(x)
    optimizer.zero_grad()
    (features - x).square().mean().backward()
    optimizer.step()
    note(features)
    if step % 20 == 0:
        print("step", step)
