"""Parses a WhatsApp chat that was exported as text, in the layouts of Android and iOS."""

import re
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

from flagpost.errors import FlagpostError
from flagpost.io.exports.identifiers import derive_post_id
from flagpost.io.exports.whatsapp_notices import remove_notices
from flagpost.io.lines import MAX_RECORD_CHARS, LineParser, find_record_error
from flagpost.io.records import Record, Rejected, Row, build_row

_DIRECTION_MARKS = "\u200e\u200f\u202a\u202b\u202c\u2068\u2069"
_TIMESTAMP = (
    r"(?P<timestamp>(?P<first>\d{1,4})\u200f?(?P<separator>[./-]) ?(?P<second>\d{1,2})\u200f?[./-] ?"
    r"(?P<third>\d{1,4})(?P<before>[^\d\]]{1,14}?)(?P<hour>\d{1,2})[:.](?P<minute>\d\d)"
    r"(?:[:.](?P<seconds>\d\d))?(?P<after>[^\d\]:-]{0,14}?))"
)
_MESSAGE_STARTS = (
    re.compile(rf"[{_DIRECTION_MARKS}]*{_TIMESTAMP}\s[-–]\s(?P<body>.*)"),
    re.compile(rf"[{_DIRECTION_MARKS}]*\[{_TIMESTAMP}\]\s(?P<body>.*)"),
)
_AUTHOR_END = re.compile(r"(:)(?:\s|$)")
_QUOTE_MARKS = re.compile('["„“”«»]')
_MAX_AUTHOR_CHARS = 100
_NON_LETTERS = re.compile(r"[\W_]+")
_MORNING_WORDS = ("am", "vorm", "morgens", "fm", "ap", "öö", "上午", "凌晨", "早上", "午前", "오전", "ص")
_AFTERNOON_WORDS = (
    "pm",
    "nachm",
    "mittags",
    "abends",
    "em",
    "ip",
    "ös",
    "下午",
    "中午",
    "晚上",
    "午後",
    "오후",
    "م",
)
_NIGHT_WORD, _LAST_NIGHT_HOUR = "nachts", 6
_MAX_UNDATED_CHARS = 2 * MAX_RECORD_CHARS
"""Messages wait until a date shows whether the day or the month is first, up to this total length."""


def is_whatsapp_chat(lines: list[str]) -> bool:
    """Return whether `lines`, the first lines of a file, are the start of a chat."""
    match_flags = [any(pattern.match(line) for pattern in _MESSAGE_STARTS) for line in lines]
    return any(match_flags[:1]) or sum(match_flags) >= 3


@dataclass(slots=True)
class _Message:
    line_number: int
    start: re.Match[str]
    lines: list[str]
    char_count: int


class WhatsAppParser(LineParser):
    """Joins the lines of each message, and skips system messages and media."""

    def __init__(self) -> None:
        self._patterns: Iterable[re.Pattern[str]] = _MESSAGE_STARTS
        self._message: _Message | None = None
        self._is_day_first: bool | None = None
        self._has_author = False
        self._undated_records: list[tuple[Record, re.Match[str] | None]] = []
        self._undated_chars = 0
        self._timestamp = ""
        self._repeat_counts = Counter[str]()

    def parse_lines(self, first_line_number: int, lines: list[str]) -> list[Record]:
        for line_number, line in enumerate(lines, first_line_number):
            if start := next(filter(None, (pattern.match(line) for pattern in self._patterns)), None):
                self._finish_message()
                # A line in the other layout has been pasted into a message.
                self._patterns = (start.re,)
                self._message = _Message(line_number, start, [start["body"].rstrip()], len(line))
                if self._is_day_first is None:
                    self._is_day_first = _detect_day_first(start)
            elif message := self._message:
                message.lines.append(line.rstrip())
                message.char_count += len(line) + 1
                if message.char_count > MAX_RECORD_CHARS:
                    raise FlagpostError(
                        f"the message on line {message.line_number} is over the limit of "
                        f"{MAX_RECORD_CHARS:,} characters"
                    )
            elif line.strip():
                self._hold_record(Rejected(line_number, "it precedes the chat's first message"), None, line)
        is_waiting = self._is_day_first is None and self._undated_chars < _MAX_UNDATED_CHARS
        return [] if is_waiting else self._release_records()

    def flush_records(self) -> list[Record]:
        self._finish_message()
        if not self._has_author:
            raise FlagpostError(
                "it looks like a WhatsApp chat, but no message has an author; "
                "to read each line as a post, use --format lines"
            )
        return self._release_records()

    def _finish_message(self) -> None:
        message, self._message = self._message, None
        if message is None:
            return
        body, start = "\n".join(message.lines), message.start
        if error := find_record_error(start.string) or find_record_error(body):
            self._has_author = True
            self._hold_record(Rejected(message.line_number, error), None, error)
            return
        author, separator, first_line = (*_AUTHOR_END.split(message.lines[0], maxsplit=1), "", "")[:3]
        # A system message has no author, but may quote a group's name that has a colon.
        if not separator or len(author) > _MAX_AUTHOR_CHARS or len(_QUOTE_MARKS.findall(author)) % 2:
            return
        self._has_author = True
        if text := remove_notices("\n".join([first_line, *message.lines[1:]])):
            author = author.strip(f"{_DIRECTION_MARKS}~ \u202f\xa0")
            fields = {"id": self._derive_id(start["timestamp"], author, text), "author": author}
            self._hold_record(build_row(message.line_number, text, fields), start, start.string + text)

    def _derive_id(self, timestamp: str, author: str, text: str) -> str:
        """Return a distinct id also for a message that is repeated within one `timestamp`."""
        if timestamp != self._timestamp or len(self._repeat_counts) > 10_000:
            self._timestamp = timestamp
            self._repeat_counts.clear()
        post_id = derive_post_id(timestamp, author, text)
        self._repeat_counts[post_id] += 1
        return post_id if (count := self._repeat_counts[post_id]) == 1 else f"{post_id}-{count}"

    def _hold_record(self, record: Record, start: re.Match[str] | None, content: str) -> None:
        self._undated_records.append((record, start))
        self._undated_chars += len(content) + 40

    def _release_records(self) -> list[Record]:
        entries, self._undated_records, self._undated_chars = self._undated_records, [], 0
        for record, start in entries:
            if start and type(record) is Row:
                record.fields["created_at"] = _format_date(start, self._is_day_first)
        return [record for record, _ in entries]


def _detect_day_first(start: re.Match[str]) -> bool | None:
    """Return whether the date in `start` shows that the day precedes the month, or None if it is unclear."""
    if start["separator"] == "." or int(start["first"]) > 12:
        return True
    return False if int(start["second"]) > 12 else None


def _format_date(start: re.Match[str], is_day_first: bool | None) -> str:
    """Return the local time in `start` in ISO 8601, or as written if the order of its date is unknown."""
    first, second, third, hour = map(int, start.group("first", "second", "third", "hour"))
    if len(start["first"]) == 4:
        year, month, day = first, second, third
    elif is_day_first is None and first != second:
        return start["timestamp"]
    else:
        year, month, day = (third, second, first) if is_day_first else (third, first, second)
    period = _NON_LETTERS.sub("", start["after"].strip() or start["before"]).lower()
    if period in _MORNING_WORDS or (period == _NIGHT_WORD and hour % 12 < _LAST_NIGHT_HOUR):
        hour %= 12
    elif period in _AFTERNOON_WORDS or period == _NIGHT_WORD:
        hour = hour % 12 + 12
    with suppress(ValueError):
        year += 2000 if year < 100 else 0
        return datetime(year, month, day, hour, int(start["minute"]), int(start["seconds"] or 0)).isoformat()
    return start["timestamp"]
