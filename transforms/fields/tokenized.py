"""The columns that stand for a field of text once it is tokenized.

A chat comes from its step in this form, and a graph takes it wherever it cannot take the text.
"""

from collections.abc import Sequence

from lengthwise.transforms.fields.conversations import Chat
from lengthwise.transforms.fields.field import Field
from lengthwise.transforms.fields.numbers import Ids


def ids_input(text: Field) -> Field:
    return Ids(name=f"{text.name.lstrip('_')}_ids", path="")


def word_lengths_input(text: Field) -> Field:
    """It has the number of tokens in each word of a tagged text."""
    return Ids(name=f"{text.name}_word_lengths", path="")


def ready_inputs(field: Field, fields: Sequence[Field]) -> list[Field]:
    """Returns the ids of each of its texts, and then a chat's mask or the words' lengths."""
    inputs = list(map(ids_input, field.texts))
    if isinstance(field, Chat):
        inputs.append(Ids(name=f"{field.name}_loss_mask", path=""))
    elif is_tagged(field, fields):
        inputs.append(word_lengths_input(field))
    return inputs


def is_tagged(text: Field, fields: Sequence[Field]) -> bool:
    """Returns whether a text is tokenized word by word, so that tags can follow its words."""
    return text == fields[0] and any(field.by_word for field in fields)
