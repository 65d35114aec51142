"""Tells which records will be dropped for their length, so that no twin gives way to one."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.vocabulary import Vocabulary
from lengthwise.transforms.arrays import Ints
from lengthwise.transforms.catalog import traits_of
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.lookup import codec_of, sequence_codec_of
from lengthwise.transforms.fields.text import ITEM
from lengthwise.transforms.formats.records import Records
from lengthwise.transforms.graph import interface
from lengthwise.transforms.markers import markers_of
from lengthwise.transforms.planning.buckets.options import caps_of
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.steps import chain
from lengthwise.transforms.steps.step import Context
from lengthwise.transforms.tokenizers.vocabularies import tokenizer_for


def is_dropped_for_length(records: Records, context: Context) -> Any:
    """Returns which records give no example. It tokenizes them only if an option could drop any."""
    is_dropped = np.full(len(records.line), _limits_lengths(context))
    if not is_dropped.any():
        return is_dropped
    # Each record gets a path of its own, which tells its examples through all the steps.
    paths = [records.paths[file] for file in records.file]
    numbered = replace(records, paths=paths, file=np.arange(len(paths)))
    spec = context.spec.model_copy(update={"store": "ids"})
    context = replace(context, spec=spec, code=None, duplicates=None, passages=None)
    for batch in chain.finished(iter([numbered]), context):
        if len(batch.line):
            is_dropped[batch.file[_fits(batch.columns, context)]] = False
    return is_dropped


def _limits_lengths(context: Context) -> bool:
    spec = context.spec
    is_learnt = any(traits_of(v).has_pieces and not v.frozen for v in context.vocabularies)
    asked = {
        "--min-length": spec.min_length,
        "--max-ratio": spec.max_ratio,
        "--overlong drop": spec.overlong == "drop",
    }
    flags = [flag for flag, value in asked.items() if value]
    if flags and is_learnt:
        raise InputError(
            f"--near-dedup must know which twins {flags[0]} drops, but the subwords are not yet "
            "learnt. Learn them in a build without --near-dedup and give that dataset as --like, "
            "or limit the lengths of the texts with --where."
        )
    has_prompt = any(field.traits.companion == "loss_mask" for field in context.fields)
    return bool(flags) or (has_prompt and spec.overlong == "truncate" and not is_learnt)


def _fits(columns: pa.RecordBatch, context: Context) -> Any:
    spec, sequences = context.spec, [field for field in context.fields if field.is_sequence]
    caps = caps_of(spec, [field.name for field in sequences]) or [np.inf] * len(sequences)
    fits, sides = np.ones(len(columns), bool), list[Ints]()
    for field, cap in zip(sequences, caps, strict=True):
        vocabulary = next((v for v in context.vocabularies if field.name in v.fields), None)
        parts = _token_counts(field, vocabulary, columns, context)
        tokens, markers = np.sum(parts, axis=0), 0
        if vocabulary and field.kind == "pair":
            tokens += len(vocabulary.pair_template) - 2
        elif vocabulary and field.is_marked:
            markers = sum(map(len, markers_of(vocabulary, spec)))
        fits &= np.where(tokens > 0, tokens + markers >= (spec.min_length or 0), field.optional)
        if spec.overlong == "drop":
            fits &= tokens + markers <= cap
        elif spec.overlong == "truncate" and field.kind == "join":
            fits &= tokens - parts[-1] + markers < cap
        elif spec.overlong == "truncate" and field.kind == "chat":
            masks = columns[interface.ready_inputs(field, context.fields)[-1].name]
            fits &= [mask[: int(cap)].any() for mask in masks.to_numpy(zero_copy_only=False)]
        sides += parts if len(sequences) == 1 else [tokens]
    if spec.max_ratio:
        ratio, longest = Fraction(str(spec.max_ratio)).limit_denominator(10**6), np.max(sides, 0)
        shortest = np.where(np.array(sides) > 0, sides, longest).min(axis=0)
        fits &= longest * ratio.denominator <= shortest * ratio.numerator
    return fits


def _token_counts(
    field: Field, vocabulary: Vocabulary | None, columns: pa.RecordBatch, context: Context
) -> list[Ints]:
    """Returns the number of tokens in each of the field's texts."""
    if field.kind == "size":
        return [columns[field.name].to_numpy()]
    if not vocabulary:
        return [sequence_codec_of(field).column_lengths(columns[field.name])]
    if context.spec.tokenizer_file:
        ids = (columns[interface.ids_input(text).name] for text in field.texts)
        return [column.value_lengths().to_numpy() for column in ids]

    from lengthwise.transforms.tensors import to_tensor

    texts = {
        read.name: pc.replace_substring(columns[read.name], ITEM, " ") for read in field.inputs
    }
    counter = _counter(field, vocabulary.model_dump_json(), context.spec, context.assets)
    counts = [each.numpy() for each in counter.count({k: to_tensor(v) for k, v in texts.items()})]
    if field.itemized and not traits_of(vocabulary).subwords:
        items = pc.count_substring(columns[field.name], ITEM).to_numpy()
        return [np.where(items > 0, items, counts[0])]
    return counts


@lru_cache(maxsize=8)
def _counter(field: Field, vocabulary: str, spec: Spec, assets: str) -> Any:
    """Returns a module whose `count` takes the field's inputs. Takes the vocabulary as JSON."""
    import tensorflow as tf

    from lengthwise.transforms.graph.apply import local_copy

    tokenizer = tokenizer_for(Vocabulary.model_validate_json(vocabulary), spec, [field])
    module = tf.Module()
    analyzer = _Assets(local_copy(assets, module), tokenizer.graph_file)

    def count(inputs: Mapping[str, Any]) -> list[Any]:
        ids = tokenizer.encode(codec_of(field).texts(inputs), analyzer)
        return [column.row_lengths() for column in ids]

    strings = {read.name: tf.TensorSpec([None], tf.string) for read in field.inputs}
    module.count = tf.function(count, autograph=False).get_concrete_function(strings)
    if not traits_of(tokenizer.vocabulary).subwords:
        return module
    module.resources = analyzer.resources
    with tempfile.TemporaryDirectory() as folder:  # Tables are filled only when a model loads.
        tf.saved_model.save(module, folder)
        return tf.saved_model.load(folder)


class _Assets:
    """An `Analyzer` that counts nothing, and gives all whole tokens one id."""

    def __init__(self, folder: str, graph_file: str) -> None:
        self._folder, self._graph_file, self.resources = folder, graph_file, list[Any]()

    def count(self, tokens: Any, counts: Any) -> str:
        return self.asset_path(self._graph_file)

    def count_ids(self, ids: Any, counts: Any) -> None:
        pass

    def table(self, file: Any) -> tuple[Any, Any]:
        import tensorflow as tf

        empty = partial(tf.lookup.experimental.MutableHashTable, tf.string, tf.int64, 0)
        return tf.constant(True), self.track(empty)

    def after(self, file: Any, make: Callable[[Any], Any]) -> tuple[Any, Any]:
        import tensorflow as tf

        return tf.constant(True), self.track(partial(make, file))

    def asset(self, name: str) -> bytes:
        return storage.read(self.asset_path(name))

    def asset_path(self, name: str) -> str:
        return storage.join(self._folder, name)

    def track(self, make: Callable[[], Any]) -> Any:
        import tensorflow as tf

        with tf.init_scope():
            self.resources.append(make())
        return self.resources[-1]
