"""Both readers open one split of one version of a dataset through this class."""

import hashlib
import os
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cached_property

from lengthwise.dataset.arguments import Path, as_int
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format import layout
from lengthwise.dataset.format.layout import Version
from lengthwise.dataset.format.manifest import Bucket, Shard
from lengthwise.dataset.format.schema import TRAIN
from lengthwise.dataset.order.table import BlockIndex, read_index
from lengthwise.dataset.order.windows import StoredBucket
from lengthwise.dataset.sampling.state import Position


@dataclass(frozen=True, eq=False)
class DatasetSplit:
    version: Version
    name: str
    pinned: bool
    """A split is pinned if the user asked for its version by number."""
    _other_versions: dict[int, "DatasetSplit"] = field(default_factory=dict, init=False, repr=False)

    @staticmethod
    def open(path: Path, name: str, number: int | None = None) -> "DatasetSplit":
        number = None if number is None else as_int("version", number)
        version = layout.open_version(os.fspath(path), number)
        names = list(dict.fromkeys([TRAIN, *version.manifest.splits]))
        if name not in names:
            raise InputError(f"{version.root} has no split {name!r}; it has {', '.join(names)}.")
        return DatasetSplit(version, name, number is not None)

    @cached_property
    def buckets(self) -> dict[int, Bucket]:
        """Returns the buckets that have rows, by number. A bucket's index is its rank here.

        A balanced dataset has only one shape, and its classes of rows are read as buckets are.
        """
        if self.version.schema.rows == "none":
            raise InputError(
                f"{self.version.root} was built with --analyze-only and holds no records: "
                "read its input with `stream`, or build it again without that option."
            )
        self.version.check_counts()
        buckets = self.version.manifest.buckets(self.name)
        if not self.is_balanced:
            return {number: bucket for number, bucket in enumerate(buckets) if bucket.rows}
        classes: dict[int, list[Shard]] = defaultdict(list)
        for shard in buckets[0].shards:
            classes[shard.cost_class or 0].append(shard)
        return {n: buckets[0].model_copy(update={"shards": classes[n]}) for n in sorted(classes)}

    @cached_property
    def is_balanced(self) -> bool:
        groups = (group for group in self.version.manifest.groups if group.split == self.name)
        return any(shard.cost_class is not None for group in groups for shard in group.shards[:1])

    @property
    def examples(self) -> int:
        return sum(self.version.manifest.stats(self.name).examples.values())

    @property
    def real_tokens(self) -> int:
        return sum(self.version.manifest.stats(self.name).tokens.values())

    @property
    def rows(self) -> int:
        return sum(bucket.rows for bucket in self.buckets.values())

    @cached_property
    def index(self) -> BlockIndex:
        return read_index(self.version, list(self.buckets.values()))

    @cached_property
    def stored_buckets(self) -> list[StoredBucket]:
        index = self.index
        total = int(index.table.firsts[-1])
        return [
            StoredBucket.of(number, bucket.rows, index.blocks(shards), total, len(self.buckets))
            for (number, bucket), shards in zip(self.buckets.items(), index.shards, strict=True)
        ]

    @cached_property
    def start(self) -> Position:
        """Returns the first position, whose digest survives moving or copying the dataset."""
        sums = "".join(shard.sha256 for bucket in self.buckets.values() for shard in bucket.shards)
        return Position(
            version=self.version.manifest.version,
            digest=hashlib.sha256(sums.encode()).hexdigest()[:16],
            rows=(0,) * len(self.buckets),
        )

    def resume(self, position: Position, restart_epoch: bool) -> tuple["DatasetSplit", Position]:
        """Validates a saved position, and returns it with the split of the version it is in."""
        root, number = self.version.root, self.version.manifest.version
        if position.version is None and position.digest == self.start.digest:
            position = position.model_copy(update={"version": number})
        if position.version is None:
            if any(position.rows) and not restart_epoch:
                raise InputError(
                    f"The state is in the middle of an epoch of {root}, which cannot go on in "
                    f"version {number} because its rows differ. Finish the epoch before you call "
                    "`on_latest`, or call it with `restart_epoch=True` to begin the epoch again."
                )
            return self, self.start.model_copy(update={"epoch": position.epoch})
        if position.version != number and self.pinned:
            raise InputError(
                f"The state is of version {position.version}, not {number}: leave out `version` to "
                "go on where it was, or move it with `on_latest`."
            )
        if position.version != number and position.version not in self._other_versions:
            if not layout.is_published(root, position.version):
                raise InputError(
                    f"The state is of version {position.version}, which {root} does not have: it "
                    "is of another dataset, or that version was pruned; `on_latest` moves it on."
                )
            other = DatasetSplit.open(root, self.name, position.version)
            self._other_versions[position.version] = other
        split = self._other_versions.get(position.version, self)
        rows = [bucket.rows for bucket in split.buckets.values()]
        if position.digest != split.start.digest:
            raise InputError(f"The state is of another dataset than {root}: their rows differ.")
        if len(rows) != len(position.rows) or any(map(int.__gt__, position.rows, rows)):
            raise InputError(f"The state is damaged: {root} has no such rows as it counts.")
        return split, position
