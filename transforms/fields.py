"""A field: one named part of an example, where it is read from and what it becomes."""

import re
from typing import Literal, Self

from pydantic import BaseModel, ConfigDict

Kind = Literal["text", "bytes", "ids", "vectors", "tags", "label", "keep"]
KeepType = Literal["string", "int64", "float32", "float64"]

EXAMPLE_ID = "example_id"
RESERVED_KEYS = ("bucket", "row_mask", EXAMPLE_ID)

_SUFFIXES = {"text": "ids", "bytes": "bytes", "ids": "ids", "vectors": "vectors", "tags": "ids"}


class Field(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: Kind
    path: str
    """The column, or a path into a nested record such as `a[0].b`."""
    width: int = 1
    """The size of each vector of a `vectors` field."""
    dtype: KeepType = "string"
    """The type of a `keep` field. Records and the graph hold a float64's bits, as an int64."""
    declared: bool = False
    """Whether `--keep-type` gave that type. Otherwise the first records did."""

    @classmethod
    def parse(cls, entry: str, kind: Kind) -> Self:
        """Reads `NAME` or `NAME=PATH`."""
        name, _, path = entry.partition("=")
        if not re.fullmatch(r"[A-Za-z]\w*", name, re.ASCII):
            raise ValueError(
                f"the field name {name!r} must be a letter followed by letters, digits or "
                f"underscores; name it with NAME={path or name}"
            )
        return cls(name=name, kind=kind, path=path or name)

    @property
    def is_sequence(self) -> bool:
        """Whether it has a length of its own. Tags share the first sequence field's."""
        return self.kind in ("text", "bytes", "ids", "vectors")

    @property
    def key(self) -> str:
        """The name of its values in a record and in a batch."""
        return f"{self.name}_{_SUFFIXES[self.kind]}" if self.kind in _SUFFIXES else self.name

    @property
    def length_key(self) -> str:
        return f"{self.name}_length"

    @property
    def names(self) -> set[str]:
        """Every name that the field occupies."""
        return {self.name, self.key, *([self.length_key] if self.is_sequence else [])}
