"""Trains a student on large frames, and keeps its outputs for a report at the end."""

import torch
from torch import nn


class Report:
    def __init__(self):
        self.outputs = []

    def record(self, output):
        self.outputs.append(output.detach().clone())  # planted: h-kept-outputs


def main():
    student = nn.Sequential(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.Conv2d(16, 16, 1))
    optimizer = torch.optim.Adam(student.parameters())
    report = Report()
    for step in range(400):
        frames = torch.rand(4, 3, 128, 128)
        output = student(frames)
        loss = (output.mean(1) - frames.mean(1)).abs().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        report.record(output)
        if step % 20 == 0:
            print(f"frame batch {step}: {loss.item():.4f}", flush=True)
    torch.save(report.outputs[-1], "report.pt")


main()
