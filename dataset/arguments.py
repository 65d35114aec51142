"""These classes hold and validate the arguments that both readers take."""

import math
import operator
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral, Real
from typing import Literal

import numpy as np

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.lookup import RecordName
from lengthwise.dataset.format.plan import batch_size_for
from lengthwise.dataset.format.schema import Feature

Path = str | os.PathLike[str]
Padding = Literal["bucket", "longest"]


@dataclass(frozen=True)
class BatchOptions:
    """These options decide the size of a batch, and how it is padded and masked."""

    batch_size: int | None
    tokens_per_batch: int | None
    batch_multiple: int
    padding: Padding
    mask_rate: float | None = None
    seconds_per_batch: float | None = None

    def __post_init__(self) -> None:
        if [self.batch_size, self.tokens_per_batch, self.seconds_per_batch].count(None) != 2:
            raise InputError(
                "Give exactly one of batch_size and tokens_per_batch, "
                "or for audio seconds_per_batch."
            )
        _check_integer("batch_multiple", self.batch_multiple, 1)
        if (seconds := self.seconds_per_batch) is not None:
            if not (isinstance(seconds, Real) and 0 < float(seconds) < 1e12):
                raise InputError(f"seconds_per_batch must be a number above 0, not {seconds!r}.")
        elif self.tokens_per_batch is None:
            _check_integer("batch_size", self.batch_size, self.batch_multiple)
        else:
            _check_integer("tokens_per_batch", self.tokens_per_batch, 1)
        if self.padding not in ("bucket", "longest"):
            raise InputError(f'padding must be "bucket" or "longest", not {self.padding!r}.')
        if not (isinstance(rate := self.mask_rate or 0, Real) and 0 <= float(rate) <= 1):
            raise InputError(f"mask_rate must be a number from 0 to 1, not {self.mask_rate!r}.")

    def sizes(self, shapes: Sequence[Mapping[str, int]], timed: Feature | None = None) -> list[int]:
        """Returns the batch size for each shape. `timed` is that of the dataset's schema."""
        multiple = self.batch_multiple
        if self.seconds_per_batch:
            if not (timed and timed.rate):
                raise InputError(
                    "seconds_per_batch needs a dataset built with --audio or --bucket-by."
                )
            lengths, budget = [shape[timed.name] for shape in shapes], self.seconds_per_batch
            if round(budget * timed.rate) < (least := max(lengths, default=0) * multiple):
                raise InputError(
                    f"{budget:g} seconds per batch are too few for the longest bucket: the least "
                    f"that works is {math.ceil(100 * least / timed.rate) / 100:g}."
                )
            return [batch_size_for(n, round(budget * timed.rate), multiple) for n in lengths]
        if self.batch_size:
            return [int(self.batch_size // multiple * multiple)] * len(shapes)
        totals = [sum(shape.values()) for shape in shapes]
        sizes = {
            total: int(batch_size_for(total, self.tokens_per_batch or 0, multiple))
            for total in sorted(totals, reverse=True)
        }
        return [sizes[total] for total in totals]


@dataclass(frozen=True)
class OrderOptions:
    """These options decide how the rows are shuffled, withdrawn and cut, and a run's extent."""

    shuffle: bool
    seed: int
    epochs: int | None
    start_step: int = 0
    steps: int | None = None
    row_lengths: Mapping[int, int] = field(default_factory=dict)
    exclude: tuple[str, ...] = ()
    is_resumed: bool = True
    """It is false if a loader goes on from a state of its own, as it does for each pass."""

    def __post_init__(self) -> None:
        _check_integer("seed", self.seed, 0)
        _check_integer("start_step", self.start_step, 0)
        if self.epochs is not None:
            _check_integer("epochs", self.epochs, 1)
        if self.steps is not None:
            _check_integer("steps", self.steps, 1)

    def editing(
        self, row_lengths: Mapping[int, int] | None, exclude: Iterable[Path] | None
    ) -> "OrderOptions":
        """Returns the options with these two arguments of a reader."""
        if not isinstance(row_lengths or {}, Mapping):
            raise InputError(
                f"row_lengths must be a dict of steps and lengths, not {row_lengths!r}."
            )
        lengths = {
            as_int("A step", s): as_int("A length", n) for s, n in (row_lengths or {}).items()
        }
        return replace(self, row_lengths=lengths, exclude=record_names(exclude))

    @property
    def shuffle_seed(self) -> int | None:
        return int(self.seed) if self.shuffle else None


@dataclass(frozen=True)
class HostRank:
    """A reader runs on host `index` of the `count` hosts that divide each step's rows."""

    index: int
    count: int

    @staticmethod
    def of(shard: tuple[int, int]) -> "HostRank":
        match shard:
            case (index, count) if _is_integer(index, 0) and _is_integer(count, index + 1):
                return HostRank(int(index), int(count))
        raise InputError(f"shard must be (i, n) with 0 <= i < n, not {shard!r}.")

    def no_rows_error(self, examples: int) -> InputError:
        return InputError(
            f"Host {self.index} of {self.count} gets none of the {examples} examples, so it "
            'cannot go on for ever: use fewer hosts, or padding="bucket".'
        )


def record_names(exclude: Iterable[Path] | None) -> tuple[str, ...]:
    """Returns the records that `exclude` names, each with the full path of its file."""
    if isinstance(exclude, str):
        raise InputError(f'`exclude` takes a list of records, as in ["{exclude}"].')
    return tuple(str(RecordName.parse(given)) for given in exclude or ())


def as_int(name: str, value: object) -> int:
    """Converts a number that may come from a checkpoint as a variable or an array."""
    try:
        return operator.index(np.asarray(value))
    except TypeError:
        raise InputError(f"{name} must be a whole number, not {value!r}.") from None


def _is_integer(value: object, minimum: int) -> bool:
    return isinstance(value, Integral) and minimum <= int(value) < 2**63


def _check_integer(name: str, value: object, minimum: int) -> None:
    if not _is_integer(value, minimum):
        raise InputError(f"{name} must be a whole number of at least {minimum}, not {value!r}.")
