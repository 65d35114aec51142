"""The batch size rule, shared by the planner and the reader."""

from lengthwise.transforms.errors import InputError


def batch_size_for(shape_total: int, tokens_per_batch: int, batch_multiple: int = 1) -> int:
    """The rows of one host's batch, for a shape whose lengths add up to `shape_total`.

    Ask about the largest shape first, and the error names the least budget that suits them all.

    >>> batch_size_for(100, 4096, batch_multiple=16)
    32
    """
    size = tokens_per_batch // shape_total // batch_multiple * batch_multiple
    if not size:
        raise InputError(
            f"{tokens_per_batch} tokens per batch are too few for a bucket of {shape_total} "
            f"tokens a row: the least that works is {shape_total * batch_multiple}."
        )
    return size
