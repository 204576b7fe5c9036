"""Finds the boundaries of JSON values in a stream of text chunks.

The standard library's scanner does the parsing. ijson reports no line numbers, refuses the NaN that data
frames write, and buffers a string of any length.
"""

import json
import re
from collections.abc import Generator, Iterator

from flagpost.errors import FlagpostError

type Blocking[Result] = Generator[None, None, Result]
"""Yields before each read that may block, and returns a result."""

# The scanner only finds a value's end offset, so it builds no objects and no integers.
_SCANNER = json.JSONDecoder(object_pairs_hook=len, parse_int=len)
_MAX_TOKEN_CHARS = 80
"""A syntax error this close to the end of the buffer may be a token that the next chunk completes."""
_SHORT_VALUE_CHARS = 64 * 1024


class JsonScanner:
    """Reads values of up to `max_value_chars` from `chunks`, in which "" means that a read may block."""

    def __init__(self, chunks: Iterator[str], max_value_chars: int) -> None:
        self._chunks, self._max_value_chars = chunks, max_value_chars
        self._text, self._offset = "", 0
        self._is_exhausted = False
        self.line_number = 1

    @property
    def next_char(self) -> str:
        """The character at the offset, or "" if the buffer is empty."""
        return self._text[self._offset : self._offset + 1]

    def consume_bracket(self) -> str:
        """Consume and return `next_char`, which must not be a line feed."""
        char = self.next_char
        self._offset += len(char)
        return char

    def consume_match(self, pattern: re.Pattern[str]) -> str:
        """Consume and return what `pattern` matches in the buffer."""
        match = pattern.match(self._text, self._offset)
        text = match[0] if match else ""
        self._offset += len(text)
        self.line_number += text.count("\n")
        return text

    def scan_value(self) -> str | None:
        """Consume and return the next value, or return None if more text is needed."""
        text, offset = self._text, self._offset
        if offset == len(text):
            return None
        try:
            _, end = _SCANNER.raw_decode(text, offset)
        except json.JSONDecodeError as error:
            is_truncated = error.msg.startswith("Unterminated") or error.pos >= len(text) - _MAX_TOKEN_CHARS
            if is_truncated and not self._is_exhausted:
                return None
            line_number = self.line_number + text.count("\n", offset, error.pos)
            cause = error.msg.removesuffix(" starting at")
            raise FlagpostError(f"line {line_number} is not valid JSON: {cause}") from error
        except RecursionError as error:
            raise FlagpostError(f"the item on line {self.line_number} is nested too deeply") from error
        # A number may continue in the next chunk.
        if text[offset] not in '{["' and end > len(text) - _MAX_TOKEN_CHARS and not self._is_exhausted:
            return None
        self._offset = end
        self.line_number += text.count("\n", offset, end)
        return text[offset:end]

    @property
    def is_value_too_long(self) -> bool:
        """Whether the value for which `scan_value` returned None is over the limit."""
        return len(self._text) - self._offset >= self._max_value_chars

    def fill_buffer(self) -> Blocking[bool]:
        """Read at least one more chunk. Return False if the input had already ended."""
        if self._is_exhausted:
            return False
        parts = [self._text[self._offset :]]
        buffered_chars = len(parts[0])
        # A long value is rescanned only when its length has doubled, which keeps the time linear.
        is_short = buffered_chars < _SHORT_VALUE_CHARS
        expected_chars = buffered_chars + 1 if is_short else min(2 * buffered_chars, self._max_value_chars)
        for chunk in self._chunks:
            if not chunk:
                yield None
                continue
            parts.append(chunk)
            if (buffered_chars := buffered_chars + len(chunk)) >= expected_chars:
                break
        else:
            self._is_exhausted = True
        self._text, self._offset = "".join(parts), 0
        return True
