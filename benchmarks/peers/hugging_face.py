"""Hugging Face: `tokenizers` trains a vocabulary, then `datasets.map` encodes on two processes.

hugging_face.py STEP MODEL CORPUS OUT, where STEP is train, encode or both. CORPUS has plain text,
or JSON Lines with the key `text`. MODEL is words, wordpiece, or a WordPiece vocabulary to load.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import orjson
import tokenizers
from tokenizers import Tokenizer, models, pre_tokenizers

RESERVED = ["<pad>", "<unk>", "<s>", "</s>"]


def documents(files: list[str]) -> Iterator[str]:
    for name in files:
        with open(name, "rb") as file:
            yield from (orjson.loads(line)["text"] for line in file)


def train(model: str, files: list[str], path: Path) -> None:
    from tokenizers import normalizers, trainers

    settings = {"vocab_size": 32_000, "special_tokens": RESERVED, "show_progress": False}
    if model == "words":
        tokenizer = Tokenizer(models.WordLevel(unk_token="<unk>"))
        tokenizer.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
        trainer = trainers.WordLevelTrainer(**settings)
    else:
        learns = model == "wordpiece"
        ready = None if learns else models.WordPiece.from_file(model, unk_token="[UNK]")
        tokenizer = Tokenizer(ready or models.WordPiece(unk_token="<unk>"))
        tokenizer.normalizer = normalizers.BertNormalizer(lowercase=False)
        tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
        trainer = trainers.WordPieceTrainer(**settings) if learns else None
    if trainer and files[0].endswith(".jsonl"):
        tokenizer.train_from_iterator(documents(files), trainer)
    elif trainer:
        tokenizer.train(files, trainer)
    path.parent.mkdir()
    tokenizer.save(str(path))


def encode(files: list[str], path: Path) -> None:
    import datasets

    loaded = []

    def to_ids(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        if not loaded:
            tokenizer = Tokenizer.from_file(str(path))
            old = tokenizers.__version__.startswith("0.")
            loaded.append(tokenizer.encode_batch_fast if old else tokenizer.compile().encode_batch)
        return {"ids": [encoding.ids for encoding in loaded[0](batch["text"])]}

    is_json = files[0].endswith(".jsonl")
    read = datasets.Dataset.from_json if is_json else datasets.Dataset.from_text
    text = read(files, cache_dir=str(path.parent / "cache"))
    text.map(to_ids, batched=True, num_proc=2, remove_columns=text.column_names)


if __name__ == "__main__":
    step, model, corpus, out = sys.argv[1:]
    inputs, saved = sorted(map(str, Path(corpus).iterdir())), Path(out, "tokenizer.json")
    if step != "encode":
        train(model, inputs, saved)
    if step != "train":
        encode(inputs, saved)
