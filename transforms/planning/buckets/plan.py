"""What the planner returns. These models go into the manifest as they are."""

from pydantic import BaseModel, ConfigDict

Shape = tuple[int, ...]


class Outcome(BaseModel):
    """What one pass over the examples takes with a given set of shapes."""

    model_config = ConfigDict(frozen=True)

    padded_tokens: int
    """Tokens and their padding, without filler rows."""
    cost: int | float
    """Under the cost model, with filler rows if the options give a batch size or a budget."""


class Packed(BaseModel):
    """The rows that packing takes, if all the examples are packed at once."""

    model_config = ConfigDict(frozen=True)

    rows: int
    lower_bound_rows: int
    """No packing has fewer."""
    most_per_row: int
    bucketed: "Plan"
    """What buckets would do with the same examples."""


class Plan(Outcome):
    """The shapes of a dataset. An example belongs to the first one that holds it."""

    fields: tuple[str, ...]
    shapes: tuple[Shape, ...]
    """The padded length of each field, cheapest shape first."""
    examples: tuple[int, ...]
    real_tokens: int
    unit: str
    """The unit of every cost, and of `lower_bound`."""
    lower_bound: int | float
    """No choice of as many shapes as were allowed has a lower `cost`."""
    rules: dict[str, Outcome]
    """What the customary rules give with as many shapes as were allowed."""
    kept: bool = False
    """Whether `Planner.replan` kept the earlier shapes, the last of them perhaps grown."""
    optimal_padded_tokens: int | None = None
    """What the planner's own shapes pad. None if `replan` had no need to search for them."""
    packed: Packed | None = None
    """With `--pack`. There is then one shape, which is that of a row."""

    @property
    def gap(self) -> float:
        """How far the cost may be above the optimum, as a share of the lower bound."""
        return self.cost / self.lower_bound - 1


class Point(Outcome):
    """The planner's result with at most `buckets` shapes, and that of each rule."""

    buckets: int
    rules: dict[str, Outcome]


class Curve(BaseModel):
    """Cost against the number of shapes, from one upwards."""

    model_config = ConfigDict(frozen=True)

    points: tuple[Point, ...]
    exact: bool
    """If false the points come from a quicker search: attainable, but perhaps not the least."""
    no_padding_cost: int | float


Packed.model_rebuild()
