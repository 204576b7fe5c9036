"""Parses JSON Lines: one object per line."""

import re

from pydantic_core import from_json

from flagpost.io.json_objects import ObjectConverter
from flagpost.io.lines import MAX_RECORD_CHARS, LineParser, find_decoding_error, find_record_error
from flagpost.io.records import Record, Rejected


class JsonLinesParser(LineParser):
    """Parses each non-blank line as JSON. `text_column` is the text's field or dotted path."""

    def __init__(self, text_column: str | None) -> None:
        self._converter = ObjectConverter(text_column)

    def parse_lines(self, first_line_number: int, lines: list[str]) -> list[Record]:
        records: list[Record] = []
        for line_number, line in enumerate(lines, first_line_number):
            if len(line) > MAX_RECORD_CHARS:
                records.append(Rejected(line_number, str(find_record_error(line))))
            elif line and not line.isspace():
                records += parse_json_records(line_number, line, self._converter)
        return records


def parse_json_records(line_number: int, json_text: str, converter: ObjectConverter) -> list[Record]:
    """Return the records in the JSON value `json_text`, or one rejection if it is invalid."""
    try:
        value = from_json(json_text, cache_strings="keys")
    # A string with surrogates raises TypeError.
    except (ValueError, TypeError) as error:
        return [Rejected(line_number, describe_parse_error(json_text, error))]
    return converter.convert_object(line_number, value)


def describe_parse_error(json_text: str, error: Exception) -> str:
    """Return the reason for rejecting `json_text`, for which the parser raised `error`."""
    if decoding_error := find_decoding_error(json_text):
        return decoding_error
    parser_message = str(error)
    if "hex escape" in parser_message:
        return "it holds a lone surrogate, which is half of a character"
    return f"not valid JSON: {re.sub(r'line 1 (?=column)', '', parser_message)}"
