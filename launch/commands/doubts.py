"""Signs that the input was read otherwise than its owner meant."""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from lengthwise.dataset.layout import Version
from lengthwise.launch.terminal import counted
from lengthwise.transforms.fields import Field
from lengthwise.transforms.formats.catalog import hints_at_a_format
from lengthwise.transforms.formats.sources import Source
from lengthwise.transforms.spec import TRAIN, holdouts_of

_OTHER_SPLIT = re.compile(r"test[ab]?|dev|val|valid|validation|eval|heldout")
_INTEGER = re.compile(r"[+-]?\d+")
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?\s*", re.IGNORECASE)


def doubts(version: Version) -> Iterator[str]:
    manifest = version.manifest
    for split in (split for split in manifest.splits if split not in holdouts_of(manifest.spec)):
        sources = _sources(version, split)
        told = [*_stray_text(version, sources), *_headers(sources)]
        told += _other_splits(sources, manifest.listing.folder) if split == TRAIN else ()
        yield from (f"{split}: {each}" for each in told)
    for field in (field for field in manifest.fields if field.is_labelled):
        labels = version.tokens(field.name)
        yield from _numbers(field, labels)
        yield from _spellings(field, labels)


def _sources(version: Version, split: str) -> list[Source]:
    """Of a split in one format, only what this version has read needs another look."""
    manifest = version.manifest
    segments = [segment for segment in manifest.segments if segment.split == split]
    mixed = len({name for segment in segments for name in segment.formats}) > 1
    run = manifest.lengths.path.split("/")[1]
    new = (s for s in segments if mixed or (s.inputs and run in s.inputs.path))
    return [source for s in new for each in version.inputs(s).values() for source in each.sources]


def _stray_text(version: Version, sources: Sequence[Source]) -> Iterator[str]:
    """Any unknown extension means plain text, which is seldom meant for notes among tables."""
    mixed = any(source.format != "text" for source in sources)
    stray = {s.path for s in sources if s.format == "text" and (mixed or hints_at_a_format(s.path))}
    if stray and not version.manifest.spec.format:
        yield (
            f"read {counted(len(stray), 'file')} as plain text, such as {min(stray)}; "
            "if that is wrong, name the files with a glob, or give --format"
        )


def _other_splits(sources: Sequence[Source], folder: str) -> Iterator[str]:
    """A name that is no more than `test`, or that has the word where another has `train`."""
    paths = sorted({source.path for source in sources})
    beside_train = any(TRAIN in path[len(folder) :].lower() for path in paths)
    found = {}
    for path in paths if len(paths) > 1 else ():
        name = path[len(folder) :].lower()
        words = re.findall("[a-z]+", name) if beside_train else re.findall(r"^[a-z]+(?=[./])", name)
        if TRAIN not in words and (word := next(filter(_OTHER_SPLIT.fullmatch, words), None)):
            found[path] = word
    for path, word in list(found.items())[:1]:
        yield (
            f"it has {counted(len(found), 'file')} named like another split, such as {path}; "
            f"--split {word}={path} keeps that out of it"
        )


def _headers(sources: Sequence[Source]) -> Iterator[str]:
    """With `--columns`, a first row that is unlike those below it."""
    from lengthwise.transforms.formats import reading  # It loads Arrow.
    from lengthwise.transforms.formats.pieces import whole

    for source in [source for source in sources if source.format in ("csv", "tsv")][:1]:
        if not (source.dialect and source.dialect.columns) or source.dialect.skip_rows:
            return
        fields = [Field(name="column", kind="keep", path=name) for name in source.dialect.columns]
        with suppress(ValueError, OSError, StopIteration):  # The file may be gone by now.
            rows = next(reading.reader(source.format).read([whole(source)], fields, 64 << 10))
            if len(rows.line) and any(map(_starts_with_a_title, fields, rows.values)):
                yield (
                    f"line {rows.line[0]} of {source.path} looks like a header, but is an example "
                    f"since --columns is given; --skip-rows {rows.line[0]} leaves it out"
                )


def _starts_with_a_title(field: Field, column: Any) -> bool:
    first, *rest = (cell.decode(errors="replace") for cell in column.to_pylist())
    if first.strip().casefold() == field.path.casefold():
        return True
    if len(rest) < 3 or first in rest or not first or _NUMBER.fullmatch(first):
        return False
    return all(map(_NUMBER.fullmatch, rest)) or min(map(rest.count, set(rest))) >= 5


def _numbers(field: Field, labels: Sequence[str]) -> Iterator[str]:
    """Labels that are mostly numbers, and yet did not keep their values."""
    ids = {label: id_ for id_, label in enumerate(labels) if label}
    numbers = list(filter(_NUMBER.fullmatch, ids))
    moved = [label for label in numbers if float(label) != ids[label]]
    if not moved or 2 * len(numbers) < len(ids):
        return
    if score := next((label for label in numbers if not _INTEGER.fullmatch(label)), None):
        yield (
            f"{field.name} has scores such as {score}, and each became a class of its own; "
            f"--keep {field.name}={field.path} --keep-type {field.name}=float32, in place of "
            "--label, keeps their values"
        )
    elif odd := next((label for label in ids if not label.isdigit()), None):
        shown = next((label for label in moved if label != odd), odd)
        yield (
            f"the numbers of {field.name} did not keep their values, so {shown} has the id "
            f"{ids[shown]}; if {odd} means none, --ignore-label {odd} makes it -1, and they do"
        )
    else:
        yield (
            f"the numbers of {field.name} did not keep their values, so {moved[0]} has the id "
            f"{ids[moved[0]]}: only plain integers from 0 do, less any of --ignore-label"
        )


def _spellings(field: Field, labels: Sequence[str]) -> Iterator[str]:
    """`A` and `a` may be meant as two classes, so they are not merged."""
    seen: dict[str, str] = {}
    for label in (label for label in labels if label and not label.isdigit()):
        first = seen.setdefault(unicodedata.normalize("NFKC", label).casefold(), label)
        if first != label:
            yield (
                f"{field.name} has {first!r} and {label!r}, which differ only in letter case or "
                "Unicode form and are two classes; if they are one, spell them alike in the input"
            )
            return
