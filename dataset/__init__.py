"""A built dataset: its layout on disk, and the two readers that serve it.

The names are imported on first use, so that a manifest and `Loader` need no TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING, Any

from lengthwise.transforms.errors import DamagedError, InputError

if TYPE_CHECKING:
    from lengthwise.dataset.reader.corpus import Corpus, load
    from lengthwise.dataset.reader.loader.loader import Loader
    from lengthwise.dataset.reader.masks import attention_mask
    from lengthwise.dataset.reader.mix import Mixture, mix
    from lengthwise.dataset.reader.padding import pad_bytes, pad_vectors
    from lengthwise.dataset.reader.state import on_latest

__all__ = [
    "Corpus",
    "DamagedError",
    "InputError",
    "Loader",
    "Mixture",
    "attention_mask",
    "load",
    "mix",
    "on_latest",
    "pad_bytes",
    "pad_vectors",
]

_MODULES = {
    "Corpus": "corpus",
    "Loader": "loader.loader",
    "Mixture": "mix",
    "attention_mask": "masks",
    "load": "corpus",
    "mix": "mix",
    "on_latest": "state",
    "pad_bytes": "padding",
    "pad_vectors": "padding",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(importlib.import_module(f"{__name__}.reader.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
