"""A label for each token of the first sequence field."""

from typing import Any

import pyarrow as pa

from lengthwise.transforms.fields.codec import SequenceCodec
from lengthwise.transforms.fields.label import Label
from lengthwise.transforms.fields.values import json_list, plain, utf8, wrong_type


class Tags(SequenceCodec):
    raw_type = pa.large_list(pa.large_binary())

    def convert(self, value: Any) -> list[bytes]:
        tags = [value] if type(value) is int else value
        if isinstance(value, str | bytes):
            cell = utf8(value)
            tags = json_list(cell)
            if tags is None:
                if cell.startswith(b"['"):
                    raise wrong_type(value, "a JSON list, whose strings take double quotes")
                return cell.split()
        if not isinstance(tags, list) or any(tag is None for tag in tags):
            raise wrong_type(value, "a list of labels")
        return list(map(Label(self.field).convert, map(plain, tags)))
