"""What a dataset's batches hold, whichever reader makes them."""

from collections.abc import Sequence

from lengthwise.dataset.manifest import Manifest
from lengthwise.dataset.reader.options import Padding
from lengthwise.transforms.errors import InputError
from lengthwise.transforms.fields import Field, owner_of


def padding_id(manifest: Manifest, field: Field) -> int:
    vocabulary = manifest.vocabulary(field.name)
    return vocabulary.pad if vocabulary and vocabulary.pad is not None else field.codec.padding


def target_keys(field: Field) -> tuple[str, str]:
    return f"{field.name}_targets", f"{field.name}_target_mask"


class Keys:
    def __init__(
        self, manifests: Sequence[Manifest], padding: Padding, next_token: str | None
    ) -> None:
        """Of one dataset, or of a mixture's. If any is packed or masked, all their rows look so."""
        self.fields = max((manifest.stored_fields for manifest in manifests), key=len)
        self.sequences = [field for field in self.fields if field.is_sequence]
        self.longest = padding == "longest"
        self.most = max((m.most_per_row for m in manifests if m.plan.packed), default=None)
        self.padding = {field.key: padding_id(manifests[0], field) for field in self.fields}
        self.predicted = None if next_token is None else self._predictable(next_token)
        self.owners = {f.key: owner_of(f, self.fields) for f in self.fields if not f.is_scalar}
        """By each key with a value for each token, the sequence whose length it has."""
        self.owners |= {key: f for f in self.sequences if self.most for key in f.packed_keys}
        if self.predicted:
            self.owners |= dict.fromkeys(target_keys(self.predicted), self.predicted)

    def _predictable(self, name: str) -> Field:
        fields = {field.name: field for field in self.sequences if field.codec.holds_tokens}
        if name not in fields:
            raise InputError(
                f"next_token must name a field of tokens or bytes, not {name!r}; "
                f"this dataset has: {', '.join(fields) or 'none'}."
            )
        for field in self.fields:
            if field.key in target_keys(fields[name]):
                raise InputError(f"next_token={name!r} would hide the field {field.key!r}.")
        return fields[name]
