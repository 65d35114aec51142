"""Markers are the special tokens that are put before and after a text."""

from collections.abc import Sequence

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.texts import PlainText
from lengthwise.transforms.options.planning import caps_of
from lengthwise.transforms.options.spec import Spec


def markers_of(vocabulary: Vocabulary, spec: Spec) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Returns the ids that go before each text, and those that go after it."""
    before = vocabulary.opening or (() if vocabulary.bos is None else (vocabulary.bos,))
    after = vocabulary.closing or (() if vocabulary.eos is None else (vocabulary.eos,))
    return before if spec.bos else (), after if spec.eos else ()


def start_of(
    field: Field, fields: Sequence[Field], vocabulary: Vocabulary | None, spec: Spec
) -> int | None:
    """Returns the id that a reader must put before a text for a decoder to predict all of it.

    Only a text that is predicted from another sequence has one, and only if it does not start with
    that id already.
    """
    if not isinstance(field, PlainText) or sum(other.is_sequence for other in fields) < 2:
        return None
    if vocabulary is None:
        return 0  # Bytes have no markers, and this is their padding.
    before, _ = markers_of(vocabulary, spec)
    ids = vocabulary.decoder_start, *before, vocabulary.bos, vocabulary.eos, vocabulary.pad
    start = next((id_ for id_ in ids if id_ is not None), 0)
    return None if start in before[:1] else start


def marks_windows(vocabulary: Vocabulary | None) -> bool:
    """Returns whether each window of a split text gets the markers, as an encoder needs.

    A dataset of format 2 has no `opening`, and keeps its windows as they were.
    """
    if vocabulary is None or vocabulary.opening is None:
        return False
    return bool(vocabulary.masking or vocabulary.spans)


def with_default_markers(
    spec: Spec, fields: Sequence[Field], vocabularies: Sequence[Vocabulary], must_end: bool
) -> Spec:
    """Turns on `--bos` and `--eos` where they are needed and the command has not decided."""
    marked = [field.name for field in fields if field.is_marked]
    vocabulary = next((v for v in vocabularies if set(v.fields) & set(marked)), None)
    if vocabulary is None:
        return spec
    has_start = bool(vocabulary.opening) or vocabulary.bos is not None
    has_end = bool(vocabulary.closing) or vocabulary.eos is not None
    for role, present in (("bos", has_start), ("eos", has_end)):
        if getattr(spec, role) and not present:
            source = spec.like or spec.tokenizer_file
            raise InputError(f"{source} has no {role} token, so leave out --{role}.")
    needed = {"bos": vocabulary.opening, "eos": vocabulary.closing or (must_end and has_end)}
    spec = spec.model_copy(
        update={role: True for role in needed if needed[role] and getattr(spec, role) is None}
    )
    caps = caps_of(spec, [field.name for field in fields if field.is_sequence])
    if caps and min(caps) <= sum(map(len, markers_of(vocabulary, spec))):
        raise InputError(f"A length of {min(caps)} leaves no room beside the markers.")
    return spec
