"""Tokenizes conversations, and turns the spans that are in the loss into masks."""

from collections.abc import Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from tokenizers import AddedToken

from lengthwise.dataset.errors import InputError
from lengthwise.dataset.format.vocabulary import Vocabulary
from lengthwise.transforms.chat.byte_encoder import ByteEncoder, EncodedChat
from lengthwise.transforms.chat.conversation import Conversation
from lengthwise.transforms.chat.examples import ExampleMaker
from lengthwise.transforms.chat.template import ChatTemplate
from lengthwise.transforms.chat.turns import Rendered
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tokenizers.pretrained.engines import Engine
from lengthwise.transforms.tokenizers.pretrained.loading import pretrained_of
from lengthwise.transforms.tokenizers.pretrained.pretrained import Pretrained


def template_of(pretrained: Pretrained, spec: Spec, name: str = "default") -> ChatTemplate:
    if (source := pretrained.chat_template_named(name)) is None:
        raise InputError(f"{spec.tokenizer_file} has no chat template, so give --chat-template.")
    return ChatTemplate(
        pretrained,
        source,
        spec.chat_date,
        special_tokens=bool(spec.special_tokens),
        needs_tools=name == "tool_use",
    )


def check_template(spec: Spec, vocabulary: Vocabulary, assets: Mapping[str, bytes]) -> None:
    """Raises `InputError` before a job starts if the template's turns cannot be masked."""
    ExampleMaker(template_of(pretrained_of(vocabulary, assets.__getitem__), spec))


class ChatEncoder:
    def __init__(
        self, pretrained: Pretrained, spec: Spec, byte_engine: Engine | None = None
    ) -> None:
        """`byte_engine` may be given for a tokenizer that `ByteEncoder` suits."""
        template = template_of(pretrained, spec)
        self._default = ExampleMaker(template)
        has_own = pretrained.chat_template_named("tool_use") is not None
        self._tool_use = partial(template_of, pretrained, spec, "tool_use") if has_own else None
        self._quick = byte_engine and ByteEncoder(pretrained, template.aliases, byte_engine)
        special = {id_: token for id_, token in pretrained.added.items() if token.special}
        aliases = [template.aliases[token.content] for token in special.values()]
        self._tokenizer = pretrained.library()
        self._tokenizer.add_tokens(
            [
                AddedToken(alias, lstrip=token.lstrip, rstrip=token.rstrip, normalized=False)
                for alias, token in zip(aliases, special.values(), strict=True)
            ]
        )
        numbers = {t.content: id_ for id_, t in self._tokenizer.get_added_tokens_decoder().items()}
        alias_ids = [numbers[alias] for alias in aliases]
        self._ids = np.arange(max([len(pretrained.tokens), *alias_ids]) + 1)
        self._ids[alias_ids] = list(special)
        self._alias_of = dict(zip(alias_ids, aliases, strict=True))

    def examples(self, conversation: Conversation) -> list[Rendered]:
        """A conversation with tools goes through the template `tool_use`, if the model has one."""
        maker = self._for_tools if "tools" in conversation.variables else self._default
        if isinstance(maker, str):
            raise InputError(maker)
        return maker(conversation)

    @cached_property
    def _for_tools(self) -> ExampleMaker | str:
        """It is the reason if the template cannot be used, which matters only if tools come."""
        try:
            return self._default if self._tool_use is None else ExampleMaker(self._tool_use())
        except InputError as error:
            return f"it has tools, and so needs the template `tool_use`. {str(error).rstrip('.')}"

    def encode(self, examples: Sequence[Rendered]) -> list[EncodedChat]:
        """A token is in the loss if any of its characters is in one of the spans."""
        if not (self._quick and examples):
            return self._by_library(examples)
        encoded = self._quick.encode(examples)
        others = iter(
            self._by_library([x for x, e in zip(examples, encoded, strict=True) if not e])
        )
        return [each or next(others) for each in encoded]

    def _by_library(self, examples: Sequence[Rendered]) -> list[EncodedChat]:
        encodings = self._tokenizer.encode_batch([example.text for example in examples])
        encoded = []
        for (text, spans, _), encoding in zip(examples, encodings, strict=True):
            ids = np.array(encoding.ids, np.int64)
            starts, ends = np.array(encoding.offsets, np.int64).reshape(-1, 2).T
            for at in np.flatnonzero((self._ids[ids] != ids) & (ends - starts > 1)):
                # The white space that a special token swallows does not count.
                starts[at] = text.index(self._alias_of[ids[at]], starts[at])
                ends[at] = starts[at] + 1
            in_loss = np.zeros(len(text) + 1, np.int32)
            for start, end in spans:
                in_loss[start + 1 : end + 1] = 1
            counts = in_loss.cumsum()
            encoded.append(EncodedChat(self._ids[ids], counts[ends] > counts[starts]))
        return encoded
