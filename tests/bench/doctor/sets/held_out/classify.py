"""Image classification, after the ImageNet example."""

import argparse
import time

import torch
import torch.nn as nn

parser = argparse.ArgumentParser()
parser.add_argument("--epochs", default=3, type=int)
parser.add_argument("--images", default=1600, type=int)
parser.add_argument("-j", "--workers", default=0, type=int)
parser.add_argument("--start-method")
parser.add_argument("--persistent", action="store_true")


class FakeImages(torch.utils.data.Dataset):
    def __init__(self, size):
        self.size = size

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        image = torch.rand(3, 32, 32)
        return image.flip(2) if index % 2 else image, index % 10


def block(inputs, outputs):
    conv = nn.Conv2d(inputs, outputs, 3, padding=1)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2))


def train(loader, model, criterion, optimizer, epoch):
    model.train()
    for i, (images, target) in enumerate(loader):  # planted: h-spawn-each-epoch
        loss = criterion(model(images), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        if i % 20 == 0:
            print(f"Epoch: [{epoch}][{i}/{len(loader)}] Loss {loss.item():.4f}", flush=True)


@torch.no_grad()
def validate(loader, model):
    model.eval()
    return sum((model(x).argmax(1) == y).sum().item() for x, y in loader) / len(loader.dataset)


def main():
    args = parser.parse_args()
    model = nn.Sequential(block(3, 32), block(32, 64), nn.Flatten(), nn.Linear(4096, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.005, momentum=0.9)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, args.epochs)
    train_loader = torch.utils.data.DataLoader(
        FakeImages(args.images),
        batch_size=32,
        shuffle=True,
        num_workers=args.workers,
        multiprocessing_context=args.start_method,
        persistent_workers=args.persistent,
    )
    val_loader = torch.utils.data.DataLoader(FakeImages(128), batch_size=64)
    start = time.time()
    for epoch in range(args.epochs):
        train(train_loader, model, nn.CrossEntropyLoss(), optimizer, epoch)
        print(f" * Acc@1 {validate(val_loader, model):.3f}")
        scheduler.step()
        torch.save({"epoch": epoch, "state_dict": model.state_dict()}, "checkpoint.pth.tar")
    print(f"took {time.time() - start:.1f} s")


if __name__ == "__main__":
    main()
