"""This chart shows the training split's lengths, in few enough bins to draw."""

from typing import Any

import numpy as np

from lengthwise.dataset.format.plan import Plan
from lengthwise.transforms.columns.arrays import Ints
from lengthwise.transforms.planning.buckets.demand import Demand
from lengthwise.transforms.planning.buckets.histogram import Histogram

_BARS = 240
_CELLS = 56
_LONG_TAIL = 24
"""An axis is logarithmic if its longest length is this many times the median."""


def chart(demand: Demand, plan: Plan) -> dict[str, Any]:
    return (_heat_map if len(plan.fields) == 2 else _histogram)(demand.capped, plan)


def _histogram(rows: Histogram, plan: Plan) -> dict[str, Any]:
    """Returns bars of `[first length, last length, examples, bucket]`, by the longest field."""
    lengths = rows.lengths.max(axis=1)
    boundaries = np.array(plan.shapes).max(axis=1)
    edges, log = _edges(lengths, rows.counts, int(boundaries.max()), _BARS)
    if len(boundaries) <= _BARS:
        edges = np.union1d(edges, boundaries)
    counts = np.bincount(edges.searchsorted(lengths) - 1, rows.counts, len(edges) - 1)
    bars = [edges[:-1] + 1, edges[1:], counts, boundaries.searchsorted(edges[1:])]
    return {
        "bars": np.stack(bars, axis=1).astype(np.int64).tolist(),
        "boundaries": boundaries.tolist(),
        "log": log,
    }


def _heat_map(rows: Histogram, plan: Plan) -> dict[str, Any]:
    """Returns cells of `[column, row, examples]`. Bin `i` is `(edges[i], edges[i + 1]]`."""
    sides = rows.lengths.T.clip(1)  # An optional field can be empty.
    tops = np.array(plan.shapes).max(axis=0).tolist()
    axes = [_edges(side, rows.counts, top, _CELLS) for side, top in zip(sides, tops, strict=True)]
    x, y = (edges.searchsorted(side) - 1 for (edges, _), side in zip(axes, sides, strict=True))
    counts = np.bincount(x * _CELLS + y, rows.counts).astype(np.int64)
    used = np.flatnonzero(counts)
    return {
        "cells": np.stack([*np.divmod(used, _CELLS), counts[used]], axis=1).tolist(),
        "axes": [{"edges": edges.tolist(), "log": log} for edges, log in axes],
        "shapes": plan.shapes,
    }


def _edges(lengths: Ints, counts: Ints, top: int, bins: int) -> tuple[Ints, bool]:
    """Returns at most `bins + 1` edges from 0 to `top`, and whether the axis is logarithmic."""
    top = max(top, int(lengths.max()))
    if top > bins and 2 * counts[lengths * _LONG_TAIL <= top].sum() >= counts.sum():
        return np.union1d([0], np.geomspace(1, top, bins).round().astype(np.int64)), True
    return np.append(np.arange(0, top, -(-top // bins)), top), False
