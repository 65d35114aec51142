"""For each kind of model, each batch's loss in transformers' style, and with its examples alone."""

import json
import sys

import numpy as np
import torch
import transformers as t

from lengthwise.dataset import Loader

SIZES = {"vocab_size": 400, "hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 2, "initializer_range": 0.5}
MODELS = {
    "causal": lambda: t.LlamaForCausalLM(t.LlamaConfig(**SIZES)),
    "classifier": lambda: t.BertForSequenceClassification(t.BertConfig(num_labels=3, **SIZES)),
    "tagger": lambda: t.BertForTokenClassification(t.BertConfig(num_labels=3, **SIZES)),
    "translator": lambda: t.T5ForConditionalGeneration(
        t.T5Config(vocab_size=400, d_model=16, d_ff=16, num_layers=1, decoder_start_token_id=0)
    ),
}


def examples(batch):
    """Of a batch in the usual style: each one's values, with no padding."""
    for row in np.flatnonzero(batch["row_mask"]):
        for segment in range(batch["example_mask"][row].sum() if "example_mask" in batch else 1):
            example = {}
            for key, owner in (("text", "text"), ("tags", "text"), ("other", "other")):
                if f"{key}_ids" in batch:
                    ids = batch[f"{key}_ids"][row][: batch[f"{owner}_length"][row]]
                    if "example_mask" in batch:
                        ids = ids[batch[f"{owner}_segments"][row][: len(ids)] == segment + 1]
                    example[key] = ids.tolist()
            if "label" in batch:
                example["label"] = [int(batch["label"][row].ravel()[segment])]
            yield example


def alone(model, kind, batch):
    key = {"causal": "text", "classifier": "label", "tagger": "tags", "translator": "other"}[kind]
    total = targets = 0
    for example in examples(batch):
        if count := len(example[key]) - (kind == "causal"):
            ids, labels = torch.tensor([example["text"]]), torch.tensor([example[key]])
            total += count * model(input_ids=ids, labels=labels).loss.item()
            targets += count
    return total / targets


losses = {}
torch.manual_seed(0)
for kind, path in json.loads(sys.argv[1]).items():
    model, styled = MODELS[kind]().eval(), Loader(path, batch_size=4, style="transformers")
    losses[kind] = (
        [model(**{k: torch.from_numpy(v) for k, v in b.items()}).loss.item() for b in styled],
        [alone(model, kind, batch) for batch in Loader(path, batch_size=4)],
    )
print(json.dumps(losses))
