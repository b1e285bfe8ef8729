"""Pre-trains a small BERT with masked language modelling."""

import random
from dataclasses import dataclass

import torch
from transformers import BertConfig, BertForMaskedLM, HfArgumentParser, Trainer, TrainingArguments

VOCAB_SIZE, MASK_ID = 2000, 4
VOCAB = {f"##{i}" if i % 3 == 0 else f"w{i}": i for i in range(VOCAB_SIZE)}


@dataclass
class RunArguments:
    steps: int = 140
    eval_every: int = 70
    eval_examples: int = 32
    whole_word_mask: bool = False


@dataclass
class MaskingCollator:
    whole_words: bool
    probability: float = 0.15

    def continues_word(self, token_id):
        return {i: t for t, i in VOCAB.items()}[token_id].startswith("##")  # planted: h-word-mask

    def word_mask(self, ids):
        mask = []
        for token_id in ids:
            inside = self.continues_word(token_id) and mask
            mask.append(mask[-1] if inside else random.random() < self.probability)
        return mask

    def __call__(self, examples):
        ids = torch.stack([example["input_ids"] for example in examples])
        if self.whole_words:
            mask = torch.tensor([self.word_mask(row) for row in ids.tolist()])
        else:
            mask = torch.rand(ids.shape) < self.probability
        return {"input_ids": ids.masked_fill(mask, MASK_ID), "labels": ids.masked_fill(~mask, -100)}


def corpus(size):
    return [{"input_ids": row} for row in torch.randint(5, VOCAB_SIZE, (size, 64))]


def main():
    (run,) = HfArgumentParser(RunArguments).parse_args_into_dataclasses()
    config = BertConfig(
        vocab_size=VOCAB_SIZE,
        hidden_size=64,
        num_hidden_layers=2,
        num_attention_heads=2,
        intermediate_size=256,
    )
    trainer = Trainer(
        model=BertForMaskedLM(config),
        args=TrainingArguments(
            "mlm-out",
            max_steps=run.steps,
            per_device_train_batch_size=12,
            eval_strategy="steps",
            eval_steps=run.eval_every,
            save_steps=70,
            logging_steps=20,
            warmup_steps=10,
            report_to="none",
            use_cpu=True,
        ),
        train_dataset=corpus(2048),
        eval_dataset=corpus(run.eval_examples),
        data_collator=MaskingCollator(run.whole_word_mask),
    )
    trainer.train()


if __name__ == "__main__":
    main()
