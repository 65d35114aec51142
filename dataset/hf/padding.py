"""A trainer's batches are padded as the model and the arguments ask."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from lengthwise.dataset.converters.transformers import example_bounds
from lengthwise.dataset.format.schema import IGNORED
from lengthwise.dataset.loader.collate import Batch


class ModelNeeds(NamedTuple):
    """A trainer's batches ask for these only as they are read, when the model is ready to run."""

    must_unpack: Callable[[int], bool]
    """It takes the length of the packed rows."""
    pad_id: Callable[[int], int]
    """It takes the dataset's id for padding. A decoder's classifier ignores the attention mask,
    and reads its answer at the last token that is not its own id for padding."""
    multiple: int


def padded(inputs: Batch, multiple: int, pad_id: int) -> Batch:
    """Returns a model's inputs with rows of a multiple of that length, and that id as padding."""
    result = {
        key: np.pad(value, ((0, 0), (0, -value.shape[1] % multiple)), constant_values=_filler(key))
        if value.ndim == 2 and value.dtype.kind == "i"
        else value
        for key, value in inputs.items()
    }
    if "position_ids" in result:
        result["input_ids"][:, inputs["input_ids"].shape[1] :] = pad_id
        return result | example_bounds(result["position_ids"])
    for key in (key for key in result if key.endswith("input_ids")):
        is_real = result[key.removesuffix("input_ids") + "attention_mask"]
        result[key] = np.where(is_real, result[key], pad_id)
    return result


def _filler(key: str) -> int:
    return IGNORED if key == "labels" else 0


def pad_id_of(model: Any, stored: int) -> int:
    """Returns the id that the model takes for padding. A classifier that has none gets `stored`."""
    if not hasattr(getattr(model, "config", None), "get_text_config"):
        return stored
    config = model.config.get_text_config()
    own = getattr(config, "pad_token_id", None)
    if isinstance(own, int) and 0 <= own < getattr(config, "vocab_size", own + 1):
        return own
    if any(type(part).__name__.endswith("ForSequenceClassification") for part in model.modules()):
        config.pad_token_id = stored
    return stored
