"""A small training job that knows nothing of profd."""

import hashlib

import torch
from torch import nn


class Double(torch.autograd.Function):
    @staticmethod
    def forward(context, value):
        return value * 2

    @staticmethod
    def backward(context, gradient):
        return gradient * 2


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.convolution = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU())
        self.attention = nn.TransformerEncoderLayer(36, 2, 16, batch_first=True)
        self.head = nn.Linear(144, 10)

    def forward(self, images):
        features = self.attention(self.convolution(images).flatten(2))
        return self.head(Double.apply(features).flatten(1))


def make():
    torch.manual_seed(0)
    model = Model()
    return model, torch.optim.AdamW(model.parameters())


def batches(count, **options):
    data = torch.utils.data.TensorDataset(
        torch.randn(8 * count, 3, 8, 8), torch.randint(10, (8 * count,))
    )
    return torch.utils.data.DataLoader(data, batch_size=8, shuffle=True, **options)


def train(model, optimizer, loader):
    for images, labels in loader:
        with torch.profiler.record_function("forward"):
            loss = nn.functional.cross_entropy(model(images), labels)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()


def digest(model):
    tensors = [*model.state_dict().values(), torch.get_rng_state()]
    return hashlib.sha256(b"".join(tensor.numpy().tobytes() for tensor in tensors)).hexdigest()
