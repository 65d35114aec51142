"""Builds the attention mask of packed rows, for the tensors of any framework."""

from typing import Any

import numpy as np

from lengthwise.dataset.errors import InputError


def attention_mask(
    segments: Any, key_segments: Any = None, *, causal: bool = False, positions: Any = None
) -> Any:
    """Returns a bool mask `[B, L, L']` that lets a query attend only to keys of its own example.

    It takes and gives tensors of NumPy, JAX, PyTorch, TensorFlow or Keras. No real token attends
    to padding. Padding attends to some key, so that its softmax is not NaN.

    >>> attention_mask(np.array([[1, 1, 2, 0]]), causal=True)[0].astype(int)
    array([[1, 0, 0, 0],
           [1, 1, 0, 0],
           [0, 0, 1, 0],
           [0, 0, 0, 1]])

    Args:
        segments: The queries' `NAME_segments`, of shape `[B, L]`.
        key_segments: For cross-attention, the keys' `NAME_segments`, of shape `[B, L']`.
        causal: Whether to hide the later tokens of the same example too.
        positions: The `NAME_positions`. Only a causal mask needs them, and only in a TensorFlow or
            Keras graph in which L is unknown.
    """
    if causal and key_segments is not None:
        raise InputError("A mask is either causal or for cross-attention with key_segments.")
    queries = segments[:, :, None]
    keys = (segments if key_segments is None else key_segments)[:, None, :]
    # On symbolic Keras tensors and in a `tf.compat.v1` graph, `==` compares identities.
    same = (queries <= keys) & (queries >= keys)
    if key_segments is not None:
        return same | (queries < 1)
    return same & _causal_mask(segments, positions) if causal else same


def _causal_mask(segments: Any, positions: Any) -> Any:
    if positions is None and hasattr(segments, "cumsum"):
        positions = (segments >= 0).cumsum(1)  # This stays on the device that has the segments.
    if positions is not None:
        return positions[:, :, None] >= positions[:, None, :]
    if segments.shape[1] is None:
        raise InputError("A causal mask for rows of an unknown length needs `positions`.")
    return np.tri(segments.shape[1], dtype=bool)[None]
