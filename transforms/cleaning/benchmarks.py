"""Reads the texts in the files that `--decontaminate` names, whatever their columns are."""

import posixpath
from typing import Any

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.cleaning.benchmark_records import texts_of
from lengthwise.transforms.cleaning.passages import BenchmarkText
from lengthwise.transforms.fields.texts import Text
from lengthwise.transforms.formats.files.sources import Source, digest, list_sources
from lengthwise.transforms.options.spec import Spec

_MAX_CHARACTERS = 200_000_000
"""Every worker holds the passages, which take about six bytes for each character."""


def sources_of(spec: Spec) -> list[Source]:
    options = {"output": spec.output, "split_by_name": False, "mixed_formats": True}
    try:
        listed = (list_sources(Spec(inputs=path, **options)) for path in spec.decontaminate)
        return list(dict.fromkeys(source for sources in listed for source in sources))
    except InputError as error:
        raise InputError(f"--decontaminate cannot list its files. {error}") from None


def digest_of_tests(spec: Spec) -> str:
    """Returns a hash that changes if a test file or its name does, but not with `--moved`."""

    def name(path: str) -> str:
        starts = (posixpath.commonprefix([path, entry]) for entry in spec.decontaminate)
        return path.removeprefix(max(starts, key=len))

    sources = [
        source._replace(files=tuple(file._replace(path=name(file.path)) for file in source.files))
        for source in sources_of(spec)
    ]
    return digest(sources) if sources else ""


def read_texts(sources: list[Source]) -> list[BenchmarkText]:
    from lengthwise.transforms.formats import reading, whole_records

    texts, size = list[BenchmarkText](), 0
    for number, source in enumerate(sources):
        pieces, records, before = reading.locate(source, [])[:1], list[tuple[Any, int]](), size
        for batch in whole_records.read(pieces, [Text(name="text", path="text")]):
            for reject in batch.rejects:
                raise InputError(
                    f"--decontaminate cannot read {reject}, so it would miss that text."
                )
            for record, line in zip(batch.dicts or (), batch.line.tolist(), strict=True):
                records.append((record["text"] if source.format == "documents" else record, line))
                if (size := size + _characters(records[-1][0])) > _MAX_CHARACTERS:
                    raise InputError(
                        f"--decontaminate takes at most {_MAX_CHARACTERS:,} characters of test "
                        f"text, and {source.path} goes beyond that."
                    )
        if size == before:
            raise InputError(f"--decontaminate found no text in {source.path}.")
        texts += texts_of(records, number)
    return texts


def _characters(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_characters, value.values() if isinstance(value, dict) else value))
    return len(value) if isinstance(value, str) else 0
