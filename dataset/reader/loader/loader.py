"""`Loader`."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from types import EllipsisType
from typing import Any, Literal

from lengthwise.dataset.reader import run
from lengthwise.dataset.reader.keys import Keys
from lengthwise.dataset.reader.loader import transformers
from lengthwise.dataset.reader.loader.batches import batches
from lengthwise.dataset.reader.loader.collate import Batch
from lengthwise.dataset.reader.mixture import Recipe, Weights
from lengthwise.dataset.reader.options import Batching, Host, Padding, Passes, Path, restored
from lengthwise.dataset.reader.split import Split
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.spec import TRAIN

_TORCH = "torch.utils.data"
_IN_TURN = "in_turn"
"""Marks the state of one of a `DataLoader`'s workers, which is at its own next step."""


class Loader:
    """The batches of `load(path).batches(...)`, as NumPy arrays and with no TensorFlow.

    >>> loader = Loader("out", batch_size=32, seed=0, shard=(0, 2), epochs=3)
    >>> for batch in loader:
    ...     train_step(batch["text_ids"], batch["text_length"])

    Args:
        path: A dataset. Or a dict of datasets and their weights, as for `mix`.
        steps: Ends the run at that step. `epochs` is 1 unless this or a mixture is given.
        changes: A mixture's later weights, by the step from which they hold.
        style: "transformers" gives the keys that a Hugging Face model takes.

    The other arguments are those of `load` and of `Corpus.batches`.
    """

    collate = staticmethod(transformers.collate)

    def __init__(
        self,
        path: Path | Weights,
        split: str = TRAIN,
        version: int | None = None,
        *,
        batch_size: int | None = None,
        tokens_per_batch: int | None = None,
        batch_multiple: int = 1,
        padding: Padding = "bucket",
        next_token: str | None = None,
        shuffle: bool = True,
        seed: int = 0,
        epochs: int | EllipsisType | None = ...,
        steps: int | None = None,
        shard: tuple[int, int] = (0, 1),
        start_step: int = 0,
        state: Mapping[str, Any] | None = None,
        changes: Mapping[int, Weights] | None = None,
        style: Literal["transformers"] | None = None,
    ) -> None:
        if style not in (None, "transformers"):
            raise InputError(f'style must be "transformers" or None, not {style!r}.')
        if isinstance(epochs, EllipsisType):
            epochs = 1 if steps is None and not isinstance(path, Mapping) else None
        passes = Passes(shuffle, seed, epochs, 0, steps)
        arguments = (
            Batching(batch_size, tokens_per_batch, batch_multiple, padding),
            passes,
            Host.of(shard),
        )
        if not isinstance(path, Mapping):
            if changes:
                raise InputError(
                    "`changes` is for a mixture, which is a dict of paths and weights."
                )
            self._paths, self._run_from = (
                [path],
                partial(run.single, Split.open(path, split, version), *arguments),
            )
        elif epochs is not None or version is not None:
            raise InputError("A mixture takes no `epochs` or `version`: give `steps` and a state.")
        else:
            recipe = Recipe(path, changes, split)
            self._paths, self._run_from = recipe.paths, partial(recipe.run, *arguments)
        self._padding, self._next_token, self._style = padding, next_token, style
        self._first = self._run_from(state).after(restored("start_step", start_step))
        self._check(self._first)
        self._loaded: run.Run | None = None
        self._run, self._taken = self._first, 0
        self._in_turn = False
        self._register()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        self._register()

    def __len__(self) -> int:
        if (left := (self._loaded or self._first).left) is None:
            raise TypeError("An endless loader has no length.")
        return left

    def __iter__(self) -> Iterator[Batch]:
        """From the start, as the arguments set it. Once after `load_state_dict`, from there."""
        worker, workers = _worker()
        self._run = (self._loaded or self._first).after(0 if self._in_turn else worker)
        self._loaded, self._in_turn, self._taken = None, False, 0
        return self._batches(self._run, workers)

    def _batches(self, found: run.Run, workers: int) -> Iterator[Batch]:
        keys = self._keys(found)
        each = islice(batches(found, keys), 0, None, workers)
        for batch in map(transformers.TransformersStyle(keys), each) if self._style else each:
            self._taken += workers
            yield batch

    def state_dict(self) -> dict[str, Any]:
        """The state after the batches taken so far: small JSON, and the same on every host."""
        state = (self._loaded or self._run.after(self._taken)).state()
        return state | {_IN_TURN: True} if _worker()[1] > 1 else state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """The next iteration goes on from `state`, whatever hosts and batch size gave it."""
        self._loaded, self._in_turn = self._run_from(state), _IN_TURN in state
        self._check(self._loaded)

    def state_at(self, step: int) -> dict[str, Any]:
        """The state after `step` batches, for a loop that takes them through something else."""
        start = self._loaded or self._run
        return start.after(restored("step", step)).state()

    def epochs_by_corpus(self) -> dict[Path, float]:
        """How many epochs of each dataset the run takes. It reads no data."""
        return dict(zip(self._paths, (self._loaded or self._run).epochs(), strict=True))

    def vocabulary(self, field: str | None = None) -> Sequence[str]:
        """The tokens or the labels of a field, by id. The default is the first field."""
        versions = [source.split.version for source in (self._loaded or self._run).sources]
        return max((v.tokens(field or v.manifest.fields[0].name) for v in versions), key=len)

    def _keys(self, found: run.Run) -> Keys:
        manifests = [source.split.version.manifest for source in found.sources]
        return Keys(manifests, self._padding, self._next_token)

    def _check(self, found: run.Run) -> None:
        """Raises now what the first batch would."""
        keys = self._keys(found)
        if self._style:
            transformers.TransformersStyle(keys)
        for split in (source.split for source in found.sources):
            if split.version.manifest.spec.store == "raw":
                raise InputError(
                    f"{split.version.root} holds raw text, which only TensorFlow can turn into "
                    "ids: read it with `load`, or build it without --store raw."
                )
            _ = split.index

    @staticmethod
    def _register() -> None:
        """A `DataLoader` iterates only over this class, and importing it would take seconds."""
        if _TORCH in sys.modules:
            sys.modules[_TORCH].IterableDataset.register(Loader)


def _worker() -> tuple[int, int]:
    """Which of a `DataLoader`'s workers this process is, and how many take the steps in turn."""
    info = sys.modules[_TORCH].get_worker_info() if _TORCH in sys.modules else None
    return (info.id, info.num_workers) if info else (0, 1)
