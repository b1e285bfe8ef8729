"""Tiny jobs under Trainer, Lightning and Accelerate, as their manuals have them."""

import time

import torch


class Points(torch.utils.data.Dataset):
    def __init__(self, count, poisoned=None):
        self.count, self.poisoned = count, poisoned

    def __len__(self):
        return self.count

    def __getitem__(self, index):
        value = float("nan") if index == self.poisoned else index / self.count
        return {"inputs": torch.full([4], value), "labels": torch.ones(1)}


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)

    def forward(self, inputs, labels):
        time.sleep(0.002 if self.training else 0.05)
        return {"loss": (self.layer(inputs) - labels).square().mean()}


def with_trainer(steps, resume=None, poisoned=None):
    """Gives the loss that it logged for each step."""
    import transformers

    arguments = transformers.TrainingArguments(
        "out",
        max_steps=steps,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=2,
        logging_steps=1,
        eval_strategy="steps",
        eval_steps=8,
        save_steps=8,
        report_to=[],
        disable_tqdm=True,
        use_cpu=True,
    )
    trainer = transformers.Trainer(
        Model(), arguments, train_dataset=Points(20, poisoned), eval_dataset=Points(32)
    )
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train(resume_from_checkpoint=resume)
    history = trainer.state.log_history
    return [(entry["step"], entry["loss"]) for entry in history if "loss" in entry]


def with_lightning(lightning, steps, resume=None, logger=False):
    logged = []

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            loss = self.model(**batch)["loss"]
            self.log("train_loss", loss)
            logged.append((self.global_step, loss.item()))
            return loss

        def validation_step(self, batch):
            self.log("val_loss", self.model(**batch)["loss"], batch_size=8)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.125)

    saver = lightning.callbacks.ModelCheckpoint("out", "{step}", every_n_train_steps=8)
    trainer = lightning.Trainer(
        max_steps=steps,
        accumulate_grad_batches=2,
        val_check_interval=7,
        logger=logger,
        log_every_n_steps=1,
        callbacks=[saver],
        enable_progress_bar=False,
        enable_model_summary=False,
        accelerator="cpu",
    )
    loaders = (torch.utils.data.DataLoader(Points(16), size) for size in (2, 8))
    trainer.fit(Module(), *loaders, ckpt_path=resume)
    return logged


def with_accelerate(steps, resume=None, prepares_data=True):
    import accelerate

    accelerator = accelerate.Accelerator(gradient_accumulation_steps=2, cpu=True)
    model = Model()
    model, optimizer = accelerator.prepare(model, torch.optim.Adam(model.parameters()))
    loader, held_out = (torch.utils.data.DataLoader(Points(16), size) for size in (2, 8))
    if prepares_data:
        loader, held_out = accelerator.prepare(loader, held_out)
    done, logged = resume or 0, []
    if resume:
        accelerator.load_state("state")
    while done < steps:
        model.train()
        for batch in loader:
            with accelerator.accumulate(model):
                loss = model(**batch)["loss"]
                accelerator.backward(loss)
                optimizer.step()
                optimizer.zero_grad()
            if accelerator.sync_gradients:
                done += 1
                accelerator.log({"loss": loss.detach()}, step=done)
                logged.append((done, loss.item()))
            if done == steps:
                break
        model.eval()
        for batch in held_out:
            model(**batch)
        accelerator.save_state("state")
    accelerator.end_training()
    return logged
