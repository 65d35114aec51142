"""Going back to an earlier version, and removing old ones."""

from datetime import UTC, datetime

from lengthwise.dataset import layout, publishing
from lengthwise.transforms import storage
from lengthwise.transforms.errors import DamagedError


def rollback(root: str, number: int) -> int:
    """Publishes a copy of version `number` as the latest, and gives its number."""
    from lengthwise.dataset.report.page import report_files  # It loads NumPy and Jinja.

    root = layout.open_version(root, number).root
    with publishing.exclusive(root):
        old = layout.open_version(root, number)
        run = publishing.begin(root, locked=True)
        try:
            changes = {"version": publishing.number_of(run), "created": datetime.now(UTC)}
            manifest = old.manifest.model_copy(update=changes | {"restores": number, "drift": None})
            files = {f.path: old.read(f.path) for f in manifest.graph}
            files |= report_files(layout.Version(root, manifest))
            publishing.publish(root, run, manifest, files)
        except (FileNotFoundError, DamagedError):
            publishing.check_not_pruned(root, number)  # That would be the better explanation.
            raise
        finally:
            publishing.wind_up(root, run)
    return manifest.version


def prune(root: str, keep: int, pinned: frozenset[int] = frozenset()) -> tuple[list[int], int]:
    """Removes all versions but the last `keep` and `pinned`. Gives them, and the bytes freed."""
    root = layout.open_version(root).root
    with publishing.exclusive(root):
        numbers = layout.version_numbers(root)
        kept = {*numbers[-keep:], *(layout.open_version(root, n).manifest.version for n in pinned)}
        manifests = [layout.open_version(root, n).manifest for n in kept]
        for number in layout.folder_numbers(root):
            if number not in kept and number < numbers[-1]:
                folder = layout.version_folder(root, number)
                storage.remove(storage.join(folder, layout.MANIFEST))
                storage.remove(folder)
        # A rollback may have taken up their files. Its manifest is staged first, then published.
        manifests += publishing.staged_manifests(root)
        newer = (n for n in layout.version_numbers(root) if n > numbers[-1])
        manifests += (layout.open_version(root, n).manifest for n in newer)
        used = {file.path for manifest in manifests for file in manifest.data_files()}
        # What a run for a later version is writing is in no manifest yet, and is not garbage.
        garbage = {
            f"data/{path}": size
            for path, size in storage.sizes(storage.join(root, "data")).items()
            if f"data/{path}" not in used and _is_settled(path, numbers[-1])
        }
        for path in garbage:
            storage.remove(storage.join(root, path))
        for run in {path.split("/")[1] for path in garbage} - {p.split("/")[1] for p in used}:
            storage.remove(storage.join(root, "data", run))
    return [number for number in numbers if number not in kept], sum(garbage.values())


def _is_settled(path: str, latest: int) -> bool:
    run = path.partition("/")[0]
    return publishing.is_run(run) and publishing.number_of(run) <= latest
