"""A field says where one part of an example is read from, and what it becomes."""

import re
from collections.abc import Sequence
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel, ConfigDict

from lengthwise.dataset.manifest import Manifest
from lengthwise.dataset.schema import PackedKeys, Role, packed_keys_of
from lengthwise.transforms.spec import Spec


class Kind(NamedTuple):
    codec: str
    """This names the codec's class, which is in the module of the same name in lower case."""
    suffix: str
    """The key of the field's values ends with this."""
    extent: Literal["sequence", "token", "example"]
    """A field is a sequence, or has a value for each token of one, or has one value."""
    role: Role
    vocabulary: Literal["tokens", "labels", None] = None
    binary: bool = False
    """If this is true, the input need not be text."""
    probed: bool = False
    """If this is true, `Codec.probed` refines the field from the first records."""
    markers: bool = True
    """If this is true and a tokenizer makes the field, `--bos` and `--eos` apply."""
    companion: str | None = None
    """A field of this other kind is made along with it."""


KINDS = {
    "text": Kind("Text", "_ids", "sequence", "tokens", "tokens", probed=True),
    "bytes": Kind("Bytes", "_bytes", "sequence", "tokens", binary=True),
    "join": Kind("Join", "_ids", "sequence", "tokens", "tokens", companion="loss_mask"),
    "pair": Kind("Pair", "_ids", "sequence", "tokens", "tokens", markers=False, companion="types"),
    "chat": Kind(
        "Chat", "_ids", "sequence", "tokens", "tokens", markers=False, companion="loss_mask"
    ),
    "turns": Kind("Turns", "", "example", "value"),
    "setting": Kind("Setting", "", "example", "value"),
    "ids": Kind("Ids", "_ids", "sequence", "tokens"),
    "vectors": Kind("Vectors", "_vectors", "sequence", "vectors", probed=True),
    "audio": Kind("Audio", "_samples", "sequence", "samples"),
    "size": Kind("Size", "", "sequence", "size", probed=True),
    "tags": Kind("Tags", "_ids", "token", "tags", "labels", probed=True),
    "targets": Kind("Targets", "_ids", "token", "targets"),
    "loss_mask": Kind("LossMask", "", "token", "loss_mask"),
    "types": Kind("Types", "", "token", "token_types"),
    "label": Kind("Label", "", "example", "label", "labels", probed=True),
    "multilabel": Kind("MultiLabel", "", "example", "label", "labels"),
    "keep": Kind("Keep", "", "example", "value", probed=True),
}

KeepType = Literal["string", "int64", "float32", "float64"]

RESERVED_KEYS = ("bucket", "row_mask", "example_id")


class Field(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: str
    path: str
    """This is a column, or a path into a nested record such as `a[0].b`."""
    width: int = 1
    """This is the size of each vector of `vectors`, or the number of classes of a `multilabel`."""
    dtype: KeepType = "string"
    """A `keep` field has this type. Records and the graph hold a float64's bits, as an int64."""
    rate: int | None = None
    """A sound has this many samples in a second, and a `size` is counted in this many parts."""
    declared: bool = False
    """This is true if `--keep-type` gave the type, and false if the first records did."""
    lossless: bool = False
    """This rejects values that float32 would round, when the user did not ask for that type."""
    parts: tuple["Field", ...] = ()
    """The field is made of these text fields, which are read in its place."""
    settings: tuple["Field", ...] = ()
    """These optional columns, such as `tools`, are read along with a conversation or a sound."""
    hashed: bool = True
    """If this is false, `--holdout` disregards the setting, so reading it moves no record."""
    compared: bool = False
    """If this is true, the field is one side of a preference pair."""
    separator: str | None = ""
    """This goes between a join's parts. None means a line feed, if there is no white space."""
    owner: str | None = None
    """This names the sequence that the field is made along with. Nothing is then read for it."""
    by_word: bool = False
    """If this is true, there is a tag for each word, though a word may be several tokens."""
    itemized: bool = False
    """If this is true, the items of a list are the tokens or words, as they are for tagging."""
    for_encoder: bool = False
    """If this is true, the text's tokenizer is that of an encoder, such as BERT."""
    has_sentinels: bool = False
    """If this is true, the text's tokenizer has sentinels for spans, as T5's does."""
    joins: Literal["texts", "words", "nothing"] = "texts"
    """The items of a list are joined into one text only if they are these."""
    spelt: bool = False
    """If this is true, the texts are printed lists, as in the cells of a CSV file."""
    verbatim: bool = False
    """If this is true, a string in a chat's column is text, even if it spells out messages."""
    whole_floats: bool = False
    """If this is true, the label 3.0 is the label 3. It is false in format 1."""
    composed: bool = False
    """If this is true, labels are normalised to NFC. It is false in formats 1 and 2."""
    folded: bool = False
    """If this is true, labels are put in lower case."""
    ignored: tuple[str, ...] = ()
    """These labels mean "no label"."""
    optional: bool = False
    padding_mask: str | None = None
    """The zeros of this column, such as `attention_mask`, mark padding to remove from the field."""

    @classmethod
    def parse(cls, entry: str, kind: str) -> Self:
        """Reads `NAME` or `NAME=PATH`."""
        name, _, path = entry.partition("=")
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise ValueError(
                f"the field name {name!r} must be a letter followed by letters, digits or "
                f"underscores; name it with NAME={path or name}"
            )
        return cls(name=name, kind=kind, path=path or name)

    @property
    def traits(self) -> Kind:
        return KINDS[self.kind]

    @property
    def is_sequence(self) -> bool:
        """Returns whether the field has a length of its own."""
        return self.traits.extent == "sequence"

    @property
    def is_scalar(self) -> bool:
        return self.traits.extent == "example"

    @property
    def is_text(self) -> bool:
        """Returns whether a tokenizer makes the field's ids."""
        return self.traits.vocabulary == "tokens"

    @property
    def is_marked(self) -> bool:
        """Returns whether the field takes `<s>` and `</s>`."""
        return self.is_text and self.traits.markers

    @property
    def inputs(self) -> tuple["Field", ...]:
        return () if self.owner else (self.parts or (self,)) + self.settings

    @property
    def texts(self) -> tuple["Field", ...]:
        """Returns what is tokenized: the field's inputs, unless a separator joins them first."""
        if self.kind in ("chat", "audio"):
            return (self,)
        if self.separator == "":
            return self.inputs
        names = f"_{self.name}_prompt", f"_{self.name}_answer"
        return tuple(Field(name=name, kind="text", path="") for name in names)

    @property
    def is_labelled(self) -> bool:
        return self.traits.vocabulary == "labels"

    @property
    def key(self) -> str:
        """Returns the name of the field's values in a row and in a batch."""
        return self.name + self.traits.suffix

    @property
    def length_key(self) -> str:
        return f"{self.name}_length"

    @property
    def packed_keys(self) -> PackedKeys:
        return packed_keys_of(self.name)

    @property
    def names(self) -> set[str]:
        """Returns every name that the field occupies."""
        return {self.name, self.key, *([self.length_key] if self.is_sequence else [])}


def inputs_of(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Returns the fields that are read. An input that several fields share is listed once."""
    return tuple({part.name: part for field in fields for part in field.inputs}.values())


def inputs_with_words(fields: Sequence[Field]) -> list[Field]:
    """Returns the inputs that hold text or messages, which cleaning compares."""
    return [f for f in inputs_of(fields) if f.kind in ("text", "bytes", "chat", "turns")]


def texts_of(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Returns the texts that are tokenized, each listed once."""
    return tuple({part.name: part for field in fields for part in field.texts}.values())


def owner_of(field: Field, fields: Sequence[Field]) -> Field:
    """Returns the sequence whose length `field` has: itself, its owner, or the first field."""
    name = field.name if field.is_sequence else field.owner or fields[0].name
    return next(other for other in fields if other.name == name)


EXAMPLE_ID = Field(name="example_id", kind="keep", path="example_id")
"""The example id comes from no column and bypasses the graph. Otherwise it is a kept string."""


def with_example_id(fields: Sequence[Field], spec: Spec) -> tuple[Field, ...]:
    return (*fields, EXAMPLE_ID) if spec.example_id else tuple(fields)


def stored_fields(manifest: Manifest) -> tuple[Field, ...]:
    """Returns the fields that a dataset was built with."""
    return tuple(map(Field.model_validate, manifest.fields))
