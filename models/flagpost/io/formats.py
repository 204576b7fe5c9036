"""Detects a text file's format from its name or its first lines."""

import csv
import json
import re
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Literal, get_args

from flagpost.errors import FlagpostError
from flagpost.io.header import MAX_TITLE_LINES, SEPARATORS, parse_header, strip_trailing_blanks
from flagpost.io.lines import MAX_RECORD_CHARS

Format = Literal["jsonl", "json", "csv", "tsv", "xlsx", "parquet", "xml", "whatsapp", "lines"]
FORMATS: tuple[Format, ...] = get_args(Format)

FORMAT_BY_SUFFIX: dict[str, Format] = {
    ".jsonl": "jsonl",
    ".ndjson": "jsonl",
    ".json": "json",
    ".csv": "csv",
    ".tsv": "tsv",
    ".tab": "tsv",
    ".xlsx": "xlsx",
    ".parquet": "parquet",
}
"""The suffixes of the formats that hold any posts. Exports are recognised by their content."""

_BINARY_FORMAT_NAMES = {"xlsx": "an Excel workbook", "parquet": "Parquet"}
_SAMPLE_LINES = MAX_TITLE_LINES + 10

# The patterns are compiled at their first use, so that they do not delay `flagpost classify TEXT`.
_JSON_START = r"""(\[\s*)*\{\s*["']|[\[{]$|\[\s*[\[{]$|\[\s*\]$|\[\s*".*",$"""
_DOCUMENT_START = r"\[\s*\{|[\[{]$|\[\s*\]$"
_ASSIGNMENT_START = r"""window\.YTD\.|(?:(?:var|let|const) )?[\w$.]+ ?= ?(?:\[\s*)?(?:[\[{]\s*\n|\{\s*")"""
_XML_START = r"(?i)<\?xml|<!doctype|<!--|<(?:rss|feed|disqus)\b|<[a-z][\w:.-]*(?:\s[^<>]*)?>\s*<[a-z]"
_UNSUPPORTED_STARTS = {
    "HTML": r"(?i)(?:<\?xml[^>]*>\s*)?(?:<!doctype html|<html\b)",
    "YAML": r"%YAML|(?:---\s*\n)?(?:\w+:\s*\n)?\s*- \w+: .*\n\s+\w+: |---\s*\n\w+:",
    "an SQL dump": r"(?:--.*\n)*-- .*(?:SQL|MariaDB).* [Dd]ump|INSERT INTO \S+ (?:VALUES|\()"
    r"|CREATE TABLE \S+ \(|PRAGMA foreign_keys|BEGIN TRANSACTION;",
    "e-mail": r"From \S+ .*\d{4}\s*\n[\w-]+: |(?:Return-Path|Delivered-To|MIME-Version|Received): ",
    "subtitles": r"WEBVTT|1\s*\n\d\d:\d\d:\d\d,\d+ --> ",
    "RTF": r"\{\\rtf",
    "a stream of server-sent events": r"(?::.*\n+)*(?:event: \S+\n)?data: [\[{]",
}
_UNSUPPORTED_SUFFIXES = (".html", ".htm", ".yaml", ".yml", ".toml", ".sql", ".mbox", ".eml")
_METADATA_COLUMN = (
    r"(?:\w+_)?id|lang|author|user(?:_?name)?|date|time(?:stamp)?|created(?:_at)?|url|labels?|offensive"
    r"|site|community"
)
_COLUMN_NAME = r"[^\W\d][\w.#/()-]*(?: [\w.#/()-]+)?"


def detect_text_format(
    file_name: str, prefix: str, format: Format | None, text_column: str | None, is_complete: bool
) -> Format | None:
    """Return the format to parse, given the file's `prefix` from its first non-blank line on.

    `format` takes precedence over the suffix of `file_name`, and the suffix over `prefix`. Returns None if
    another line is needed, which is never so if `is_complete`. Raises `FlagpostError` for structured text
    that has no parser.
    """
    if format not in (*FORMATS, None):
        raise FlagpostError(f"the format must be one of {', '.join(FORMATS)}, not {format!r}")
    first_line = prefix.partition("\n")[0].rstrip()
    if first_line.count("\0") > 2:
        raise FlagpostError("it does not read as text; name an encoding such as utf-16 with --encoding")
    suffix = Path(file_name.lower().removesuffix(".gz")).suffix
    declared_format = format or FORMAT_BY_SUFFIX.get(suffix)
    if binary_name := _BINARY_FORMAT_NAMES.get(declared_format or ""):
        raise FlagpostError(f"it is not {binary_name}; if it is text, name its format with --format")
    if declared_format in ("json", "jsonl") and re.match(_ASSIGNMENT_START, prefix):
        return "json"
    if declared_format == "jsonl":
        return "json" if re.match(_DOCUMENT_START, first_line) else "jsonl"
    if declared_format == "json" or (not declared_format and _starts_json(first_line)):
        # JSON Lines are often saved as .json, and the line parser continues after an invalid line.
        is_incomplete = first_line.endswith(("[", "{", ",")) or len(first_line) > MAX_RECORD_CHARS
        return "jsonl" if first_line.startswith("{") and not is_incomplete else "json"
    if declared_format:
        return declared_format
    if markup_format := _detect_markup_format(prefix[:4096], suffix):
        return markup_format
    return "csv" if text_column else _detect_line_format(prefix, is_complete)


def _starts_json(first_line: str) -> bool:
    if first_line.startswith('["') and len(first_line) > MAX_RECORD_CHARS:
        return True
    with suppress(ValueError, IndexError, RecursionError):
        if first_line.startswith("[") and not isinstance(json.loads(first_line[:MAX_RECORD_CHARS])[0], int):
            return True
    return re.match(_JSON_START, first_line) is not None


def _detect_markup_format(prefix: str, suffix: str) -> Format | None:
    names = [name for name, pattern in _UNSUPPORTED_STARTS.items() if re.match(pattern, prefix)]
    if names or suffix in _UNSUPPORTED_SUFFIXES:
        raise FlagpostError(
            f"it is {names[0] if names else f'a {suffix} file'}, which is not supported; export the posts as "
            "JSON or CSV, or read each line as a post with --format lines"
        )
    if suffix == ".js" or re.match(_ASSIGNMENT_START, prefix):
        return "json"
    return "xml" if suffix in (".xml", ".wxr") or re.match(_XML_START, prefix) else None


def _detect_line_format(prefix: str, is_complete: bool) -> Format | None:
    """Distinguish a chat, a table and plain lines."""
    from flagpost.io.exports.whatsapp import is_whatsapp_chat

    lines = prefix.split("\n", _SAMPLE_LINES)
    if not is_complete or len(lines) > _SAMPLE_LINES:
        lines.pop()
    lines = [line for line in lines if line.strip(' \t,;|"')]
    if not lines or len(lines[0]) > MAX_RECORD_CHARS:
        return "lines"
    if is_whatsapp_chat(lines):
        return "whatsapp"
    if re.fullmatch("sep=.", lines[0]):
        return "csv"
    for index, line in enumerate(lines[: MAX_TITLE_LINES + 1]):
        try:
            header_and_dialect = parse_header(line, ",", None)
        except FlagpostError:
            if index == 0:
                raise
            continue
        if not header_and_dialect or len(header_and_dialect[0].names) == 1:
            continue
        header, dialect = header_and_dialect
        has_rows = _has_matching_rows(lines[index:], dialect.separator, 1)
        if any(re.fullmatch(_METADATA_COLUMN, name) for name in header.names) and (has_rows or index == 0):
            return "csv"
        # "Comment, please" and "Message;you idiot" are posts, unless rows follow.
        if index == 0 and not dialect.is_padded:
            if len(lines) == 1:
                return "lines" if is_complete else None
            if has_rows and len(header.names) == 2 and not _are_column_names(header.raw_names):
                raise FlagpostError(
                    f"{line[:80]!r} could be a header or a post; choose with --format csv or --format lines"
                )
            if has_rows or len(header.names) > 2:
                return "csv"
    return "csv" if _is_table_without_text_column(lines) else "lines"


def _is_table_without_text_column(lines: list[str]) -> bool:
    for separator in SEPARATORS:
        cells = [cell.strip('"') for cell in lines[0].rstrip(separator).split(separator)]
        has_metadata = any(re.fullmatch(_METADATA_COLUMN, cell, re.IGNORECASE) for cell in cells)
        if len(cells) > 1 and _are_column_names(cells[not cells[0] :]):
            return _has_matching_rows(lines, separator, 1 if has_metadata else 3)
    return False


def _are_column_names(cells: list[str]) -> bool:
    return all(re.fullmatch(_COLUMN_NAME, cell) for cell in cells)


def _has_matching_rows(lines: list[str], separator: str, row_count: int) -> bool:
    """Return whether the header `lines[0]` is followed by `row_count` rows with its number of cells."""
    try:
        header, *rows = islice(csv.reader(lines, delimiter=separator, skipinitialspace=True), row_count + 1)
    except csv.Error:
        return False
    column_count = len(strip_trailing_blanks(header))
    return len(rows) == row_count and all(
        len(row) >= column_count >= len(strip_trailing_blanks(row)) for row in rows
    )
