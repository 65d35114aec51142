"""The one `preprocessing_fn`: tokens, ids, lengths, drops and bucket numbers all come from here."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

import tensorflow as tf

from lengthwise.transforms.fields import Field
from lengthwise.transforms.fields.codec import SequenceCodec
from lengthwise.transforms.graph import interface
from lengthwise.transforms.planning.buckets.options import caps_of
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.tokenizers.tokenizer import Analyzer
from lengthwise.transforms.vocabulary import Vocabulary

NO_TAG = -1
"""The tag of `<s>` and `</s>`."""


class Analyzers(Protocol):
    """What only a pass over the whole corpus can tell. `part` is the input of that name."""

    def vocabulary(self, vocabulary: Vocabulary, part: tf.Tensor) -> Analyzer: ...

    def shapes(self, lengths: tf.Tensor, part: tf.Tensor) -> tf.Tensor:
        """The padded lengths of each bucket, as `[buckets, sequence fields]`."""


@tf.autograph.experimental.do_not_convert
def preprocess(
    spec: Spec,
    fields: Sequence[Field],
    vocabularies: Sequence[Vocabulary],
    analyzers: Analyzers,
    inputs: Mapping[str, Any],
) -> dict[str, Any]:
    """`interface` describes the inputs and the outputs."""
    part = inputs[interface.PART][:1]
    values = {field.name: inputs[field.name] for field in fields}
    for vocabulary in vocabularies:
        columns = [values[name] for name in vocabulary.fields]
        ids = vocabulary.implementation(spec).encode(
            columns, analyzers.vocabulary(vocabulary, part)
        )
        values |= zip(vocabulary.fields, ids, strict=True)

    sequences = [field for field in fields if field.is_sequence]
    tokens = tf.stack([f.sequence_codec.lengths(values[f.name]) for f in sequences], axis=1)
    lengths = tokens + [(spec.bos + spec.eos) * field.is_text for field in sequences]
    drops = _faults(fields, inputs, values, tokens)

    usable = ~(drops["empty"] | drops["tag_count"])
    if all(vocabulary.frozen for vocabulary in vocabularies if not vocabulary.tokenizer):
        usable &= ~drops["unseen_label"]
    shapes = analyzers.shapes(tf.boolean_mask(lengths, usable), part)
    if spec.pack:  # One bucket holds every example, even one that runs on over many rows.
        shapes = tf.maximum(shapes, tf.int64.max)

    caps = caps_of(spec, [field.name for field in sequences])
    overlong = tf.reduce_any(lengths > (caps or tf.int64.max), axis=1)
    drops["overlong"] = overlong & (spec.overlong == "drop")
    cuts = {}
    if caps and spec.overlong == "truncate":
        lengths, cuts = tf.minimum(lengths, caps), dict(zip(sequences, caps, strict=True))

    by_field = {name: vocabulary for vocabulary in vocabularies for name in vocabulary.fields}
    outputs = {field.key: tf.identity(values[field.name]) for field in fields if field.is_scalar}
    for field in (field for field in fields if not field.is_scalar):
        markers: list[int | None] = [None, None]
        if (owner := field if field.is_sequence else sequences[0]).is_text:
            own = by_field[field.name]
            markers = [own.bos, own.eos] if field.is_text else [NO_TAG, NO_TAG]
        before, after = markers[0] if spec.bos else None, markers[1] if spec.eos else None
        codec, cut = field.sequence_codec, cuts.get(owner)
        outputs[field.key] = _finish(codec, values[field.name], cut, before, after)
    outputs |= {field.length_key: lengths[:, index] for index, field in enumerate(sequences)}
    outputs[interface.BUCKET] = _bucket(lengths, shapes)
    outputs[interface.DROP] = _first([drops[reason] for reason in interface.DROP_REASONS])
    outputs[interface.TRUNCATED] = tf.cast(overlong & (spec.overlong == "truncate"), tf.int64)
    if caps and spec.overlong == "split":
        outputs |= _windows(caps[0], lengths[:, 0], shapes)
    return outputs


def _faults(
    fields: Sequence[Field], inputs: Mapping[str, Any], values: Mapping[str, Any], tokens: tf.Tensor
) -> dict[str, tf.Tensor]:
    empty = tf.reduce_any(tokens == 0, axis=1)
    tag_count = unseen = tf.zeros_like(empty)
    for field in (field for field in fields if field.is_labelled):
        ids = values[field.name]
        unseen |= (ids if field.is_scalar else tf.reduce_min(ids, axis=1)) < 0
        if not field.is_scalar:
            tag_count |= inputs[field.name].row_lengths() != tokens[:, 0]
    return {"empty": empty, "tag_count": tag_count, "unseen_label": unseen}


def _finish(codec: SequenceCodec, values: Any, cut: int | None, *markers: int | None) -> Any:
    """Truncates a sequence and puts its markers round it, so that `</s>` survives."""
    before, after = (
        [] if marker is None else [tf.fill([values.nrows(), 1], tf.constant(marker, tf.int64))]
        for marker in markers
    )
    if cut:
        values = codec.truncated(values, cut - len(before + after))
    return tf.concat([*before, values, *after], axis=1) if before or after else tf.identity(values)


def _bucket(lengths: tf.Tensor, shapes: tf.Tensor) -> tf.Tensor:
    """The first bucket that holds each row, or the number of buckets if none does."""
    if lengths.shape[1] == 1:
        return tf.searchsorted(shapes[:, 0], lengths[:, 0], out_type=tf.int64)
    fits = tf.reduce_all(lengths[:, None, :] <= shapes[None], axis=2)
    buckets = tf.shape(shapes, tf.int64)[0]
    return tf.reduce_min(tf.where(fits, tf.range(buckets), buckets), axis=1)


def _first(conditions: Sequence[tf.Tensor]) -> tf.Tensor:
    """For each row, 1 + the index of the first condition that holds, or 0."""
    code = tf.zeros_like(conditions[0], tf.int64)
    for number, condition in reversed(list(enumerate(conditions, 1))):
        code = tf.where(condition, tf.constant(number, tf.int64), code)
    return code


def _windows(cap: int, lengths: tf.Tensor, shapes: tf.Tensor) -> dict[str, Any]:
    starts = tf.ragged.range(0, lengths, tf.constant(cap, tf.int64))
    sizes = tf.minimum(tf.gather(lengths, starts.value_rowids()) - starts.values, cap)
    return {
        interface.WINDOW_LENGTHS: starts.with_values(sizes),
        interface.WINDOW_BUCKETS: starts.with_values(_bucket(sizes[:, None], shapes)),
    }
