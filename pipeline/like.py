"""`--like`: what a build takes from another dataset, so that the two can be mixed."""

from typing import Any

from pydantic import ValidationError

from lengthwise.dataset.layout import Version, open_version
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.fields import KINDS
from lengthwise.transforms.planning.buckets import Plan, PlanOptions
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.vocabulary import ASSETS, Vocabulary

_TOKENS = {"tokenizer", "tokenizer_file", "vocab_file", "lowercase", "normalize", "shared_vocab"}
_NO_EFFECT = {"vocab_size", "min_count", "chat_template"}
_FIELDS = {*KINDS, "keep_type", "optional", "example_id", "ignore_label"}
_SHAPES = {"buckets", "boundaries", "pack"}


def completed(spec: Spec) -> Spec:
    """With the other dataset's options for tokens, and for fields and shapes if it has none."""
    if not spec.like:
        return spec
    other = open_version(spec.like).manifest.spec
    own, theirs = (each.model_dump(exclude_defaults=True) for each in (spec, other))
    for name in sorted((_TOKENS | _NO_EFFECT) & own.keys()):
        if own[name] != theirs.get(name):
            flag = name.replace("_", "-")
            raise InputError(f"--like takes the tokenizer of {spec.like}, so leave out --{flag}.")
    taken = _TOKENS | (set() if own.keys() & KINDS else _FIELDS)
    if spec.text or spec.join or not (spec.chat or spec.pair):
        taken |= {"bos", "eos"}
    if not own.keys() & _SHAPES:
        taken |= PlanOptions.model_fields.keys()
        taken -= {"overlong"} if spec.chat or spec.join or spec.pair else set()
    options: dict[str, Any] = {name: theirs[name] for name in taken & theirs.keys()} | own
    try:
        whole = Spec(**{name: options[name] for name in options.keys() - _NO_EFFECT - {"like"}})
    except ValidationError as error:
        fault = error.errors()[0]["msg"].removeprefix("Value error, ")
        raise InputError(f"With the options of {spec.like}, {fault}.") from None
    return whole.model_copy(update={"like": spec.like})


def plan_of(other: Version, spec: Spec, sequences: int) -> Plan | None:
    """The other's, unless the build asks for shapes of its own."""
    theirs = other.manifest.spec
    same = all(getattr(spec, name) == getattr(theirs, name) for name in (*_SHAPES, "max_length"))
    return other.manifest.plan if same and len(other.manifest.plan.fields) == sequences else None


def adopted(other: Version, wanted: Vocabulary, spec: Spec) -> tuple[Vocabulary, dict[str, bytes]]:
    """The other's vocabulary for the same fields, and its assets. A new label has none."""
    kin = [v for v in other.manifest.vocabularies if bool(v.tokenizer) == bool(wanted.tokenizer)]
    named = [v for v in kin if wanted.name in v.fields]
    if not (named or wanted.tokenizer):
        return wanted, {}
    if len(named or kin) != 1:
        known = ", ".join(name for v in kin for name in v.fields) or "none"
        raise InputError(f"{other.root} has no text field {wanted.name!r}; it has {known}.")
    (found,) = named or kin
    for role in ("bos", "eos") if wanted.tokenizer else ():
        if getattr(spec, role) and getattr(found, role) is None:
            raise InputError(f"{other.root} has no {role} token, so leave out --{role}.")
    listed = {v.file for v in other.manifest.vocabularies}
    assets = {
        file.path.removeprefix(f"{ASSETS}/"): other.read(file.path)
        for file in other.manifest.graph
        if wanted.tokenizer and file.path.startswith(f"{ASSETS}/") and file.path not in listed
    }
    changes = {"name": wanted.name, "fields": wanted.fields, "counts": ()}
    return found.model_copy(update=changes), assets | {wanted.name: other.read(found.file)}
