"""The planner returns these models, and the manifest stores them unchanged."""

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.stored import Frozen

Shape = tuple[int, ...]


class Outcome(Frozen):
    """An outcome is what one epoch costs with a given set of shapes."""

    padded_tokens: int
    """This counts tokens and their padding, but no filler rows."""
    cost: int | float
    """The cost model includes filler rows if the options give a batch size or a token budget."""


class Balance(Frozen):
    """These figures say how long hosts wait for each other. They come from a simulation."""

    limits: tuple[int, ...]
    """A row's cost grows with the sum of the squares of its examples' lengths. Its class is the
    number of these limits that the sum exceeds. Rows are stored by class only with `--balance`."""
    hosts: int
    batch_size: int
    model_width: int
    waiting: float
    """This share of the hosts' time is spent waiting, if the rows come in random order."""
    balanced_waiting: float


class Packed(Frozen):
    """These figures describe the result of packing all the examples at once."""

    rows: int
    lower_bound_rows: int
    """No packing can have fewer rows than this."""
    most_per_row: int
    bucketed: "Plan"
    """This plan shows what bucketing would do with the same examples."""
    balance: Balance | None = None


class Plan(Outcome):
    """A plan lists a dataset's shapes. An example belongs to the first shape that it fits."""

    fields: tuple[str, ...]
    shapes: tuple[Shape, ...]
    """A shape has the padded length of each field. The cheapest shape comes first."""
    examples: tuple[int, ...]
    real_tokens: int
    unit: str
    """Every cost is in this unit, and so is `lower_bound`."""
    lower_bound: int | float
    """No choice of as many shapes as were allowed has a lower `cost`."""
    rules: dict[str, Outcome]
    """These are the outcomes of the usual heuristics, with as many shapes as were allowed."""
    kept: bool = False
    """It is true if `Planner.replan` kept the earlier shapes, though the last may have grown."""
    optimal_padded_tokens: int | None = None
    """This is `padded_tokens` for the best shapes, or None if `replan` had no need to search."""
    packed: Packed | None = None
    """It is set with `--pack`. There is then one shape, which is that of a row."""

    @property
    def cost_limits(self) -> tuple[int, ...]:
        return self.packed.balance.limits if self.packed and self.packed.balance else ()

    @property
    def gap(self) -> float:
        """Returns how far the cost may be above the optimum, as a fraction of the lower bound."""
        return self.cost / self.lower_bound - 1


Packed.model_rebuild()


def batch_size_for(shape_total: int, tokens_per_batch: int, batch_multiple: int = 1) -> int:
    """Returns the rows in one host's batch, for a shape whose lengths add up to `shape_total`.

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
