"""Format 1 kept in its manifest what later formats keep in index files."""

import posixpath
from itertools import count
from typing import Any


def as_format_2(content: dict[str, Any]) -> dict[str, Any]:
    """Returns the manifest as format 2 would have it, but with no index files and no digest."""
    groups, paths, part_keys = [], [], count()
    for key, group in enumerate(content["segments"]):
        parts = [part | {"key": next(part_keys), "size": _size(part)} for part in group["parts"]]
        sources = [source for part in parts for source in part["sources"]]
        paths += [source["files"][0]["path"] for source in sources]
        shards = [shard | {"rows": shard["examples"]} for shard in group["shards"]]
        formats = sorted({source["format"] for source in sources})
        groups.append(group | {"key": key, "formats": formats, "parts": parts, "shards": shards})
    prefix, tokenizer = posixpath.commonprefix(paths), content["spec"]["tokenizer"]
    return content | {
        "options": content["spec"],
        "listing": {"digest": "", "folder": prefix[: prefix.rfind("/") + 1]},
        "vocabularies": [
            vocabulary | {"tokenizer": None if vocabulary["kind"] == "labels" else tokenizer}
            for vocabulary in content["vocabularies"]
        ],
        "segments": groups,
    }


def _size(part: dict[str, Any]) -> int:
    """Returns a part's bytes. It may span some of a file's equal pieces, each at most 8 MiB."""
    size: int = sum(file["size"] for source in part["sources"] for file in source["files"])
    first, end = part["pieces"] or (0, 0)
    return size * (end - first) // -(-size // (8 << 20)) if end else size
