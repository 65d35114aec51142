"""A version, told in a screenful."""

from rich import box
from rich.table import Table

from lengthwise.dataset import layout
from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Drift, Manifest
from lengthwise.launch.terminal import console, counted, say
from lengthwise.transforms import storage
from lengthwise.transforms.spec import TRAIN


def show(version: Version) -> None:
    manifest = version.manifest
    say(f"Version {manifest.version} of {version.root}")
    _buckets(manifest)
    plan = manifest.plan
    others = [
        f"{name} {_padding(plan.real_tokens, plan.rules[name].padded_tokens)}"
        for name in ("one bucket", "quantiles")
    ]
    _line("Padding", f"{_padding(plan.real_tokens, plan.padded_tokens)} ({', '.join(others)})")
    _vocabularies(manifest)
    for split in [TRAIN] if manifest.spec.analyze_only else manifest.splits:
        _line(split, _accounts(manifest, split))
    if manifest.drift:
        _drift(manifest.drift)
    if storage.exists(report := storage.join(version.path, layout.REPORT)):
        _line("Report", report)


def _line(label: str, text: str) -> None:
    say(f"{label:<11} {text}")


def _shape(lengths: tuple[int, ...]) -> str:
    return " x ".join(map(str, lengths))


def _padding(real: int, padded: int) -> str:
    return f"{1 - real / padded:.1%}" if padded else "-"


def _buckets(manifest: Manifest) -> None:
    plan = manifest.plan
    table = Table(box=box.SIMPLE_HEAD)
    for title in ("bucket", " x ".join(plan.fields), f"{TRAIN} examples", "padding"):
        table.add_column(title, justify="right")
    for number, bucket in enumerate(manifest.buckets(TRAIN)):
        padding = _padding(bucket.real_tokens, bucket.padded_tokens)
        table.add_row(
            str(number), _shape(plan.shapes[number]), f"{plan.examples[number]:,}", padding
        )
    console().print(table)


def _vocabularies(manifest: Manifest) -> None:
    tally = manifest.tally(TRAIN)
    for vocabulary in manifest.vocabularies:
        names = ", ".join(vocabulary.fields)
        if not vocabulary.tokenizer:
            _line("Labels", f"{names}: {counted(vocabulary.size, 'id')}")
            continue
        distinct = counted(vocabulary.distinct, f"distinct {vocabulary.traits.counts}")
        text = f"{names}: {vocabulary.size:,} ids for {distinct}"
        if tokens := sum(tally.field_tokens.get(name, 0) for name in vocabulary.fields):
            unknown = sum(tally.unknown[name] for name in vocabulary.fields)
            text += f", coverage {1 - unknown / tokens:.2%}"
        _line("Vocabulary", text)
        if vocabulary.frozen and not manifest.spec.vocab_file:
            _line("", "frozen: new tokens are <unk>, until a refresh with --vocab append")


def _accounts(manifest: Manifest, split: str) -> str:
    tally = manifest.tally(split)
    if manifest.spec.analyze_only:
        return f"{counted(tally.read, 'record')} analysed, none written"
    told = [f"{tally.read:,} read", f"{sum(tally.examples.values()):,} written"]
    told += [f"{count:,} dropped ({reason})" for reason, count in tally.dropped.items()]
    told += [f"{tally.truncated:,} truncated"] * bool(tally.truncated)
    told += [f"{tally.added:,} added by splitting"] * bool(tally.added)
    return ", ".join(told)


def _drift(drift: Drift) -> None:
    _line(
        f"Since {drift.since}",
        f"files: {drift.files_added:,} added, {drift.files_changed:,} changed, "
        f"{drift.files_removed:,} removed; examples: {drift.examples_added:,} added, "
        f"{drift.examples_removed:,} removed",
    )
    new = ", ".join(f"{count:,} ({name})" for name, count in drift.new_tokens.items()) or "none"
    _line(
        "", f"new ids: {new}; unknown: {drift.unknown_rate[0]:.2%} -> {drift.unknown_rate[1]:.2%}"
    )
    _line(
        "",
        f"mean length: {drift.mean_length[0]:.1f} -> {drift.mean_length[1]:.1f}; "
        f"the length distribution moved by {drift.length_shift:.1%}",
    )
    shapes = "shapes changed" if drift.shapes_changed else "shapes kept"
    if drift.optimal_padded_tokens:
        excess = drift.padded_tokens / drift.optimal_padded_tokens - 1
        shapes += f"; padded tokens {excess:+.2%} against the optimum"
    _line("", shapes)
    _line(
        "",
        f"input analysed: {drift.bytes_analyzed / 1e6:,.1f} MB; "
        f"written: {drift.bytes_rewritten / 1e6:,.1f} MB",
    )
