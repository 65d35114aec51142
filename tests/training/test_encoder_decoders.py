"""A T5 of transformers on span corruption, in a Python that has PyTorch and no TensorFlow."""

import subprocess

import pytest
from models import T5, model_files
from support import lines, sentences

pytestmark = pytest.mark.slow

PROGRAM = """
import sys
import torch
import transformers as t
from lengthwise.dataset import Loader
from lengthwise.dataset.hf import Trainer

path, folder = sys.argv[1:]
sizes = {"vocab_size": 404, "d_model": 16, "d_ff": 16, "num_layers": 1, "dropout_rate": 0.0}
model = t.T5ForConditionalGeneration(t.T5Config(decoder_start_token_id=0, **sizes))

total = terms = 0
for batch in Loader(path, "valid", batch_size=1, style="transformers", shuffle=False):
    for ids, real, labels in zip(*map(torch.as_tensor, batch.values())):
        labels = labels[labels >= 0]
        total += model(ids[real > 0][None], labels=labels[None]).loss.item() * len(labels)
        terms += len(labels)
arguments = t.TrainingArguments(folder, max_steps=30, learning_rate=0.02, use_cpu=True)
trainer = Trainer(model, arguments, train_dataset=path, eval_dataset=path)
before = trainer.evaluate()["eval_loss"]
assert abs(before - total / terms) < 1e-3, (before, total / terms)
trainer.train()
assert trainer.evaluate()["eval_loss"] < before - 1
"""


def test_the_trainer_has_the_loss_of_each_example_alone_and_lowers_it(built, provided, tmp_path):
    python, files = provided("LENGTHWISE_TEST_TORCH"), {"a.txt": lines(sentences(200, words=9))}
    options = {"inputs": "{dir}/a.txt", "tokenizer_file": "{dir}/model", "holdout": "valid=0.2"}
    out = built(files | model_files(T5), pack=64, **options)
    done = subprocess.run([python, "-c", PROGRAM, out, tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
