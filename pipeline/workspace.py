"""Where one run writes: lasting files under the dataset, and scratch files that go with the run."""

from dataclasses import dataclass

from lengthwise.dataset import commit
from lengthwise.transforms import storage
from lengthwise.transforms.stored import StoredFile


@dataclass(frozen=True)
class Workspace:
    """Every worker can reach both folders.

    A lasting file's name and bytes depend on the work alone and it is written atomically, so a
    bundle that runs twice does no harm.
    """

    root: str
    run: str
    scratch: str

    def store(self, name: str, data: bytes | memoryview) -> StoredFile:
        return commit.store(self.root, self.run, name, data)

    def locate(self, stored: StoredFile) -> str:
        return storage.join(self.root, stored.path)

    def temporary(self, *names: str) -> str:
        return storage.join(self.scratch, *names)
