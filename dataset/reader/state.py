"""How far a run has come: what a checkpoint keeps, so that any hosts can go on from there."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import NonNegativeInt, ValidationError

from lengthwise.transforms.errors import InputError
from lengthwise.transforms.stored import Frozen


class Place(Frozen):
    """In one corpus."""

    version: int | None = None
    digest: str | None = None
    """Of its rows. With neither this nor `version`, the epoch starts on whichever is opened."""
    epoch: NonNegativeInt = 0
    rows: tuple[NonNegativeInt, ...] = ()
    """Those taken in this epoch, for each bucket that has any."""


class State(Frozen):
    order: Literal[2]
    """The format whose order it refers to."""
    step: NonNegativeInt
    seed: int | None
    """None if unshuffled."""
    split: str
    corpora: tuple[Place, ...]

    @staticmethod
    def of(state: Mapping[str, Any]) -> "State":
        try:
            return State.model_validate(state)
        except ValidationError:
            raise InputError(
                "That is no state: give what `state_dict` or `state_at` returned, as a dict."
            ) from None

    def check(self, seed: int | None, split: str, corpora: int) -> None:
        def order(seed: int | None) -> str:
            return "shuffle=False" if seed is None else f"seed={seed}"

        if seed != self.seed:
            raise InputError(f"The state is of a run with {order(self.seed)}, not {order(seed)}.")
        if split != self.split:
            raise InputError(f"The state is of the split {self.split!r}, not {split!r}.")
        if corpora != len(self.corpora):
            raise InputError(
                f"The state is of {len(self.corpora)} datasets, not {corpora}. A mixture keeps its "
                "datasets and their order: give the weight 0 to one that is not in use."
            )

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(mode="json")


def on_latest(state: Mapping[str, Any], corpus_index: int | None = None) -> dict[str, Any]:
    """The state, moved on to the version that is the latest when it is used.

    Another version has another order, so the next epoch starts there, and the rest of an epoch
    that is under way is left out. In a mixture it moves every dataset, or that of `corpus_index`.
    """
    found = State.of(state)
    if corpus_index not in (None, *range(len(found.corpora))):
        raise InputError(f"The state has no corpus_index {corpus_index!r}.")
    corpora = [
        Place(epoch=place.epoch + any(place.rows)) if corpus_index in (None, number) else place
        for number, place in enumerate(found.corpora)
    ]
    return found.model_copy(update={"corpora": tuple(corpora)}).to_dict()
