"""Parsing the times that settings and options take."""

import re
from datetime import UTC, datetime, timedelta

_AGE_PATTERN = re.compile(r"(?P<count>\d+(?:\.\d+)?)(?P<unit>[smhd])")
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400}


def parse_time(text: str) -> datetime:
    """Return the UTC time that `text` names: ISO 8601, in UTC unless it has a zone, or an age such as `2h`.

    >>> parse_time("2027-01-08T10:00+01:00").isoformat()
    '2027-01-08T09:00:00+00:00'
    """
    try:
        if age := _AGE_PATTERN.fullmatch(text):
            return datetime.now(UTC) - timedelta(seconds=float(age["count"]) * _SECONDS_PER_UNIT[age["unit"]])
        time = datetime.fromisoformat(text)
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"{text[:60]!r} is neither a time such as 2027-01-08T09:00Z nor an age such as 90m, 2h or 7d"
        ) from error
