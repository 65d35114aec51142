"""What the tests of conversations share."""

import itertools

from lengthwise.transforms.chat.conversation import conversation_of
from lengthwise.transforms.chat.encoder import ChatEncoder
from lengthwise.transforms.fields.messages import messages_of
from lengthwise.transforms.options.spec import Spec
from lengthwise.transforms.tokenizers.pretrained.pretrained import CHAT_TEMPLATE


def messages(pairs):
    return [{"role": role, "content": content} for role, content in pairs]


def encoder(pretrained, template=None, special_tokens=False):
    """A `ChatEncoder`, with `template` in place of the model's own."""
    spec = Spec(output="out", chat_date="2026-01-31", special_tokens=special_tokens)
    files = pretrained.files
    pretrained.files = files | ({CHAT_TEMPLATE: template.encode()} if template else {})
    try:
        return ChatEncoder(pretrained, spec)
    finally:
        pretrained.files = files


def examples(chat, conversation, train_on=None, **settings):
    """The ids and the mask of each of a conversation's examples."""
    made = chat.examples(conversation_of(messages_of(conversation), settings, 0, train_on))
    made = [example for example in made if example.spans] or made
    return [(ids.tolist(), mask.tolist()) for ids, mask in chat.encode(made)]


def runs(ids, mask):
    """The stretches of `ids` that are in the loss."""
    groups = itertools.groupby(zip(mask, ids, strict=True), lambda pair: pair[0])
    return [[id_ for _, id_ in run] for is_learnt, run in groups if is_learnt]
