"""Checks a workbook's sizes before openpyxl reads it, which builds each row and most parts in memory."""

import re
from typing import IO
from zipfile import ZipFile

from flagpost.errors import FlagpostError

MAX_ROW_BYTES = 1024 * 1024
"""The maximum XML of a row or a shared string. Excel's 16,384 columns of numbers fit."""
MAX_PART_BYTES = 16 * 1024 * 1024
"""The maximum XML of a part that is parsed whole, such as the styles."""

_CHUNK_BYTES = 64 * 1024
_ROW_START = re.compile(rb"<(?:\w+:)?(?:row|hyperlink|mergeCell|conditionalFormatting|dataValidation)[ >/]")
_STRING_START = re.compile(rb"<(?:\w+:)?si[ >/]")
_UNREAD_PART = re.compile(
    r"/(?:media|embeddings|drawings|pivotCache|threadedComments|model)/|comments|calcChain"
)


def check_part_sizes(archive: ZipFile) -> None:
    """Raise `FlagpostError` if a row, a shared string or another part of `archive` is over its limit."""
    for member in archive.infolist():
        if member.file_size <= MAX_ROW_BYTES or _UNREAD_PART.search(member.filename):
            continue
        is_strings = "sharedstrings" in member.filename.lower()
        if is_strings or re.search(r"sheets/[^/]+\.xml$", member.filename):
            with archive.open(member) as part:
                if _has_long_element(part, _STRING_START if is_strings else _ROW_START):
                    raise FlagpostError(f"a row or cell is over the limit of {MAX_ROW_BYTES:,} bytes of XML")
        elif member.file_size > MAX_PART_BYTES and member.filename.endswith((".xml", ".rels")):
            raise FlagpostError(f"its part {member.filename[:80]!r} is over {MAX_PART_BYTES:,} bytes")


def _has_long_element(part: IO[bytes], start_tag: re.Pattern[bytes]) -> bool:
    bytes_since_tag = 0
    while chunk := part.read(_CHUNK_BYTES):
        bytes_since_tag = 0 if start_tag.search(chunk) else bytes_since_tag + len(chunk)
        if bytes_since_tag > MAX_ROW_BYTES:
            return True
    return False
