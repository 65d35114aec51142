"""A manifest can stay the same while the audio files that it names change."""

import orjson

from lengthwise.dataset import storage
from lengthwise.dataset.format.layout import Version
from lengthwise.transforms.formats.files.listing import stamp_of


def parts_with_changed_recordings(version: Version) -> frozenset[int]:
    """Returns the keys of the parts that name a file which has changed, gone or appeared."""
    changed: set[int] = set()
    for file in filter(None, (group.recordings for group in version.manifest.groups)):
        noted = list(map(orjson.loads, version.data(file).splitlines()))
        paths = list({path: None for _, path, _ in noted})
        map_files = map if storage.is_local(paths[0]) else storage.thread_map
        now = dict(zip(paths, map_files(stamp_of, paths), strict=True))
        changed.update(part for part, path, stamp in noted if now[path] != stamp)
    return frozenset(changed)
