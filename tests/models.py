"""The files of made-up models, whose tokenizers have the words `w0` to `w299`."""

import json

from tokenizers import Tokenizer, models, pre_tokenizers, processors

WORDS = [f"w{n}" for n in range(300)]
PAD, END, UNK, START = range(4)
SENTINELS = list(range(403, 303, -1))
"""These are the ids of `<extra_id_0>` and those that follow, which count down as T5's do."""


def word_tokenizer(extra=(), single="$A </s>", pair="$A </s> $B </s>"):
    special = ["<pad>", "</s>", "<unk>", "<s>"]
    tokens = [*special, *WORDS, *extra]
    made = Tokenizer(models.WordLevel({token: n for n, token in enumerate(tokens)}, "<unk>"))
    made.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    made.add_special_tokens([*special, *extra])
    markers = [("</s>", END), ("<s>", START)]
    made.post_processor = processors.TemplateProcessing(single, pair, markers)
    return made


T5 = word_tokenizer([f"<extra_id_{n}>" for n in reversed(range(100))])
BART = word_tokenizer(["<mask>"], "<s> $A </s>", "<s> $A </s> </s> $B </s>")
"""RoBERTa has the same one."""
GPT = word_tokenizer((), "$A", "$A $B")


def model_files(tokenizer, **config):
    files = {"model/tokenizer.json": tokenizer.to_str()}
    return files | ({"model/config.json": json.dumps(config)} if config else {})
