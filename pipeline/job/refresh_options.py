"""These options say what a refresh may change."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial, reduce
from typing import Literal

from pydantic import BaseModel, ConfigDict

from lengthwise.dataset import storage
from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.options.planning import Share, option
from lengthwise.transforms.options.spec import Spec, Strings
from lengthwise.transforms.tokenizers.vocabularies import is_uncut

Policy = Literal["append", "frozen", "rebuild"]


class RefreshOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    vocab: Policy | None = option(
        None,
        "what happens to new tokens: append gives them new ids, frozen makes them <unk>, and "
        "rebuild assigns all ids again (default: append for labels and for vocabularies with no "
        "limit, otherwise frozen)",
    )
    replan_above: Share = option(
        0.02, "plan the buckets again if that saves more than this share of the cost", "SHARE"
    )
    max_shrink: Share = option(0.5, "stop if a split has lost this share of its examples", "SHARE")
    max_unknown: Share = option(
        1.0, "stop if more than this share of the training tokens are unknown", "SHARE"
    )
    moved: Strings = option((), "say that the inputs under the path OLD are now at NEW", "OLD=NEW")

    def located(self, spec: Spec) -> Spec:
        """Returns `spec` with the paths that `--moved` has changed."""
        return self._applied(spec)[0]

    def new_place(self, spec: Spec) -> Callable[[str], str]:
        """Returns a function from a file's path under the stored `spec` to its path now."""
        moves = self._applied(spec)[1]
        return lambda path: reduce(lambda before, move: _moved_path(before, *move), moves, path)

    def _applied(self, spec: Spec) -> tuple[Spec, list[tuple[str, str]]]:
        moves = []
        for entry in self.moved:
            paths = [*spec.inputs, *(item.partition("=")[2] for item in spec.parallel + spec.split)]
            paths += [*spec.decontaminate, *(e.rpartition(":")[0] for e in spec.filter + spec.map)]
            moves.append(_parse_move(entry, paths))
            spec = _moved(spec, *moves[-1])
        return spec, moves

    def changes_ids(self, vocabularies: Iterable[Vocabulary], spec: Spec) -> bool:
        """Returns whether `--vocab` asks for work even if no input has changed."""
        unfreezes = any(
            v.frozen and self.policy(v, spec) == self.vocab == "append" for v in vocabularies
        )
        return unfreezes or self.vocab == "rebuild"

    def policy(self, vocabulary: Vocabulary, spec: Spec) -> Policy:
        if not vocabulary.tokenizer:
            return self.vocab or ("frozen" if spec.like and vocabulary.frozen else "append")
        if spec.vocab_file or spec.tokenizer_file or spec.like:
            return "frozen"
        if vocabulary.assets and self.vocab == "append":
            raise InputError("Merges cannot be appended to; --vocab rebuild learns them anew.")
        return self.vocab or ("append" if is_uncut(vocabulary, spec) else "frozen")


def _parse_move(entry: str, paths: Sequence[str]) -> tuple[str, str]:
    """Returns the two paths of `OLD=NEW`, either of which may contain `=` too."""
    for at in (at for at, character in enumerate(entry[1:-1], 1) if character == "="):
        old, new = map(storage.absolute, (entry[:at], entry[at + 1 :]))
        if any(f"{path}/".startswith(f"{old}/") for path in paths):
            return old, new
    raise InputError(
        f"--moved takes OLD=NEW, where OLD is an input or a folder above it: {', '.join(paths)}."
    )


def _moved_path(before: str, old: str, new: str) -> str:
    return new + before.removeprefix(old) if f"{before}/".startswith(f"{old}/") else before


def _moved(spec: Spec, old: str, new: str) -> Spec:
    path = partial(_moved_path, old=old, new=new)

    def named(entries: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            f"{name}={path(before)}" for name, before in (e.split("=", 1) for e in entries)
        )

    def functions(entries: Sequence[str]) -> tuple[str, ...]:
        return tuple(
            f"{path(before)}:{name}" for before, name in (e.rsplit(":", 1) for e in entries)
        )

    changes = {"parallel": named(spec.parallel), "split": named(spec.split)}
    changes |= {"filter": functions(spec.filter), "map": functions(spec.map)}
    changes["decontaminate"] = tuple(map(path, spec.decontaminate))
    return spec.model_copy(update=changes | {"inputs": tuple(map(path, spec.inputs))})
