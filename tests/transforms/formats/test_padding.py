"""Token ids that were saved with padding, and with the mask that marks it."""

import csv
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lengthwise.transforms.checks.probing import probe_records
from lengthwise.transforms.formats.reading import from_records
from lengthwise.transforms.options.spec import Spec

IDS = [[5, 9, 7], [9], [1, 2, 3, 4]]
TAGS = [[1, 0, 2], [2], [0, 0, 1, 1]]
COLUMNS = {
    "input_ids": [[5, 9, 7, 9], [9, 9, 9, 9], [1, 2, 3, 4]],
    "attention_mask": [[1, 1, 1, 0], [0, 0, 0, 1], [1, 1, 1, 1]],
    "labels": [[1, 0, 2, -100], [-100, -100, -100, 2], [0, 0, 1, 1]],
}
RECORDS = pa.table(COLUMNS).to_pylist()


def write_table(path, spell):
    with path.open("w") as file:
        csv.writer(file).writerows([COLUMNS, *(map(spell, row.values()) for row in RECORDS)])


def write_tfrecord(path):
    import tensorflow as tf

    with tf.io.TFRecordWriter(str(path)) as writer:
        for record in RECORDS:
            features = (example := tf.train.Example()).features.feature
            for name, values in record.items():
                features[name.replace("attention", "input")].int64_list.value.extend(values)
            writer.write(example.SerializeToString())


FLAGS = COLUMNS | {"attention_mask": np.array(COLUMNS["attention_mask"], bool).tolist()}
WRITERS = {
    "a.parquet": lambda path: pq.write_table(pa.table(COLUMNS), path),
    "flags.parquet": lambda path: pq.write_table(pa.table(FLAGS), path),
    "a.jsonl": lambda path: path.write_text("\n".join(map(json.dumps, RECORDS))),
    "columns.json": lambda path: path.write_text(json.dumps(FLAGS)),
    "lists.csv": lambda path: write_table(path, str),
    "spaces.csv": lambda path: write_table(path, lambda values: " ".join(map(str, values))),
    "a.npz": lambda path: np.savez(path, **COLUMNS),
    "a.tfrecord": write_tfrecord,
}


@pytest.mark.parametrize("option", ["tags", "targets"])
@pytest.mark.parametrize("name", WRITERS)
def test_the_mask_takes_the_padding_out_of_ids_and_tags(load, tmp_path, name, option):
    WRITERS[name](tmp_path / name)
    result = load(tmp_path / name, ids="input=input_ids", **{option: "labels"})
    assert (result["input"], result["labels"], result.rejects) == (IDS, TAGS, [])


def test_each_file_and_each_record_has_its_own_mask_or_none(load, tmp_path):
    pq.write_table(pa.table({"ids": [[8, 0]]}), tmp_path / "a.parquet")
    records = [
        {"ids": [8, -1], "attention_mask": [1, 0]},
        {"ids": [8, 0], "attention_mask": [1]},
        {"ids": [8, 0]},
    ]
    (tmp_path / "b.jsonl").write_text("\n".join(map(json.dumps, records)))
    result = load(tmp_path, ids="ids")
    assert (result["ids"], result.rejected) == ([[8, 0], [8], [8, 0]], [(2, "wrong_mask")])


def test_each_field_of_ids_has_the_mask_of_its_name(load, save):
    record = {"a_input_ids": [1, 0], "a_attention_mask": [1, 0], "labels": [3, 4]}
    record |= {"b_input_ids": [0, 2], "b_attention_mask": [0, 1], "attention_mask": [1, 0]}
    ids = ["labels", "a=a_input_ids", "b=b_input_ids"]
    result = load(save("a.jsonl", json.dumps(record)), ids=ids)
    assert result.rows == [{"labels": [3, 4], "a": [1], "b": [2]}]


def test_the_padding_stays_if_the_mask_is_a_field(load, tmp_path):
    WRITERS["a.parquet"](path := tmp_path / "a.parquet")
    assert (
        load(path, ids="input=input_ids", targets="mask=attention_mask")["input"]
        == COLUMNS["input_ids"]
    )


def test_records_in_memory_lose_their_padding_too():
    fields = probe_records(Spec(output="/nowhere", ids="input=input_ids"), RECORDS)
    assert from_records(RECORDS, fields, "rows").columns["input"].to_pylist() == IDS
