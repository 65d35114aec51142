"""Finds the splits and the metadata in folders that `datasets` or TFDS has saved."""

import re
from collections.abc import Sequence

from lengthwise.dataset.format.schema import TRAIN
from lengthwise.transforms.formats.files.listing import InputFile

_INFO, _SAVED, _SAVED_SPLITS = "dataset_info.json", "state.json", "dataset_dict.json"
_METADATA = {_INFO, _SAVED_SPLITS, "dataset_infos.json", "croissant.json"}
_SHARD = re.compile(r"(\w+)-\d+-of-\d+(-[0-9a-f]+)?(\..*)?", re.ASCII)
_PREPARED = re.compile(r".+?-([\w-]+)\.\w+-\d+-of-\d+|.+-(\w+?)(?:-\d+-of-\d+)?\.arrow")
_SAVED_SHARD = re.compile(r"data-\d+-of-\d+\.arrow")
_BESIDE_COMMON_VOICE = re.compile(
    r"((in)?validated|other|reported|clip_durations|(un)?validated_sentences)\.tsv"
)


def beside_common_voice(files: Sequence[InputFile]) -> set[str]:
    """Returns its tables that are no split. `validated.tsv` has the test clips too."""
    places = {file.path: file.path.rpartition("/")[::2] for file in files}
    return {
        path
        for path, (folder, name) in places.items()
        if _BESIDE_COMMON_VOICE.fullmatch(name)
        and {f"{folder}/train.tsv", f"{folder}/validated.tsv"} <= places.keys()
    }


def prepared(files: Sequence[InputFile]) -> tuple[dict[str, str], set[str]]:
    """Returns the split of each shard that is named for one, and the paths of the metadata."""
    places = {file.path: file.path.rpartition("/")[::2] for file in files}
    named: dict[str, str] = {}
    shards: dict[str, str] = {}
    metadata = {path for path, (_, name) in places.items() if name in _METADATA}
    marked = {places[path][0] for path in metadata if places[path][1] == _INFO}
    folders = set()
    for path, (folder, name) in places.items():
        if folder in marked and f"{folder}/{_SAVED}" in places:  # `save_to_disk` wrote it.
            parent, _, split = folder.rpartition("/")
            if not _SAVED_SHARD.fullmatch(name):
                metadata.add(path)
            elif f"{parent}/{_SAVED_SPLITS}" in places:
                named[path] = split
        elif "-of-" in name and (match := _SHARD.fullmatch(name)):
            shards[path] = match[1]
        elif folder in marked and (match := _PREPARED.fullmatch(name)):
            named[path] = match[1] or match[2]  # TFDS or the cache of `datasets` names it so.
            folders.add(folder)
    if TRAIN in shards.values():
        named |= shards
    metadata |= {path for path, (folder, _) in places.items() if folder in folders} - set(named)
    return named, metadata
