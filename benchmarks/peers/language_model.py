"""Other tools' ways from JSON Lines documents or chats to a model's ids.

language_model.py recipe|lean|learn|ids|chats|trl|datatrove MODEL_FOLDER CORPUS OUT
"""

import json
import sys
from pathlib import Path


def end_marker(tokenizer: str) -> str:
    return json.loads(Path(tokenizer).with_name("tokenizer_config.json").read_text())["eos_token"]


def recipe(tokenizer: str, corpus: Path, out: Path) -> None:
    """The fastest that we know. It holds the corpus in memory, and adds and checks nothing."""
    import datasets
    import pyarrow as pa
    from gigatoken import JsonlFileSource, Tokenizer
    from trl import pack_dataset

    files = JsonlFileSource(sorted(map(str, corpus.iterdir())), field="text")
    rows = Tokenizer(tokenizer).encode_files(files).layout
    ids = pa.LargeListArray.from_arrays(rows.offsets.data, rows.content.data.view("int32"))
    documents = datasets.Dataset(pa.table({"input_ids": ids}), fingerprint="0")
    pack_dataset(documents, 2048, "bfd_split").shuffle(seed=0).save_to_disk(out)


def chats(tokenizer: str, corpus: Path, out: Path) -> None:
    """`apply_chat_template` on two processes, then rows of 4,096. It makes no loss masks."""
    import datasets
    from transformers import AutoTokenizer
    from trl import pack_dataset

    model = AutoTokenizer.from_pretrained(Path(tokenizer).parent)

    def to_ids(batch: dict[str, list]) -> dict[str, list[list[int]]]:
        return {"input_ids": model.apply_chat_template(batch["messages"], return_dict=False)}

    text = datasets.Dataset.from_json(sorted(map(str, corpus.iterdir())), cache_dir=str(out))
    ids = text.map(to_ids, batched=True, num_proc=2, remove_columns=text.column_names)
    pack_dataset(ids, 4096, map_kwargs={"num_proc": 2})


def trl(tokenizer: str, corpus: Path, out: Path) -> None:
    """`datasets.map` on two processes, then rows of 2,048 by best fit, long documents split."""
    import datasets
    from tokenizers import Tokenizer
    from trl import pack_dataset

    loaded, end = [], Tokenizer.from_file(tokenizer).token_to_id(end_marker(tokenizer))

    def to_ids(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        if not loaded:
            loaded.append(Tokenizer.from_file(tokenizer))
        return {"input_ids": [[*e.ids, end] for e in loaded[0].encode_batch_fast(batch["text"])]}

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
    options = {
        "tokenizer_name_or_path": tokenizer,
        "eos_token": end_marker(tokenizer),
        "batch_size": 100,
    }
    write = DocumentTokenizer(str(out / "ids"), **options)
    steps = [JsonlReader(str(corpus)), write]
    LocalPipelineExecutor(steps, tasks=2, workers=2, logging_dir=str(out / "logs")).run()


def lean(tokenizer: str, corpus: Path, out: Path) -> None:
    """Shuffled rows of 2,048 for each file, cut across documents. It checks and syncs nothing."""
    import numpy as np
    from gigatoken import JsonlFileSource, Tokenizer

    engine = Tokenizer(tokenizer)
    end = engine.encode(end_marker(tokenizer))[-1]
    out.mkdir(exist_ok=True)
    for path in sorted(corpus.iterdir()):
        documents = engine.encode_files(JsonlFileSource([str(path)], field="text")).layout
        ids = np.insert(documents.content.data, documents.offsets.data[1:], end)
        rows = ids[: len(ids) // 2048 * 2048].reshape(-1, 2048)
        rows[np.random.default_rng(0).permutation(len(rows))].tofile(out / path.stem)


def learn(tokenizer: str, corpus: Path, out: Path) -> None:
    """Learns 32,000 subwords. Then it encodes as `lean` does, with a model as a stand-in."""
    from gigatoken import JsonlFileSource, train_bpe

    train_bpe(JsonlFileSource(sorted(map(str, corpus.iterdir())), field="text"), 32_000, [])
    lean(tokenizer, corpus, out)


def ids(tokenizer: str, corpus: Path, out: Path) -> None:
    """The ids alone, which it does not even write. It is meant for `tokenizers` 1.0."""
    import orjson
    from tokenizers import Tokenizer

    engine = Tokenizer.from_file(tokenizer).compile()
    for path in sorted(corpus.iterdir()):
        engine.encode_batch([orjson.loads(line)["text"] for line in path.read_bytes().splitlines()])


if __name__ == "__main__":
    name, model, corpus, out = sys.argv[1:]
    peer = {each.__name__: each for each in (recipe, lean, learn, ids, chats, trl, datatrove)}[name]
    peer(str(Path(model, "tokenizer.json")), Path(corpus), Path(out))
