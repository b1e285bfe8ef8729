"""Segments synthetic tiles, with a data module and loader workers."""

import time

import lightning.pytorch as pl
import torch
import torch.nn.functional as F


class Tiles(torch.utils.data.Dataset):
    def __init__(self, count):
        self.count = count

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        image = torch.randn(3, 48, 48, generator=torch.Generator().manual_seed(index))
        return image, image.argmax(0)


class TileData(pl.LightningDataModule):
    def train_dataloader(self):
        return torch.utils.data.DataLoader(
            Tiles(720), batch_size=12, shuffle=True, num_workers=1, persistent_workers=True
        )

    def val_dataloader(self):
        return torch.utils.data.DataLoader(Tiles(36), batch_size=12)


class Segmenter(pl.LightningModule):
    def __init__(self):
        super().__init__()
        self.stem = torch.nn.Conv2d(3, 32, 3, padding=1)
        self.body = torch.nn.Conv2d(32, 32, 3, padding=1)
        self.head = torch.nn.Conv2d(32, 3, 1)

    def forward(self, x):
        return self.head(self.body(self.stem(x).relu()).relu())

    def training_step(self, batch, _):
        loss = F.cross_entropy(self(batch[0]), batch[1])
        self.log("loss", loss, on_epoch=True)
        return loss

    def validation_step(self, batch, _):
        self.log("pixel_accuracy", (self(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())


if __name__ == "__main__":
    trainer = pl.Trainer(
        max_epochs=2, accumulate_grad_batches=2, gradient_clip_val=1.0, enable_progress_bar=False
    )
    began = time.time()
    trainer.fit(Segmenter(), datamodule=TileData())
    print(f"took {time.time() - began:.1f} s")
