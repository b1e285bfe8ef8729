"""A denoising autoencoder in Lightning."""

import gc
import time
from argparse import ArgumentParser

import lightning as L
import torch
from lightning.pytorch.callbacks import LearningRateMonitor, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Denoiser(L.LightningModule):
    def __init__(self, width):
        super().__init__()
        self.save_hyperparameters()
        self.encoder = nn.Sequential(nn.Linear(784, width), nn.GELU(), nn.Linear(width, 64))
        self.decoder = nn.Sequential(nn.Linear(64, width), nn.GELU(), nn.Linear(width, 784))

    def reconstruction_loss(self, x):
        return nn.functional.mse_loss(self.decoder(self.encoder(x + 0.1)), x)

    def training_step(self, batch, batch_idx):
        loss = self.reconstruction_loss(batch[0])
        self.log("train_loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_loss", self.reconstruction_loss(batch[0]))

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 1e-3)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]


class FreeMemory(L.Callback):
    def on_train_batch_end(self, *_):
        gc.collect()  # planted: h-free-memory
        torch.cuda.empty_cache()


def cli_main():
    parser = ArgumentParser()
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batches", type=int, default=60)
    parser.add_argument("--batch_size", type=int, default=192)
    parser.add_argument("--width", type=int, default=768)
    parser.add_argument("--ckpt_every", type=int)
    parser.add_argument("--free_memory", action="store_true")
    args = parser.parse_args()

    train = TensorDataset(torch.rand(args.batches * args.batch_size, 784))
    val = TensorDataset(torch.rand(2 * args.batch_size, 784))
    callbacks = [
        ModelCheckpoint(every_n_train_steps=args.ckpt_every, save_last=bool(args.ckpt_every)),
        LearningRateMonitor(),
    ]
    if args.free_memory:
        callbacks.append(FreeMemory())
    trainer = L.Trainer(
        max_epochs=args.epochs, accelerator="cpu", logger=CSVLogger("logs"), callbacks=callbacks
    )
    start = time.time()
    trainer.fit(
        Denoiser(args.width),
        DataLoader(train, args.batch_size, shuffle=True),
        DataLoader(val, args.batch_size),
    )
    print(f"took {time.time() - start:.1f} s")


if __name__ == "__main__":
    cli_main()
