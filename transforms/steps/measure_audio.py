"""This step reads the header of each sound, so that the graph can plan on its length."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import orjson
import pyarrow as pa

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.audio import clips
from lengthwise.transforms.audio.clips import CLIP, THREADS, VALUE, BadSound, Clip
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.formats.records import Fault, Records
from lengthwise.transforms.options.planning import MAX_LENGTH, cap_of
from lengthwise.transforms.steps.step import Step
from lengthwise.transforms.tasks.speech import SEVERAL_SUPERVISIONS

MAX_SAMPLES = 1 << 25
"""A clip may have this many, over all its channels. That is 35 minutes of mono at 16 kHz."""

_ROWS_FOR_A_THREAD = 64


def clips_of(records: Records, field: Field) -> tuple[list[Clip], dict[int, Fault]]:
    """Returns each record's clip, and the faults of those that could not be measured."""
    values = records.columns[field.name].to_pylist()
    settings = {
        each.name.removeprefix("_audio_"): records.columns[each.name].to_pylist()
        for each in field.settings
    }
    found, faults = [Clip("")] * len(values), dict[int, Fault]()

    def measure(first: int) -> None:
        for row in range(first, min(first + _ROWS_FOR_A_THREAD, len(values))):
            own: dict[str, Any] = {k: orjson.loads(v[row]) for k, v in settings.items() if v[row]}
            try:
                if "second" in own:
                    raise BadSound("bad_audio", f"it {SEVERAL_SUPERVISIONS}")
                found[row] = clips.located(values[row], records.paths[records.file[row]], own)
                found[row] = clips.measured(found[row], values[row], own)
            except BadSound as error:
                faults[row] = Fault(*error.args)

    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(measure, range(0, len(values), _ROWS_FOR_A_THREAD)))
    return found, dict(sorted(faults.items()))


class MeasureAudio(Step):
    def __call__(self, records: Records) -> Records:
        field = self.context.fields[0]
        found, faults = clips_of(records, field)
        own = set(records.paths)
        self.context.depends_on({c.path: c.stamp for c in found if c.path and c.path not in own})
        lengths = [
            0 if row in faults else self._length(clip, records, row)
            for row, clip in enumerate(found)
        ]
        columns: dict[str, pa.Array | None] = {setting.name: None for setting in field.settings}
        columns[field.name], columns[VALUE] = (
            pa.array(lengths, pa.int64()),
            records.columns[field.name],
        )
        columns[CLIP] = pa.array([orjson.dumps(tuple(clip)) for clip in found], pa.large_binary())
        measured = records.with_columns(columns).rejecting(faults)
        return replace(measured, rejects=records.rejecting(faults).rejects)

    def _length(self, clip: Clip, records: Records, row: int) -> int:
        rate, name = self.context.fields[0].rate or 1, clip.path or "its sound"
        if clip.rate != rate and not self.spec.sample_rate:
            raise InputError(
                f"{records.location(row)}: {name} has {clip.rate:,} samples a second, but the "
                f"dataset has {rate:,}. Build it with --sample-rate {rate} to resample them all."
            )
        length = clip.length_at(rate)
        is_dropped = self.spec.overlong == "drop" and length > (cap_of(self.spec) or length)
        if max(clip.frames * clip.channels, length) > MAX_SAMPLES and not is_dropped:
            raise InputError(
                f"{records.location(row)}: {name} lasts {clip.frames / clip.rate:,.0f} s, which is "
                f"beyond the limit of {MAX_SAMPLES:,} samples. Name its parts with `offset` and "
                "`duration` in a manifest, or give --max-seconds to drop it."
            )
        return min(length, MAX_LENGTH)
