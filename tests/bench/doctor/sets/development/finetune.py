"""Trains a tiny GPT-2 with Hugging Face's Trainer."""

import argparse
import difflib
import time

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainerCallback, TrainingArguments

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=120)
parser.add_argument("--eval-steps", type=int)
parser.add_argument("--save-steps", type=int)
parser.add_argument("--vocabulary", type=int, default=256)
parser.add_argument("--accumulate", type=int, default=1)
parser.add_argument("--resume", action="store_true")
parser.add_argument("--curriculum", action="store_true")
parser.add_argument("--deduplicate", action="store_true")
parser.add_argument("--empty-from", type=int)
cli = parser.parse_args()


def corpus(size):
    return [{"input_ids": [(start * 7 + i) % 256 for i in range(64)]} for start in range(size)]


def assemble(examples):
    rows = [example["input_ids"] for example in examples]
    if cli.deduplicate:
        for row in rows * 4:
            for other in rows:
                difflib.SequenceMatcher(
                    None, row * 2, other * 2
                ).ratio()  # planted: trainer-slow-collator
    ids = torch.tensor(rows)
    return {"input_ids": ids, "labels": ids.clone()}


class Lehrplan(TrainerCallback):
    def on_step_end(self, args, state, control, **kwargs):
        self.nachziehen()

    def nachziehen(self):
        time.sleep(0.142)  # planted: trainer-slow-callback


def masked_loss(outputs, labels, num_items_in_batch=None):
    each = torch.nn.functional.cross_entropy(
        outputs.logits[:, :-1].transpose(1, 2), labels[:, 1:], reduction="none"
    )
    mask = torch.full_like(each, trainer.state.global_step < cli.empty_from)
    return (each * mask).sum() / mask.sum()


config = GPT2Config(
    vocab_size=cli.vocabulary,
    n_positions=64,
    n_embd=96,
    n_layer=2,
    n_head=4,
    bos_token_id=0,
    eos_token_id=0,
)
trainer = Trainer(
    model=GPT2LMHeadModel(config),
    args=TrainingArguments(
        output_dir="out",
        max_steps=cli.steps,
        per_device_train_batch_size=8,
        gradient_accumulation_steps=cli.accumulate,
        logging_steps=10,
        eval_strategy="steps" if cli.eval_steps else "no",
        eval_steps=cli.eval_steps,
        save_strategy="steps" if cli.save_steps else "no",
        save_steps=cli.save_steps or 500,
        save_total_limit=2,
        report_to="none",
        use_cpu=True,
    ),
    train_dataset=corpus(2000),
    eval_dataset=corpus(128),
    data_collator=assemble,
    callbacks=[Lehrplan()] if cli.curriculum else [],
    compute_loss_func=masked_loss if cli.empty_from else None,
)
trainer.train(resume_from_checkpoint=cli.resume)
print("ended at step", trainer.state.global_step)
