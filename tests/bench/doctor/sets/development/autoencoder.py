"""An autoencoder under Lightning."""

import argparse
import json
import os
import urllib.request

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger, Logger
from torch import nn
from torch.utils.data import DataLoader


class Dashboard(Logger):
    name, version = "dashboard", 0

    def log_hyperparams(self, params):
        pass

    def log_metrics(self, metrics, step=None):
        body = json.dumps({"step": step, **metrics}).encode()
        urllib.request.urlopen(
            os.environ["SERVER_URL"], body
        ).close()  # planted: lightning-remote-logger


class AutoEncoder(L.LightningModule):
    def __init__(self, options):
        super().__init__()
        self.options = options
        self.net = nn.Sequential(nn.Linear(256, 512), nn.ReLU(), nn.Linear(512, 256))

    def training_step(self, batch, index):
        if self.global_step == self.options.ragged_at:
            batch = batch[..., 1:]
        loss = nn.functional.mse_loss(self.net(batch), batch)  # planted: lightning-raises
        self.log("loss", loss, prog_bar=True)
        return loss

    def validation_step(self, batch, index):
        self.log("val_loss", nn.functional.mse_loss(self.net(batch), batch))

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters())


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--batches", type=int, default=80)
    parser.add_argument("--validate-every", type=int)
    parser.add_argument("--dashboard", action="store_true")
    parser.add_argument("--resume", action="store_true")
    parser.add_argument("--ragged-at", type=int)
    options = parser.parse_args()

    clips = torch.randn(64, 128, 256)
    train = DataLoader([clips[i % 64] for i in range(8 * options.batches)], batch_size=8)
    validation = DataLoader(list(clips) * 2, batch_size=8)
    trainer = L.Trainer(
        accelerator="cpu",
        max_epochs=options.epochs,
        val_check_interval=options.validate_every,
        logger=Dashboard() if options.dashboard else CSVLogger("logs"),
        log_every_n_steps=1 if options.dashboard else 20,
        callbacks=[ModelCheckpoint("checkpoints", save_last=True)],
    )
    start = "checkpoints/last.ckpt" if options.resume else None
    trainer.fit(AutoEncoder(options), train, validation, ckpt_path=start)
    print("ended at step", trainer.global_step)


if __name__ == "__main__":
    main()
