"""JSON Lines documents to GPT-2's ids, with an end marker after each.

language_model.py trl|datatrove|gigatoken TOKENIZER_JSON CORPUS OUT
"""

import sys
from pathlib import Path

END, END_ID = "<|endoftext|>", 50256


def trl(tokenizer: str, corpus: Path, out: Path) -> None:
    """`datasets.map` on two processes, then rows of 2,048 by best fit, long documents split."""
    import datasets
    from tokenizers import Tokenizer
    from trl import pack_dataset

    loaded = []

    def to_ids(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        if not loaded:
            loaded.append(Tokenizer.from_file(tokenizer))
        return {"input_ids": [[*e.ids, END_ID] for e in loaded[0].encode_batch_fast(batch["text"])]}

    files = sorted(map(str, corpus.iterdir()))
    text = datasets.Dataset.from_json(files, cache_dir=str(out))
    ids = text.map(to_ids, batched=True, num_proc=2, remove_columns=text.column_names)
    pack_dataset(ids, 2048, "bfd_split", map_kwargs={"num_proc": 2})


def datatrove(tokenizer: str, corpus: Path, out: Path) -> None:
    """Shuffled documents end to end, in two tasks."""
    from datatrove.executor import LocalPipelineExecutor
    from datatrove.pipeline.readers import JsonlReader
    from datatrove.pipeline.tokens import DocumentTokenizer

    # With its default of 10,000 documents at a time, two tasks need over 24 GB.
    options = {"tokenizer_name_or_path": tokenizer, "eos_token": END, "batch_size": 100}
    write = DocumentTokenizer(str(out / "ids"), **options)
    steps = [JsonlReader(str(corpus)), write]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=str(out / "logs")).run()


def gigatoken(tokenizer: str, corpus: Path, out: Path) -> None:
    """One flat file, with no check, count, shuffle or packing: the ceiling."""
    import awkward
    import numpy as np
    import orjson
    from gigatoken import Tokenizer

    engine = Tokenizer(tokenizer)
    out.mkdir()
    with (out / "ids.bin").open("wb") as file:
        for path in sorted(corpus.iterdir()):
            texts = [orjson.loads(line)["text"] + END for line in path.read_bytes().splitlines()]
            awkward.to_numpy(awkward.flatten(engine.encode_batch(texts))).astype(np.uint16).tofile(
                file
            )


if __name__ == "__main__":
    name, tokenizer, corpus, out = sys.argv[1:]
    {"trl": trl, "datatrove": datatrove, "gigatoken": gigatoken}[name](
        tokenizer, Path(corpus), Path(out)
    )
