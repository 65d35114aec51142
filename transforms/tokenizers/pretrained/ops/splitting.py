"""Splits text into the pieces that a model encodes one by one.

Regular expressions are slow, and most of a batch repeats. So bytes are compared to cut the text
into chunks, at places that change no token, and the slow steps see each distinct chunk once.
"""

from typing import Any

import numpy as np
import tensorflow as tf

from lengthwise.transforms.columns.tensors import ragged, rows_of, take
from lengthwise.transforms.tokenizers import cuts
from lengthwise.transforms.tokenizers.pretrained.characters import SPACES
from lengthwise.transforms.tokenizers.pretrained.ops import normalizing, strings
from lengthwise.transforms.tokenizers.pretrained.ops.lookup import ABSENT, Tables
from lengthwise.transforms.tokenizers.pretrained.patterns import AROUND, CUT, Rewrites
from lengthwise.transforms.tokenizers.pretrained.rules import Added, Metaspace, Rules
from lengthwise.transforms.tokenizers.slicing import index_in_slices, split_in_slices
from lengthwise.transforms.tokenizers.splitting import Indexed, SplitText, offsets, refined

_BETWEEN_CLUSTERS = ((f"[!-~\u0400-\u0482\u3002{cuts.HAN}]", "[ \n]"),)
"""These places always end a grapheme cluster, so text is normalised in slices between them."""


def split(text: tf.Tensor, rules: Rules, tables: Tables) -> SplitText:
    """Returns the pieces. `tables` may be empty unless there are added tokens or a normalizer."""
    if not (rules.added or rules.metaspace):
        return _split(_prefixed(text) if rules.prefix_space else text, rules, tables)
    text, metaspace = strings.valid(text), rules.metaspace
    parts = ragged(text, tf.range(tf.size(text, tf.int64) + 1))
    added = tf.fill(tf.shape(text), tf.constant(ABSENT, tf.int64))
    for normalized in (False, True):
        if normalized and metaspace:
            parts = ragged(_normalized(parts.values, metaspace, tables), parts.row_splits)
        for stage in (stage for stage in rules.added if stage.normalized == normalized):
            finer, added = _find_added(parts.values, added, stage, tables)
            parts = strings.regrouped(finer, parts)
    text = _rewritten(parts.values, metaspace.spacing if metaspace else ())
    if metaspace and metaspace.first_only:
        firsts = parts.row_starts()[:, None]
        text = tf.tensor_scatter_nd_update(text, firsts, _prefixed(tf.gather_nd(text, firsts)))
    elif rules.prefix_space:
        text = _prefixed(text)
    pieces = _split(text, rules, tables)

    def place(ids: tf.RaggedTensor) -> tf.RaggedTensor:
        ids, is_text = pieces.place(ids), added == ABSENT
        added_at = tf.size(ids.values, tf.int64) + tf.range(tf.size(added, tf.int64))
        starts = tf.where(is_text, ids.row_starts(), added_at)
        sizes = tf.where(is_text, ids.row_lengths(), tf.ones_like(added_at))
        return strings.regrouped(take(tf.concat([ids.values, added], 0), starts, sizes), parts)

    return pieces._replace(place=place) if rules.added else pieces


def _find_added(
    parts: tf.Tensor, ids: tf.Tensor, stage: Added, tables: Tables
) -> tuple[tf.RaggedTensor, tf.Tensor]:
    """Splits `parts` at added tokens. An added token becomes a part with an id and no text."""
    cut = tf.raw_ops.StringSplitV2(input=strings.rewrite(parts, stage.pattern, AROUND), sep=CUT)
    owners, is_token = cut.indices[:, 0], cut.indices[:, 1] % 2 == 1
    added = tables["added"].lookup(tf.where(is_token, cut.values, CUT))
    text = tf.where(is_token, "", cut.values)
    sides = (stage.strip_left, -1, f"[{SPACES}]+$"), (stage.strip_right, 1, f"^[{SPACES}]+")
    for stripping, shift, spaces in sides:
        if stripping:
            tokens = tf.where(tf.reduce_any(added[:, None] == stripping, axis=1)) + shift
            stripped = strings.rewrite(tf.gather_nd(text, tokens), spaces, b"")
            text = tf.tensor_scatter_nd_update(text, tokens, stripped)
    return strings.by_row(text, owners, tf.size(parts)), tf.minimum(added, tf.gather(ids, owners))


def _normalized(text: tf.Tensor, metaspace: Metaspace, tables: Tables) -> tf.Tensor:
    if metaspace.precompiled:
        needed = ((name, tables[name]) for name in ("images", "charsmap"))
        chunks, indices = index_in_slices(text, _BETWEEN_CLUSTERS, _precompiled, *needed)
        chunks = tf.gather(chunks, indices.values)
        text = tf.strings.unsorted_segment_join(chunks, rows_of(indices), tf.size(text))
    return _rewritten(text, metaspace.normalizing)


def _precompiled(text: tf.Tensor, *tables: tuple[str, Any]) -> Indexed:
    """Normalises each distinct chunk. A cluster ends between printable ASCII and white space."""
    safe = np.zeros((256, 256), np.bool_)
    safe[0x21:0x7F, list(b" \t\r\n")] = True
    chunks = _chunks(text, safe.tobytes())
    distinct, indices = tf.unique(chunks.values)
    normalized = normalizing.precompiled(distinct, dict(tables))
    return normalized, ragged(indices, chunks.row_splits)


def _rewritten(text: tf.Tensor, rewrites: Rewrites) -> tf.Tensor:
    for pattern, replacement in rewrites:
        text = strings.rewrite(text, pattern, replacement)
    return text


def _prefixed(text: tf.Tensor) -> tf.Tensor:
    first = tf.strings.substr(text, 0, 1)
    return tf.strings.join([tf.where((first == " ") | (first == ""), "", " "), text])


def _split(text: tf.Tensor, rules: Rules, tables: Tables) -> SplitText:
    needed = tables.items() if rules.normalizer else ()
    return split_in_slices(text, rules.places, _indexed, rules, *needed)


def _indexed(text: tf.Tensor, rules: Rules, *tables: tuple[str, Any]) -> Indexed:
    return refined(
        _chunks(text, rules.safe_cuts), lambda chunks: _pieces(chunks, rules, dict(tables))
    )


def _pieces(chunks: tf.Tensor, rules: Rules, tables: Tables) -> tf.RaggedTensor:
    marked = strings.valid(chunks)
    if rules.normalizer:
        normalize = normalizing.nfc if rules.normalizer == "nfc" else normalizing.images
        marked = normalize(marked, tables)
    marked = _rewritten(marked, rules.rewrites)
    cut = tf.raw_ops.StringSplit(input=marked, delimiter=CUT, skip_empty=True)
    return strings.by_row(cut.values, cut.indices[:, 0], tf.size(chunks))


def _chunks(text: tf.Tensor, safe_cuts: bytes) -> tf.RaggedTensor:
    whole, bounds = strings.joined(text), offsets(strings.lengths(text))
    data = tf.pad(strings.bytes_of(whole), [[1, 1]])
    is_cut = tf.gather(np.frombuffer(safe_cuts, np.bool_), data[:-1] * 256 + data[1:])
    is_cut = tf.tensor_scatter_nd_update(is_cut, bounds[:, None], tf.ones_like(bounds, tf.bool))
    cuts = strings.where(is_cut)
    chunks = tf.strings.substr(whole, cuts[:-1], cuts[1:] - cuts[:-1])
    return ragged(chunks, tf.searchsorted(cuts, bounds, out_type=tf.int64))
