"""Reads a JSON array, or values that are spread over lines, one record at a time."""

# Python's decoder parses each value, and this module only moves a window over the file. ijson gives
# no line numbers, stops the whole file at one NaN, huge integer or invalid byte, and silently turns
# a lone surrogate into `?`.

import codecs
import json
import re
from collections.abc import Iterator
from typing import Any

from lengthwise.dataset.errors import InputError
from lengthwise.transforms.formats import limits
from lengthwise.transforms.formats.content import streams
from lengthwise.transforms.formats.files.sources import Source

_SPACE = re.compile(r"[\s\ufeff]*")
_DECODER = json.JSONDecoder()


class _TextWindow:
    """This window on a file's text moves on as values are taken from it."""

    def __init__(self, source: Source, size: int) -> None:
        raw = streams.chunks(source.files[0], size)
        self._chunks = streams.in_utf8(raw, source.path, source.encoding)
        # An invalid byte then rejects its record only if it is in a value that is used.
        self._decode = codecs.getincrementaldecoder("utf-8")("surrogateescape").decode
        self._path, self._text, self._at = source.path, "", 0
        self.line, self.used = 1, 0

    def peek(self) -> str:
        """Skips white space, and returns the next character, or an empty string at the end."""
        while True:
            spaces = _SPACE.match(self._text, self._at)
            assert spaces
            self.skip(len(spaces[0]))
            if self._at < len(self._text) or not self._grow():
                return self._text[self._at : self._at + 1]

    def skip(self, count: int) -> None:
        self.line += self._text.count("\n", self._at, self._at + count)
        self._at += count

    def value(self) -> tuple[Any, int]:
        """Takes the next value, and returns it with its size."""
        while True:
            try:
                value, end = _DECODER.raw_decode(self._text, self._at)
                if end + 2 < len(self._text) or not self._grow():  # A number may go on.
                    self.skip(size := end - self._at)
                    return value, size
            except json.JSONDecodeError as error:
                is_cut = error.pos + 16 > len(self._text) or "Unterminated" in error.msg
                if not (is_cut and self._grow()):
                    self.skip(error.pos - self._at)
                    raise self.fault(error.msg.removesuffix(" at")) from None
            except (RecursionError, ValueError):
                raise self.fault("a value is nested too deeply, or has too many digits") from None

    def fault(self, cause: str) -> InputError:
        near = self._text[self._at : self._at + 30].encode(errors="replace").decode()
        where = repr(near) if near else "its end"
        return InputError(f"{self._path}:{self.line}: it is not JSON at {where}: {cause}.")

    def _grow(self) -> bool:
        """Doubles the unread text, so that a large value is not parsed again for each chunk."""
        parts, wanted = [self._text[self._at :]], len(self._text) - self._at
        if wanted > limits.RECORD_BYTES:
            raise limits.too_large(self._path, self.line)
        for data, used in self._chunks:
            parts.append(self._decode(data))
            self.used, wanted = self.used + used, wanted - len(data)
            if wanted < 0:
                break
        if len(parts) > 1:
            self._text, self._at = "".join(parts), 0
        return len(parts) > 1


def is_one_value(source: Source, openings: str = "{[") -> bool:
    """Returns whether the whole file is a single JSON value that starts with one of these."""
    text = _TextWindow(source, limits.OBJECT_BYTES)
    try:
        return text.peek() in openings and bool(text.value()) and not text.peek()
    except InputError:
        return False  # Reading its lines will tell what is wrong with them.


def items(source: Source, size: int) -> Iterator[tuple[int, Any, int, int]]:
    """Yields each record's line, value and size, and the bytes of the file used up so far.

    In an array that starts on the line of its bracket, an item's number stands for its line.
    """
    text = _TextWindow(source, size)
    if text.peek() != "[":
        while text.peek():
            yield text.line, *text.value(), text.used
        return
    text.skip(1)
    bracket_line, number = text.line, 0
    has_lines = bool(text.peek()) and text.line > bracket_line
    while text.peek() != "]":
        if number and text.peek() != ",":
            raise text.fault("a comma or the array's end is missing")
        text.skip(bool(number))
        text.peek()
        number += 1
        yield text.line if has_lines else number, *text.value(), text.used
    text.skip(1)
    if text.peek():
        raise text.fault("more follows the array; a path such as text=[0] reads lines of arrays")
