"""The Hugging Face Trainer: a small GPT-2 learns to write handwritten digits, pixel by pixel."""

import digits
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

from beholder_hooks.torch import BeholderTrainerCallback

args = digits.arguments("hugging_face_trainer")
model = GPT2LMHeadModel(
    GPT2Config(vocab_size=17, n_positions=64, n_embd=64, n_layer=2, n_head=4, bos_token_id=0, eos_token_id=0)
)
texts = (digits.IMAGES.reshape(-1, 64) * 16).astype(int).tolist()
data = [{"input_ids": text, "labels": text} for text in texts]

settings = TrainingArguments(
    args.logdir, max_steps=args.steps, learning_rate=1e-3, save_strategy="no", report_to="none"
)
# The run is stored in output_dir/_beholder, which push_to_hub does not upload.
Trainer(model, settings, train_dataset=data, callbacks=[BeholderTrainerCallback()]).train()
