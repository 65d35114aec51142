"""These commands list, copy and remove versions.

`history` is imported late, because it loads Arrow and every command imports this module.
"""

import json

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format import layout
from lengthwise.dataset.format.manifest import FORMAT_VERSION
from lengthwise.dataset.format.schema import TRAIN
from lengthwise.launch.flags import Values
from lengthwise.launch.terminal import say


def versions(values: Values) -> None:
    root = layout.open_version(values["dataset"]).root
    manifests = (layout.open_version(root, n).manifest for n in layout.version_numbers(root))
    rows = [
        {
            "version": manifest.version,
            "created": manifest.created.isoformat(timespec="seconds"),
            "examples": sum(manifest.stats(TRAIN).examples.values()),
            "origin": manifest.origin,
        }
        for manifest in manifests
    ]
    if values["json"]:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        say("{version:>6}  {created}  {examples:>13,} examples  {origin}".format(**row))


def rollback(values: Values) -> None:
    from lengthwise.pipeline.incremental import history

    number = history.rollback(values["dataset"], values["to"])
    say(f"Version {number} is a copy of version {values['to']}, and is now the latest.")


def upgrade(values: Values) -> None:
    from lengthwise.pipeline.incremental import history

    if number := history.upgrade(values["dataset"]):
        say(f"Version {number} is in format {FORMAT_VERSION}, with the same shards.")
    else:
        say(f"The latest version is in format {FORMAT_VERSION} already.")


def prune(values: Values) -> None:
    from lengthwise.pipeline.incremental import history

    if values["keep"] < 1:
        raise InputError("--keep must be at least 1: the latest version always stays.")
    removed, freed = history.prune(values["dataset"], values["keep"], frozenset(values["pin"]))
    listed = f"version{'s' * (len(removed) > 1)} {', '.join(map(str, removed))}"
    say(f"Removed {listed if removed else 'no version'}. Data freed: {freed / 1e6:,.1f} MB.")
