"""Dead letters: the bytes of an unusable record, with the reason and the record's origin in headers."""

import logging
from collections import Counter
from collections.abc import Iterable
from typing import Any

from flagpost_stream.kafka.decoding import RejectedRecord
from flagpost_stream.kafka.records import MAX_RECORD_BYTES, OutgoingRecord, select_replay_headers
from flagpost_stream.messages.topics import DEAD_LETTERS

_MAX_KEY_BYTES = 4096
_MAX_LOGGED_OFFSETS = 20
_MAX_LOGGED_REASONS = 5

log = logging.getLogger(__name__)


def build_dead_letter(record: Any, reason: str) -> OutgoingRecord:
    """Return the dead letter for the consumed `record`. An oversized key, value or `reason` is truncated."""
    headers = {
        "reason": reason[:1000],
        "topic": record.topic,
        "partition": record.partition,
        "offset": record.offset,
        "size": len(record.value or b""),
    }
    return OutgoingRecord(
        record.key and record.key[:_MAX_KEY_BYTES],
        record.value and record.value[:MAX_RECORD_BYTES],
        [
            *((name, str(content).encode(errors="replace")) for name, content in headers.items()),
            *select_replay_headers(record.headers),
        ],
    )


def decode_headers(dead_letter: Any) -> dict[str, str]:
    return {name: (content or b"").decode(errors="replace") for name, content in dead_letter.headers}


def is_complete(dead_letter: Any) -> bool:
    """Return whether `dead_letter` holds the original record's value untruncated."""
    return decode_headers(dead_letter).get("size") == str(len(dead_letter.value or b""))


class DeadLetterSummary:
    """Collects the dead letters of `topic` for one log line, so that a flood of them is not one of lines."""

    def __init__(self, topic: str) -> None:
        self._topic = topic
        self._reason_counts = Counter[str]()
        self._offsets: list[str] = []

    def add_records(self, rejected_records: Iterable[RejectedRecord]) -> None:
        for record, reason in rejected_records:
            self._reason_counts[reason[:200]] += 1
            if len(self._offsets) < _MAX_LOGGED_OFFSETS:
                self._offsets.append(f"{record.partition}:{record.offset}")

    def flush_to_log(self) -> None:
        """Log the count, reasons and offsets since the previous call, if there are any."""
        if not (record_count := self._reason_counts.total()):
            return
        reasons, offsets = dict(self._reason_counts.most_common(_MAX_LOGGED_REASONS)), self._offsets
        self._reason_counts, self._offsets = Counter(), []
        log.warning(
            "%d unusable %s on %s went to %s, at partition:offset %s%s: %s",
            record_count,
            "record" if record_count == 1 else "records",
            self._topic,
            DEAD_LETTERS,
            ", ".join(offsets),
            ", ..." if record_count > len(offsets) else "",
            "; ".join(f"{reason} ({count})" for reason, count in reasons.items()),
            extra={
                "topic": self._topic,
                "record_count": record_count,
                "offsets": offsets,
                "reasons": reasons,
            },
        )
