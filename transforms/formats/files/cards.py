"""Reads the card of a Hugging Face dataset, which lists its configs and files."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from fsspec.utils import glob_translate

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.transforms.formats.files.listing import InputFile

_FRONT_MATTER = re.compile(rb"(?:\xef\xbb\xbf)?\s*---[ \t]*\r?\n(.*?)\n---", re.DOTALL)
_CARD_KEY = re.compile(
    rb"^(license|configs|dataset_info|task_categories|size_categories|pretty_name):", re.MULTILINE
)
_LISTED = 20


def cards_among(files: Sequence[InputFile]) -> dict[str, bytes]:
    """Returns the YAML of each outermost README that is a dataset card, by the README's path."""
    readmes = [file for file in files if file.path.endswith("/README.md")]
    depth = min((file.path.count("/") for file in readmes), default=0)
    readmes = [file for file in readmes if file.path.count("/") == depth]
    texts = storage.thread_map(
        lambda file: storage.read(file.path, generation=file.commit), readmes
    )
    matches = zip(readmes, map(_FRONT_MATTER.match, texts), strict=True)
    return {file.path: match[1] for file, match in matches if match and _CARD_KEY.search(match[1])}


def chosen_config(
    path: str, card: bytes, files: Sequence[InputFile], subset: str | None
) -> dict[InputFile, str | None] | None:
    """Returns the files of the config to read, each with the split that the card gives it.

    Returns None if the card lists none of these files. A local copy may have only some configs.
    """
    import yaml  # Most inputs have no card, and so need not wait for this import.

    folder = path.removesuffix("README.md")
    below = {file.path[len(folder) :]: file for file in files if file.path.startswith(folder)}

    def files_of(config: Any) -> Iterator[tuple[InputFile, str | None]]:
        for split, pattern in _patterns(config):
            fixed, matches = re.split(r"[*?\[]", pattern)[0], re.compile(glob_translate(pattern))
            yield from (
                (f, split) for n, f in below.items() if n.startswith(fixed) and matches.match(n)
            )

    try:
        content = yaml.load(card, yaml.CBaseLoader)  # Values stay text, so `no` is Norwegian.
        configs = {entry.get("config_name", "default"): entry for entry in _configs(content)}
        present = [name for name, config in configs.items() if any(files_of(config))]
    except (yaml.YAMLError, AttributeError, LookupError, TypeError) as error:
        raise InputError(
            f"The configs in {path} cannot be read ({' '.join(str(error).split())}): "
            "correct its YAML, or name the files to read with a glob."
        ) from error
    defaults = [name for name in present if str(configs[name].get("default")).lower() == "true"]
    defaults += [name for name in present if name == "default" or len(present) == 1]
    if not present:
        return None
    if (name := subset or next(iter(defaults), None)) in present:
        return dict(files_of(configs[name]))
    listed = ", ".join(present[:_LISTED]) + " and more" * (len(present) > _LISTED)
    cause = f"has no config {subset!r}" if subset else "has several configs, and no default one"
    raise InputError(
        f"{folder.rstrip('/')} {cause}. Choose one of {listed} with --subset, as in "
        f"--subset {present[0]}. To read several together, name their files with a glob."
    )


def _configs(content: Any) -> list[Any]:
    """Returns the card's configs. An older card only names them, and each then has its folder."""
    if listed := [entry for entry in _list(content.get("configs")) if isinstance(entry, dict)]:
        return listed
    names = [entry.get("config_name") for entry in _list(content.get("dataset_info"))]
    names += _list(content.get("configs"))
    return [{"config_name": name, "data_dir": name} for name in names if name]


def _patterns(config: Any) -> Iterator[tuple[str | None, str]]:
    """Yields each split and glob of a config, in any of the forms that `data_files` may have."""
    folder, entries = config.get("data_dir", ""), config.get("data_files", "**")
    if isinstance(entries, dict):
        entries = [{"split": split, "path": paths} for split, paths in entries.items()]
    for entry in _list(entries):
        split, paths = (entry["split"], entry["path"]) if isinstance(entry, dict) else (None, entry)
        for pattern in _list(paths):
            parts = [part for part in f"{folder}/{pattern}".split("/") if part not in ("", ".")]
            # fsspec takes `**` only as a whole name.
            yield (
                split and re.sub(r"[^\w-]", "_", split),
                re.sub(r"\*\*(?=[^/])", "**/*", re.sub(r"(?<=[^/*])\*\*", "*", "/".join(parts))),
            )


def _list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value] if value else []
