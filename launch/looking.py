"""The commands that run no job: they look at a dataset, or tidy its versions."""

import json
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from lengthwise.dataset import history, layout
from lengthwise.dataset.describe import describe
from lengthwise.launch import flags, summary, terminal
from lengthwise.launch.terminal import say
from lengthwise.transforms import storage
from lengthwise.transforms.buckets import PlanOptions
from lengthwise.transforms.buckets.options import cap_of
from lengthwise.transforms.errors import DamagedError, InputError
from lengthwise.transforms.spec import TRAIN

if TYPE_CHECKING:
    from lengthwise.dataset.examples import Example

Values = Mapping[str, Any]

_DISPLACES = {
    "buckets": ("boundaries", "compile_cost"),
    "boundaries": ("buckets", "compile_cost"),
    "batch_size": ("tokens_per_batch", "batch_multiple"),
    "tokens_per_batch": ("batch_size",),
}
"""The saved options of a dataset that each flag of `plan` sets aside."""


def _open(values: Values) -> layout.Version:
    return layout.open_version(values["dataset"], values.get("version"))


def inspect(values: Values) -> None:
    version = _open(values)
    examples = _examples(version, values["examples"], values["split"])
    if values["json"]:
        extra = {"examples": [example._asdict() for example in examples]} if examples else {}
        print(json.dumps(describe(version) | extra, indent=2))
        return
    summary.show(version)
    for example in examples:
        say("")
        say(f"Bucket {example.bucket}, length {' x '.join(map(str, example.lengths.values()))}")
        width = max(map(len, example.values))
        for name, value in example.values.items():
            say(f"  {name:<{width}}  {_shown(value)}")


def _examples(version: layout.Version, count: int | None, split: str | None) -> list["Example"]:
    if count is None:
        if split is not None:
            raise InputError("--split needs --examples.")
        return []
    if count < 1:
        raise InputError("--examples must be at least 1.")
    if version.manifest.spec.analyze_only:
        raise InputError(f"{version.root} was built with --analyze-only and holds no examples.")
    if (split := split or TRAIN) not in (known := version.manifest.splits):
        raise InputError(f"{version.root} has no split {split!r}; it has {', '.join(known)}.")
    with terminal.quiet(verbose=False):
        from lengthwise.dataset.examples import decoded

        return decoded(version, split, count)


def _shown(value: Any) -> str:
    if not isinstance(value, list):
        return f"{value:g}" if isinstance(value, float) else str(value)
    if value and isinstance(value[0], list):
        vectors = [f"[{_shown(vector[:6])}{' ...' * (len(vector) > 6)}]" for vector in value[:3]]
        return " ".join(vectors) + " ..." * (len(value) > 3)
    return " ".join(_shown(item) or "-" for item in value)


def verify(values: Values) -> None:
    from lengthwise.dataset.verify import faults, files

    version, sound = _open(values), True
    name = f"Version {version.manifest.version} of {version.root}"
    with terminal.quiet(verbose=False):
        for fault in faults(version):
            say(fault)
            sound = False
    if not sound:
        raise DamagedError(f"{name} is damaged.")
    stored = files(version).values()
    records = sum(shard.examples for part in version.manifest.segments for shard in part.shards)
    size = sum(file.size for file in stored) / 1e6
    say(f"{name} is sound: {len(stored):,} files, {size:,.1f} MB, {records:,} records.")


def report(values: Values) -> None:
    from lengthwise.dataset.report.page import render

    version = _open(values)
    path = storage.absolute(values["output"] or storage.join(version.path, layout.REPORT))
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a plain file; give -o a name such as report.html.")
    storage.write(path, render(version))
    say(path)


def plan(values: Values) -> None:
    from lengthwise.launch import plan as command
    from lengthwise.transforms.buckets import Histogram

    source = storage.absolute(values["source"])
    if storage.kind(source) == "directory":
        version = layout.open_version(source)
        histogram, spec = version.histogram(), version.manifest.spec
        displaced = {name for given in values for name in _DISPLACES.get(given, ())}
        saved = {name: value for name, value in spec if name not in displaced}
        cap = None if "boundaries" in values else cap_of(spec)
        values = saved | {"max_length": cap} | dict(values)
    else:
        histogram = Histogram.read(source)
    command.run(histogram, flags.make(PlanOptions, values), values["json"])


def versions(values: Values) -> None:
    root = _open(values).root
    rows = []
    for number in layout.version_numbers(root):
        manifest = layout.open_version(root, number).manifest
        rows.append(
            {
                "version": number,
                "created": manifest.created.isoformat(timespec="seconds"),
                "examples": sum(manifest.tally(TRAIN).examples.values()),
                "origin": manifest.origin,
            }
        )
    if values["json"]:
        print(json.dumps(rows, indent=2))
        return
    for row in rows:
        say("{version:>6}  {created}  {examples:>13,} examples  {origin}".format(**row))


def rollback(values: Values) -> None:
    number = history.rollback(values["dataset"], values["to"])
    say(f"Version {number} is a copy of version {values['to']}, and is now the latest.")


def prune(values: Values) -> None:
    if values["keep"] < 1:
        raise InputError("--keep must be at least 1: the latest version always stays.")
    removed, freed = history.prune(values["dataset"], values["keep"], frozenset(values["pin"]))
    listed = f"version{'s' * (len(removed) > 1)} {', '.join(map(str, removed))}"
    say(f"Removed {listed if removed else 'no version'}. Data freed: {freed / 1e6:,.1f} MB.")
