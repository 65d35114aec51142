"""Fine-tunes a chat model on packed conversations with Hugging Face's Trainer.

lengthwise build chats.jsonl -o sft --chat messages --pack 512 \\
  --tokenizer-file hf://HuggingFaceTB/SmolLM2-135M-Instruct
python examples/chat_trainer.py sft
"""

import argparse

from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

from lengthwise.dataset import Loader

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--steps", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=2, help="packed rows in a step")
    parser.add_argument("--learning-rate", type=float, default=1e-4)
    parser.add_argument("--output", default="tuned")
    given = parser.parse_args()

    loader = Loader(
        given.dataset, batch_size=given.batch_size, steps=given.steps, style="transformers"
    )
    arguments = TrainingArguments(
        given.output,
        max_steps=given.steps,
        learning_rate=given.learning_rate,
        logging_steps=1,
        per_device_train_batch_size=1,  # One of the loader's batches.
        accelerator_config={"dispatch_batches": False},
    )
    model = AutoModelForCausalLM.from_pretrained(given.model, dtype="float32")
    Trainer(model, arguments, data_collator=loader.collate, train_dataset=loader).train()
