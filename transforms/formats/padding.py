"""Removes the padding from token ids that were saved with an `attention_mask`."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa

from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.numbers import Ids
from lengthwise.transforms.fields.values import Unusable, flattened, plain, spelt_list, utf8
from lengthwise.transforms.formats.records import Fault, RawRecords, python_values

_IDS, _MASK = "input_ids", "attention_mask"
_NOT_AN_INPUT = re.compile("label|target|output|decoder")
_FLAGS = {b"0": 0, b"False": 0, b"false": 0, b"True": 1, b"true": 1}


def with_masks(fields: Sequence[Field]) -> tuple[Field, ...]:
    """Names the mask of each field of ids, and of the tags that follow the first of them.

    Any file may have that column or lack it. If a field reads the mask itself, it is kept as data.
    """
    paths = {field.path for field in fields}

    def mask_of(field: Field) -> str | None:
        if field.is_tagging:
            field = fields[0]
        if not isinstance(field, Ids):
            return None
        if _IDS in field.path:
            mask = field.path.replace(_IDS, _MASK)
        elif field == fields[0] and _IDS not in paths and not _NOT_AN_INPUT.search(field.path):
            mask = re.sub(r"[^.]+$", _MASK, field.path)
        else:
            return None
        return None if mask in paths else mask

    return tuple(replace(field, padding_mask=mask_of(field)) for field in fields)


def mask_columns(fields: Sequence[Field], format_name: str = "") -> dict[str, Field]:
    """Returns an optional field by which to read each mask, under the name that `fields` use."""
    if format_name in ("text", "documents", "conll", "conllu", "npy", "blocks", "audio"):
        return {}
    names = [field.padding_mask for field in fields if field.padding_mask]
    return {name: Ids(name="_mask", path=name, optional=True) for name in names}


def removed(rows: RawRecords, fields: Sequence[Field]) -> RawRecords:
    """Returns the rows without the tokens at which their masks are zero."""
    values, faults = list(rows.values), dict(rows.faults)
    for index, field in enumerate(fields):
        masks = rows.masks.get(field.padding_mask or "")
        if masks is None or (isinstance(masks, list) and all(mask is None for mask in masks)):
            continue
        if (column := _unpadded_column(values[index], masks)) is not None:
            values[index] = column
            continue
        values[index] = list(python_values(values[index]))
        for row, mask in enumerate(python_values(masks)):
            try:
                values[index][row] = _unpadded(values[index][row], mask, field)
            except Unusable as unusable:
                fault = Fault(unusable.reason, f"{field.padding_mask} {unusable.problem}.")
                faults.setdefault(row, fault)
    return replace(rows, values=values, faults=faults)


def _unpadded_column(column: Any, masks: Any) -> pa.Array | None:
    """Unpads an Arrow column at once. Returns None unless every row is as long as its mask."""
    if isinstance(column, list) or isinstance(masks, list) or column.null_count or masks.null_count:
        return None
    with suppress(pa.ArrowInvalid):
        lists, flags = flattened(column), flattened(masks)
        if lists and flags and np.array_equal(lists[0], flags[0]):
            kept = flags[1].cast(pa.bool_()).to_numpy(zero_copy_only=False)
            offsets = np.append(0, kept.cumsum())[np.append(0, lists[0].cumsum())]
            return pa.LargeListArray.from_arrays(offsets, lists[1].filter(kept))
    return None


def _unpadded(value: Any, mask: Any, field: Field) -> Any:
    flags, items = _items(mask), _items(value)
    if not flags or items is None:
        return value
    if not set(map(type, flags)) <= {int, float, bool}:
        try:
            flags = [_FLAGS[flag] if flag in _FLAGS else float(flag) for flag in flags]
        except (TypeError, ValueError):
            raise Unusable("wrong_type", "is not a list of ones and zeros") from None
    if len(items) != len(flags):
        if not isinstance(field, Ids):
            return value  # Tags may have been saved without the padding.
        raise Unusable("wrong_mask", f"has {len(flags):,} values for {len(items):,} ids")
    kept = list(compress(items, flags))
    return b" ".join(kept) if isinstance(field, Ids) and kept and type(kept[0]) is bytes else kept


def _items(value: Any) -> list[Any] | None:
    """Returns the items of a list, or of a cell that spells one."""
    if isinstance(value := plain(value), str | bytes):
        items = spelt_list(cell := utf8(value))
        return cell.split() if items is None else items
    return value if isinstance(value, list) else None
