"""A dataset's folder, and how to find a version in it."""

import json
from dataclasses import dataclass

from lengthwise.dataset import checksums, consistency
from lengthwise.dataset.manifest import FORMAT_VERSION, Manifest
from lengthwise.transforms import buckets, storage
from lengthwise.transforms.errors import DamagedError, InputError
from lengthwise.transforms.workspace import StoredFile

MANIFEST = "manifest.json"
REPORT = "report.html"


def version_folder(root: str, number: int) -> str:
    return storage.join(root, "versions", f"{number:06d}")


def folder_numbers(root: str) -> list[int]:
    """The numbers of all version folders, rising, with those that are still being filled."""
    names = storage.names(storage.join(root, "versions"))
    return sorted(int(name) for name in names if name.isdecimal())


def is_published(root: str, number: int) -> bool:
    """A version exists from the moment that its manifest does."""
    return storage.exists(storage.join(version_folder(root, number), MANIFEST))


def version_numbers(root: str) -> list[int]:
    return [number for number in folder_numbers(root) if is_published(root, number)]


def latest_number(root: str) -> int | None:
    return next((n for n in reversed(folder_numbers(root)) if is_published(root, n)), None)


@dataclass(frozen=True)
class Version:
    root: str
    manifest: Manifest

    @property
    def path(self) -> str:
        return version_folder(self.root, self.manifest.version)

    def locate(self, stored: StoredFile) -> str:
        """Where a file under `data/` is."""
        return storage.join(self.root, stored.path)

    def read(self, name: str) -> bytes:
        """A file of the version's own folder, once it is checked."""
        (stored,) = (file for file in self.manifest.graph if file.path == name)
        return checksums.read(storage.join(self.path, name), stored)

    def check_graph(self) -> None:
        """TensorFlow would take a vocabulary file that is cut, or has other line ends."""
        for file in self.manifest.graph:
            checksums.check(storage.join(self.path, file.path), file)

    def check_counts(self) -> None:
        for cause in consistency.miscounts(self.manifest):
            raise DamagedError(f"{storage.join(self.path, MANIFEST)} is damaged: {cause}.")

    def histogram(self) -> "buckets.Histogram":
        """The training split's lengths, before any cap."""
        stored = self.manifest.lengths
        data = checksums.read(self.locate(stored), stored)
        return buckets.Histogram.restore(self.manifest.plan.fields, data)

    def tokens(self, field: str) -> list[str]:
        """The vocabulary of `field`, by id."""
        vocabulary = self.manifest.vocabulary(field)
        if vocabulary is None:
            known = [name for found in self.manifest.vocabularies for name in found.fields]
            raise InputError(
                f"{field!r} has no vocabulary; the fields with one are: "
                f"{', '.join(known) or 'none'}."
            )
        return vocabulary.decode(self.read(vocabulary.file))


def open_version(root: str, number: int | None = None) -> Version:
    """Version `number` of the dataset at `root`, or its latest."""
    root = storage.absolute(root)
    latest = latest_number(root)
    if latest is None and storage.exists(storage.join(root, MANIFEST)):
        raise InputError(f"{root} is one version: name the dataset's folder, and its number apart.")
    if latest is None:
        raise InputError(f"{root} holds no Lengthwise dataset.")
    if number is not None and not is_published(root, number):
        known = ", ".join(map(str, version_numbers(root)))
        raise InputError(f"{root} has no version {number}; it has {known}.")
    path = storage.join(version_folder(root, number or latest), MANIFEST)
    try:
        content = json.loads(storage.read(path))
        if (found := content["format_version"]) <= FORMAT_VERSION:
            return Version(root, Manifest.model_validate(content))
    except (ValueError, KeyError, TypeError) as error:
        raise DamagedError(f"{path} is damaged: it is not a Lengthwise manifest.") from error
    raise InputError(
        f"{path} has format version {found}, and this Lengthwise reads up to {FORMAT_VERSION}; "
        "upgrade Lengthwise."
    )
