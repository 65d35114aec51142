"""What a refresh may change."""

from collections.abc import Iterable

from pydantic import BaseModel, ConfigDict

from lengthwise.transforms.errors import InputError
from lengthwise.transforms.planning.buckets.options import Share, option
from lengthwise.transforms.spec import Spec
from lengthwise.transforms.vocabulary import Policy, Vocabulary


class RefreshOptions(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")

    vocab: Policy | None = option(
        None, "default: append for labels and uncut vocabularies, frozen for others"
    )
    replan_above: Share = option(0.02, "change the shapes if that saves more than this", "SHARE")
    max_shrink: Share = option(0.5, "stop if this share of a split's examples is gone", "SHARE")
    max_unknown: Share = option(1.0, "stop if more of the training tokens are unknown", "SHARE")

    def changes_ids(self, vocabularies: Iterable[Vocabulary], spec: Spec) -> bool:
        """Whether `--vocab` asks for work even if no input has changed."""
        thawed = any(
            v.frozen and self.policy(v, spec) == self.vocab == "append" for v in vocabularies
        )
        return thawed or self.vocab == "rebuild"

    def policy(self, vocabulary: Vocabulary, spec: Spec) -> Policy:
        if not vocabulary.tokenizer:
            return self.vocab or ("frozen" if spec.like and vocabulary.frozen else "append")
        if spec.vocab_file or spec.tokenizer_file or spec.like:
            return "frozen"
        if vocabulary.assets and self.vocab == "append":
            raise InputError("Merges cannot be appended to; --vocab rebuild learns them anew.")
        return self.vocab or ("append" if vocabulary.is_uncut(spec) else "frozen")
