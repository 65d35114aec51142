"""Loads the tokenizer that `--tokenizer-file` names, without TensorFlow."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tokenizers.pretrained import disk_cache, pretrained, tables
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained
from lengthwise.transforms.tokenizers.pretrained.rules import Rules, UnsupportedError, rules_of

TABLES = "tokenizer.tables"


@functools.lru_cache(maxsize=1)
def _parsed(*files: tuple[str, bytes]) -> Pretrained:
    """Caches the object, and with it what it has worked out, for all the stages of a process."""
    return Pretrained(dict(files))


@functools.lru_cache(maxsize=1)
def _rules(model: Pretrained, special_tokens: bool) -> Rules:
    name = "rules-with-special-tokens" if special_tokens else "rules"
    make = functools.partial(rules_of, model, special_tokens=special_tokens)
    return disk_cache.cached_value(name, model.files, Rules, make)


def pretrained_of(vocabulary: Vocabulary, asset: Callable[[str], bytes]) -> Pretrained:
    return _parsed(*((name, asset(name)) for name in vocabulary.assets))


def rules_for(model: Pretrained, spec: Spec) -> Rules:
    return _rules(model, special_tokens=bool(spec.special_tokens))


def read_model(
    path: str, vocabulary: Vocabulary, spec: Spec
) -> tuple[Vocabulary, dict[str, bytes]]:
    """Returns the vocabulary with the model's markers, and the files to save with the graph."""
    files = pretrained.read(path).files
    if spec.chat_template:
        files.pop(pretrained.TEMPLATE_ASSETS["tool_use"], None)
        files |= {pretrained.CHAT_TEMPLATE: storage.read_given(spec.chat_template)}
    model = _parsed(*files.items())
    model.source = path
    assets, unsupported = {vocabulary.name: vocabulary.encode(model.tokens)}, None
    try:
        rules_for(model, spec)
        assets[TABLES] = disk_cache.cached(
            "tables", files[pretrained.TOKENIZER], lambda: tables.tables_file(model)
        )
    except UnsupportedError as error:
        unsupported = str(error)
    facts = disk_cache.cached_value("facts", files, _Facts, lambda: _facts_of(model))
    changes = {"assets": tuple(model.files), "unsupported_in_graph_reason": unsupported}
    return vocabulary.model_copy(update=facts._asdict() | changes), assets | model.files


class _Facts(NamedTuple):
    """These are the fields of a `Vocabulary` that follow from the model's files."""

    size: int
    pad: int
    unk: int | None
    bos: int | None
    eos: int | None
    opening: tuple[int | str, ...]
    closing: tuple[int | str, ...]
    line_feed: int | None
    word_spaces: str
    pair: tuple[tuple[int | str, int], ...]


def _facts_of(model: Pretrained) -> _Facts:
    pad, unk, bos, eos = (model.id_of(role) for role in ("pad", "unk", "bos", "eos"))
    slots = [slot.content for slot in model.template()]
    text_at = slots.index("A")
    return _Facts(
        size=len(model.tokens),
        pad=next((id_ for id_ in (pad, eos) if id_ is not None), 0),
        unk=None if unk in (pad, bos, eos) else unk,  # GPT-2 has one token for them all.
        bos=bos,
        eos=eos,
        opening=tuple(slots[:text_at]),
        closing=tuple(slots[text_at + 1 :]),
        line_feed=model.line_feed(),
        word_spaces="all" if model.needs_leading_space() else "none",
        pair=model.template(pair=True),
    )


def check_raw_rows(spec: Spec, unsupported: str | None) -> None:
    if unsupported and spec.store == "raw":
        raise InputError(
            f"--store raw needs a tokenizer that the graph can hold, but {unsupported}."
        )
