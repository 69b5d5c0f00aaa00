"""A small real Hugging Face job."""

import torch
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments, set_seed

from tests.support.torch_jobs import IMAGES

TEXTS = (IMAGES[:64].flatten(1)[:, 16:32] * 16).to(torch.int64).tolist()


def trainer(output_dir, *callbacks, **settings):
    set_seed(0)
    sizes = {"vocab_size": 17, "n_positions": 16, "n_embd": 16, "n_layer": 2, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(str(output_dir), **{"max_steps": 6, "learning_rate": 1e-2, **quiet, **settings})
    data = [{"input_ids": text, "labels": text} for text in TEXTS]
    return Trainer(model, arguments, train_dataset=data, callbacks=list(callbacks))
