"""This package has the trainers of transformers and TRL, in versions that take a dataset's path.

The names are imported on first use, so that `Trainer` needs no TRL.
"""

import importlib.util
import re
from typing import TYPE_CHECKING, Any

from lengthwise.dataset.hf.stored_dataset import StoredDataset

if TYPE_CHECKING:
    from lengthwise.dataset.hf.trainer import Trainer
    from lengthwise.dataset.hf.trl_trainers import DPOTrainer, SFTTrainer

__all__ = ["DPOTrainer", "SFTTrainer", "StoredDataset", "Trainer"]

_MODULES = {"DPOTrainer": "trl_trainers", "SFTTrainer": "trl_trainers", "Trainer": "trainer"}
_SUPPORTED = {"transformers": (5, 27), "trl": (1, 20)}
"""The trainers override private methods, so they need these releases or later minor ones."""


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name != "Trainer" and not importlib.util.find_spec("trl"):
        raise ImportError(f"`{name}` needs TRL: run `pip install trl`. `Trainer` works without it.")
    for library in ("transformers",) if name == "Trainer" else _SUPPORTED:
        _check_version(name, library)
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def _check_version(name: str, library: str) -> None:
    major, minor = _SUPPORTED[library]
    found = importlib.import_module(library).__version__
    if not (major, minor) <= tuple(map(int, re.findall(r"\d+", found)[:2])) < (major + 1,):
        raise ImportError(
            f"`{name}` needs {library} {major}.{minor} or a later {major}.x, and this is {found}: "
            f"run `pip install '{library}>={major}.{minor},<{major + 1}'`."
        )


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
