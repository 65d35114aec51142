"""What a user should hear of a version that was published all the same."""

from collections.abc import Iterator

from lengthwise.dataset import layout
from lengthwise.dataset.layout import Version
from lengthwise.dataset.manifest import Manifest
from lengthwise.launch.terminal import counted
from lengthwise.transforms import storage
from lengthwise.transforms.formats.catalog import hints_at_a_format
from lengthwise.transforms.planning.buckets.options import cap_of
from lengthwise.transforms.spec import TRAIN
from lengthwise.transforms.tally import Tally

_DROPPED_SHARE = 0.05
_OUTLIER_LENGTH = 1000
_OUTLIER_RATIO = 10
"""An outlier has that length at least, and is this many times as long as the bulk's longest."""


def warnings_of(version: Version) -> Iterator[str]:
    manifest = version.manifest
    for split in manifest.splits:
        tally = manifest.tally(split)
        for told in (
            *_stray_text(version, split),
            *_rejects(version, split, tally),
            *_drops(tally),
            *_roundings(tally),
            *(_outliers(version, tally) if split == TRAIN else _overflow(manifest, split, tally)),
        ):
            yield f"{split}: {told}"
    if not storage.exists(storage.join(version.path, layout.REPORT)):
        yield "the report could not be made; `lengthwise report` on this dataset shows why"


def _stray_text(version: Version, split: str) -> Iterator[str]:
    """Any unknown extension means plain text, which is seldom meant for a README among tables."""
    manifest = version.manifest
    segments = [segment for segment in manifest.segments if segment.split == split]
    mixed = any(segment.formats != ("text",) for segment in segments)
    # Of a corpus of plain text, only what this version has read needs another look.
    run = manifest.lengths.path.split("/")[1]
    stray = {
        source.path
        for segment in segments
        if "text" in segment.formats and (mixed or (segment.inputs and run in segment.inputs.path))
        for inputs in version.inputs(segment).values()
        for source in inputs.sources
        if source.format == "text" and (mixed or hints_at_a_format(source.path))
    }
    if stray and not manifest.spec.format:
        yield (
            f"read {counted(len(stray), 'file')} as plain text, such as {min(stray)}; "
            "if that is wrong, name the files with a glob, or give --format"
        )


def _rejects(version: Version, split: str, tally: Tally) -> Iterator[str]:
    if rejected := sum(tally.rejected.values()):
        first = next(drop for drop in tally.samples if drop.reason in tally.rejected)
        files = [s.rejects for s in version.manifest.segments if s.split == split and s.rejects]
        more = f" and {len(files) - 1} more files" * (len(files) > 1)
        listed = f"; see {version.locate(files[0])}{more}" if files else ""
        yield (f"rejected {counted(rejected, 'malformed record')}, such as {first}{listed}")


def _drops(tally: Tally) -> Iterator[str]:
    reasons = tally.dropped | {"empty": tally.dropped.get("empty", 0) - tally.blank}
    dropped, read = sum(reasons.values()), tally.read - tally.blank
    if dropped > _DROPPED_SHARE * read:
        reason = max(reasons, key=reasons.__getitem__)
        yield (
            f"dropped {dropped:,} of the {read:,} records that are not blank "
            f"({dropped / read:.0%}), most as `{reason}`, such as {tally.first(reason)}"
        )


def _roundings(tally: Tally) -> Iterator[str]:
    for name, count in tally.rounded.items():
        first = tally.first(f"rounded {name}")
        yield (
            f"float32 rounded {counted(count, 'value')} of {name}, such as {first}; "
            f"--keep-type {name}=float64 keeps them"
        )


def _overflow(manifest: Manifest, split: str, tally: Tally) -> Iterator[str]:
    for bucket in manifest.buckets(split)[len(manifest.plan.shapes) :]:
        shape = " x ".join(map(str, bucket.shape.values()))
        fitting = max(map(max, manifest.plan.shapes))
        yield (
            f"no planned shape holds {counted(bucket.examples, 'example')}, kept whole in a "
            f"further bucket of {shape}{_places(tally, fitting)}"
        )


def _outliers(version: Version, tally: Tally) -> Iterator[str]:
    """The few examples that lie above a wide gap in the lengths."""
    if cap_of(version.manifest.spec) or version.manifest.plan.packed:
        return
    histogram = version.histogram()
    lengths = histogram.lengths.max(axis=1)
    order = lengths.argsort()
    lengths, above = lengths[order], histogram.examples - histogram.counts[order].cumsum()
    few = min(max(3, histogram.examples // 100), histogram.examples // 2)
    gaps = (lengths[1:] >= (_OUTLIER_RATIO * lengths[:-1]).clip(_OUTLIER_LENGTH)) & (
        above[:-1] <= few
    )
    if gaps.any():
        longest = max(tally.longest, default=lengths[-1])  # A histogram of long pairs is coarse.
        bulk, count = int(lengths[gaps.argmax()]), int(above[gaps.argmax()])
        yield (
            f"{counted(count, 'example')} of up to {longest:,} tokens, where no other has over "
            f"{bulk:,}, will make huge batches{_places(tally, bulk)}; --max-length {bulk} cuts "
            "them, and --overlong can drop or split them instead"
        )


def _places(tally: Tally, beyond: int) -> str:
    places = [f"{p.file}, line {p.line}" for p in tally.outliers if p.length > beyond]
    return f" ({'; '.join(places)})" if places else ""
