"""An ordinary training script: `profctl run -o trace.json -- python train.py` records it."""

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


def main() -> None:
    inputs = torch.randn(6400, 784)
    labels = inputs[:, :10].argmax(dim=1)
    loader = DataLoader(TensorDataset(inputs, labels), batch_size=32, num_workers=2)
    model = nn.Sequential(nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 10))
    optimizer = torch.optim.Adam(model.parameters())
    for batch, answers in loader:
        loss = nn.functional.cross_entropy(model(batch), answers)
        optimizer.zero_grad()
        torch.autograd.backward(loss)
        optimizer.step()
    print(f"the last loss is {loss.item():.2f}")


if __name__ == "__main__":
    main()
