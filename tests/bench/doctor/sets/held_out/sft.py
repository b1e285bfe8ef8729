"""Fine-tunes a toy Llama, and picks up from the last checkpoint if there is one."""

import argparse
import os

import torch
import transformers
from transformers.trainer_utils import get_last_checkpoint

parser = argparse.ArgumentParser()
parser.add_argument("--max-steps", type=int, default=70)
parser.add_argument("--save-steps", type=int, default=40)
parser.add_argument("--output-dir", default="runs")
cli = parser.parse_args()


class Conversations(torch.utils.data.Dataset):
    def __init__(self, n):
        self.tokens = torch.randint(0, 1000, (n, 64))

    def __len__(self):
        return len(self.tokens)

    def __getitem__(self, i):
        labels = self.tokens[i].clone()
        labels[:16] = -100
        return {"input_ids": self.tokens[i], "labels": labels}


transformers.set_seed(0)
model = transformers.LlamaForCausalLM(
    transformers.LlamaConfig(
        vocab_size=1000,
        hidden_size=96,
        intermediate_size=256,
        num_hidden_layers=2,
        num_attention_heads=4,
    )
)
args = transformers.TrainingArguments(
    output_dir=cli.output_dir,
    max_steps=cli.max_steps,
    per_device_train_batch_size=4,
    gradient_accumulation_steps=4,
    lr_scheduler_type="cosine",
    save_steps=cli.save_steps,
    logging_steps=10,
    disable_tqdm=True,
    report_to="none",
    use_cpu=True,
)
last = get_last_checkpoint(cli.output_dir) if os.path.isdir(cli.output_dir) else None
trainer = transformers.Trainer(model=model, args=args, train_dataset=Conversations(4096))
trainer.train(resume_from_checkpoint=last)
