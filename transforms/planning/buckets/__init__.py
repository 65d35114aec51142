"""The bucket planner: from a histogram of lengths to the tensor shapes that cost least.

The names are imported on first use, so that reading the options or a manifest loads no NumPy.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lengthwise.transforms.planning.buckets.batching import batch_size_for
from lengthwise.transforms.planning.buckets.options import PlanOptions
from lengthwise.transforms.planning.buckets.plan import Curve, Outcome, Plan, Point

if TYPE_CHECKING:
    from lengthwise.transforms.planning.buckets.histogram import Histogram
    from lengthwise.transforms.planning.buckets.planner import Planner

__all__ = [
    "Curve",
    "Histogram",
    "Outcome",
    "Plan",
    "PlanOptions",
    "Planner",
    "Point",
    "batch_size_for",
]


def __getattr__(name: str) -> Any:
    if name in ("Histogram", "Planner"):
        return getattr(importlib.import_module(f"{__name__}.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
