"""What to build. The flags, the TOML file and the Dataflow template all derive from it."""

import codecs
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import BeforeValidator, NonNegativeInt, PositiveInt, model_validator

from lengthwise.transforms import storage
from lengthwise.transforms.fields import (
    EXAMPLE_ID,
    EXAMPLE_MASK,
    KINDS,
    RESERVED_KEYS,
    Field,
    KeepType,
)
from lengthwise.transforms.formats.catalog import FORMATS
from lengthwise.transforms.planning.buckets.options import (
    Commas,
    PlanOptions,
    Share,
    caps_of,
    option,
    row_shape,
)
from lengthwise.transforms.tokenizers import TOKENIZERS

TRAIN = "train"
RESERVED_TOKENS = ("<pad>", "<unk>", "<s>", "</s>")


def _listed(value: Any) -> Any:
    """Lets one string stand for a list of one, and a table for a list of `NAME=VALUE`."""
    if isinstance(value, Mapping):
        return [f"{name}={item}" for name, item in value.items()]
    return [_path(item) for item in value] if isinstance(value, list | tuple) else [_path(value)]


def _path(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


Strings = Annotated[tuple[str, ...], BeforeValidator(_listed)]
Location = Annotated[str, BeforeValidator(_path)]
if TYPE_CHECKING:
    FormatName = str
    TokenizerName = str
else:
    FormatName = Literal[*(name for name in FORMATS if name != "aligned")]
    TokenizerName = Literal[*TOKENIZERS]


class Spec(PlanOptions):
    """Every option of `lengthwise build` that shapes the result, named as its flag is.

    >>> Spec(inputs=["corpus/*.txt"], output="out", vocab_size=32_000, buckets=8).tokenizer
    'words'
    """

    inputs: Strings = option((), "files, folders or globs", "INPUT")
    output: Location = option(..., "the dataset's folder, local or on gs://", "OUT")
    parallel: Strings = option((), "line-aligned files, one per field", "NAME=PATH")
    split: Strings = option(
        (), "a further split; NAME.FIELD=PATH for aligned files", "NAME=PATTERN"
    )
    format: FormatName | None = option(None, "the inputs' format, if their extension does not tell")
    encoding: str | None = option(None, "the inputs' encoding, if not UTF-8", "NAME")
    columns: Annotated[tuple[str, ...], Commas] = option(
        (), "the column names of a CSV or TSV file with no header", "A,B,C"
    )
    delimiter: str | None = option(None, "a table's separator, if not the usual one", "CHAR")
    skip_rows: NonNegativeInt = option(0, "lines to skip above a table's header", "N")
    max_rejects: Share = option(0.01, "the share of malformed records to tolerate", "SHARE")

    text: Strings = option((), "a text field; NAME=a[0].b renames or reaches into JSON", "NAME")
    ids: Strings = option((), "a field of token ids made elsewhere", "NAME")
    vectors: Strings = option((), "a field of float vector sequences", "NAME")
    tags: Strings = option((), "one label for each token of the first sequence field", "NAME")
    label: Strings = option((), "a class label, given ids", "NAME")
    keep: Strings = option((), "a value carried as it is", "NAME")
    keep_type: Strings = option(
        (), "a kept field's type: string, int64, float32 or float64", "NAME=TYPE"
    )
    example_id: bool = option(False, "give each example an `example_id`, its FILE:LINE")

    tokenizer: TokenizerName = option("words", "how text becomes tokens")
    lowercase: bool = option(False, "lower-case the text first")
    normalize: Literal["nfc", "nfkc"] | None = option(None, "Unicode normalisation")
    vocab_file: Location | None = option(
        None, "a ready vocabulary, one token a line, or a SentencePiece model", "FILE"
    )
    vocab_size: PositiveInt | None = option(None, "keep N tokens, the reserved ones too", "N")
    min_count: PositiveInt = option(1, "keep tokens seen at least N times", "N")
    shared_vocab: bool = option(False, "one vocabulary for all text fields")
    bos: bool = option(False, "start each text with <s>")
    eos: bool = option(False, "end each text with </s>")

    store: Literal["ids", "raw"] = option("ids", "what the records hold")
    seed: NonNegativeInt = option(0, "fixes the order on disk", "N")
    shuffle: bool = option(True, "keep the input's order within each bucket")
    analyze_only: bool = option(False, "publish the graph, vocabulary and plan with no records")
    sample: PositiveInt | None = option(None, "with --analyze-only, read about N records", "N")

    @model_validator(mode="after")
    def _check_inputs(self) -> Self:
        if self.inputs and self.parallel:
            raise ValueError("give INPUT or --parallel, not both")
        for entry in self.parallel + self.split:
            if not re.fullmatch(r"[\w-]+(\.\w+)?=.+", entry, re.ASCII | re.DOTALL):
                raise ValueError(f"{entry!r} is not of the form NAME=PATH")
        if any(re.match(rf"{TRAIN}[.=]", entry) for entry in self.split):
            raise ValueError("the train split is INPUT or --parallel, and cannot be a --split")
        if self.sample and not self.analyze_only:
            raise ValueError("--sample needs --analyze-only")
        try:
            codecs.lookup(self.encoding or "utf-8")
        except LookupError:
            raise ValueError(f"--encoding {self.encoding} is not a known encoding") from None
        return self

    @model_validator(mode="after")
    def _check_fields(self) -> Self:
        fields = fields_of(self)
        taken = Counter([*RESERVED_KEYS, *(key for field in fields for key in field.names)])
        if self.pack:
            sequences = [field for field in fields if field.is_sequence]
            row_shape(self, [field.name for field in sequences])
            taken.update([EXAMPLE_MASK, *(key for field in sequences for key in field.packed_keys)])
            if self.analyze_only and self.pack_mode == "concat":
                raise ValueError("--pack-mode concat needs rows on disk, so not --analyze-only")
            if self.store == "raw":
                raise ValueError("--pack needs --store ids: a row's raw text has no fixed length")
        if clash := next((key for key, uses in taken.items() if uses > 1), None):
            raise ValueError(
                f"the name {clash!r} is used twice, or is reserved; rename a field with NEW={clash}"
            )
        for name, _, dtype in (entry.partition("=") for entry in self.keep_type):
            if dtype not in get_args(KeepType):
                raise ValueError(f"--keep-type takes NAME={'|'.join(get_args(KeepType))}")
            if name not in (entry.partition("=")[0] for entry in self.keep):
                raise ValueError(f"--keep-type names {name!r}, which no --keep does")
        if self.overlong == "split":
            if sum(field.is_sequence for field in fields) > 1:
                raise ValueError("--overlong split needs a single sequence field")
            if self.store == "raw":
                raise ValueError("--overlong split needs --store ids: a window has no raw text")
        return self

    @model_validator(mode="after")
    def _check_tokens(self) -> Self:
        cut = self.vocab_size is not None or self.min_count > 1
        traits = TOKENIZERS[self.tokenizer]
        if not traits.module and (
            cut or self.vocab_file or self.bos or self.eos or self.lowercase or self.normalize
        ):
            raise ValueError(
                f"--tokenizer {self.tokenizer} has no vocabulary or markers and changes no text"
            )
        if not traits.learnable and not self.vocab_file:
            raise ValueError(f"--tokenizer {self.tokenizer} needs its model, as --vocab-file")
        if self.vocab_file and cut:
            raise ValueError("--vocab-file is used whole: leave out --vocab-size and --min-count")
        if self.vocab_size is not None and self.vocab_size <= len(RESERVED_TOKENS):
            raise ValueError("--vocab-size counts the 4 reserved tokens, so it must be at least 5")
        caps = caps_of(self, [field.name for field in fields_of(self) if field.is_sequence])
        if caps and min(caps) <= self.bos + self.eos:
            raise ValueError(
                f"--{'pack' if self.pack else 'max-length'} leaves no room beside <s> and </s>"
            )
        return self


def fields_of(spec: Spec) -> tuple[Field, ...]:
    """The fields asked for, sequences first. `formats.probe` adds what only the data tells."""
    text = spec.text
    if not (text or spec.ids or spec.vectors):
        others = {entry.partition("=")[0] for entry in spec.tags + spec.label + spec.keep}
        aligned = [entry.partition("=")[0] for entry in spec.parallel]
        text = tuple(name for name in aligned if name not in others) or ("text",)
    entries = {TOKENIZERS[spec.tokenizer].kind: text}
    entries |= {kind: getattr(spec, kind, ()) for kind in KINDS if kind not in ("text", *entries)}
    types = dict(entry.partition("=")[::2] for entry in spec.keep_type)
    fields = (Field.parse(entry, kind) for kind in entries for entry in entries[kind])
    return tuple(
        f.model_copy(update={"dtype": types[f.name], "declared": True}) if f.name in types else f
        for f in fields
    )


def stored_fields(fields: Sequence[Field], spec: Spec) -> tuple[Field, ...]:
    """Those of the graph, and those that go round it."""
    return (*fields, EXAMPLE_ID) if spec.example_id else tuple(fields)


def anchored(spec: Spec) -> Spec:
    """`spec` with absolute paths, so that it means the same from any working folder."""

    def named(entry: str) -> str:
        name, _, path = entry.partition("=")
        return f"{name}={storage.absolute(path)}"

    is_named = spec.cost in ("tokens", "attention")
    return spec.model_copy(
        update={
            "inputs": tuple(map(storage.absolute, spec.inputs)),
            "output": storage.absolute(spec.output),
            "parallel": tuple(map(named, spec.parallel)),
            "split": tuple(map(named, spec.split)),
            "vocab_file": spec.vocab_file and storage.absolute(spec.vocab_file),
            "cost": spec.cost if is_named else storage.absolute(spec.cost),
        }
    )


def needs_tensorflow_text(spec: Spec) -> bool:
    """Whether the graph holds ops that core TensorFlow lacks."""
    return TOKENIZERS[spec.tokenizer].tensorflow_text or spec.normalize is not None
