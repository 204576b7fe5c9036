"""Completes the tweets of an X archive from its other files, which hold the author and long texts."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import datetime
from email.utils import parsedate_to_datetime

from flagpost.errors import FlagpostError
from flagpost.io.records import Record, Row, build_row
from flagpost.io.replies import ReplyIndex

type SiblingReader = Callable[[re.Pattern[str], str | None], Iterable[Record]]
"""Returns the records of the files beside a file whose names match a pattern, given a text column."""

TWEETS_START = re.compile(r"window\.YTD\.(?:community_|deleted_)?tweets?\.part\d+\s*=")
TWEET_FILE_NAME = re.compile(r"(?:community-|deleted-)?tweets?(?:-part\d+)?\.js")

MAX_NOTE_CHARS = 64 * 1024 * 1024
"""The total length of the long texts, which are held in memory."""

_ACCOUNT_FILE_NAME = re.compile(r"account\.js")
_NOTE_FILE_NAME = re.compile(r"note-tweets?(?:-part\d+)?\.js")
_NOTE_OFFSETS_SECONDS = (0, -1, 1, -2, 2)
_COMPARED_CHARS = 60
_LINKS_AND_MENTIONS = re.compile(r"https?://\S+|@\w+|\W")
_LINKED_ROW_COUNT = 5000


def complete_tweets(
    batches: Iterable[list[Record] | None], read_siblings: SiblingReader
) -> Iterator[list[Record] | None]:
    """Yield `batches` with each tweet's author, ISO date, untruncated text and parent."""
    accounts = read_siblings(_ACCOUNT_FILE_NAME, "account.accountId")
    author = next((record.text for record in accounts if type(record) is Row), None)
    notes_by_time = _index_notes(read_siblings(_NOTE_FILE_NAME, None))
    reply_index = ReplyIndex()
    pending: list[Record] = []
    try:
        for records in batches:
            pending += [_complete_tweet(record, author, notes_by_time) for record in records or ()]
            # The archive lists a reply before its parent, so rows are linked in large groups.
            if len(pending) >= _LINKED_ROW_COUNT:
                yield reply_index.link_replies(pending)
                pending = []
    except FlagpostError:
        yield pending
        raise
    yield reply_index.link_replies(pending)


def _index_notes(records: Iterable[Record]) -> dict[int, list[str]]:
    """Return the long texts by Unix time, which is all that relates them to their tweets."""
    notes_by_time, char_count = defaultdict[int, list[str]](list), 0
    for record in records:
        if type(record) is Row:
            if (char_count := char_count + len(record.text)) > MAX_NOTE_CHARS:
                raise FlagpostError(f"note-tweet.js is over the limit of {MAX_NOTE_CHARS:,} characters")
            with suppress(ValueError, OverflowError):
                created_at = datetime.fromisoformat(record.fields.get("created_at", ""))
                notes_by_time[int(created_at.timestamp())].append(record.text)
    return notes_by_time


def _complete_tweet(record: Record, author: str | None, notes_by_time: dict[int, list[str]]) -> Record:
    if type(record) is not Row:
        return record
    fields = record.fields
    if author:
        fields.setdefault("author", author)
    # Only the post's own fields are kept, because the rows of a whole group are in memory.
    fields.pop("tweet", None)
    try:
        created_at = parsedate_to_datetime(str(fields.get("created_at")))
    except ValueError, OverflowError:
        return record
    fields["created_at"] = created_at.isoformat()
    for offset in _NOTE_OFFSETS_SECONDS if notes_by_time else ():
        for note in notes_by_time.get(int(created_at.timestamp()) + offset, ()):
            # The posts of a thread are published in the same second.
            start = _LINKS_AND_MENTIONS.sub("", record.text)[:_COMPARED_CHARS]
            if start and "…" in record.text and _LINKS_AND_MENTIONS.sub("", note).startswith(start):
                return build_row(record.line, note, fields)
    return record
