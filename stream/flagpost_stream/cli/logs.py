"""Logging for long-running commands: one line per record on standard error, without any post's text."""

import json
import logging
import sys
import traceback
from dataclasses import dataclass, field
from datetime import UTC, datetime
from types import TracebackType

from flagpost_stream.cli.terminal import escape_control_characters
from flagpost_stream.environment import describe_unknown_variables
from flagpost_stream.settings import Settings

REPEAT_INTERVAL_SECONDS = 30
MAX_DISTINCT_MESSAGES = 10
"""Per call site and interval, for flagpost's own warnings and errors."""

_PACKAGE = "flagpost_stream"
_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "color_message"}

log = logging.getLogger(__name__)


@dataclass
class _CallSiteInterval:
    started_at: float
    messages: set[str] = field(default_factory=set)
    suppressed_count: int = 0


class RateLimitFilter(logging.Filter):
    """Limits the warnings and errors of each call site, because clients log an outage many times a second.

    The first record of the next interval has the number that were left out in `suppressed_count`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._intervals: dict[tuple[str, int], _CallSiteInterval] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno <= logging.INFO:
            return True
        call_site = (record.pathname, record.lineno)
        interval = self._intervals.get(call_site)
        if not interval or not 0 <= record.created - interval.started_at < REPEAT_INTERVAL_SECONDS:
            if interval and interval.suppressed_count:
                record.suppressed_count = interval.suppressed_count
            interval = self._intervals[call_site] = _CallSiteInterval(record.created)
        max_count = MAX_DISTINCT_MESSAGES if record.name.startswith(_PACKAGE) else 1
        if len(interval.messages) >= max_count or (message := record.getMessage()) in interval.messages:
            interval.suppressed_count += 1
            return False
        interval.messages.add(message)
        return True


class _TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = f"{_format_time(record)} {record.levelname} {_format_message(record)}"
        if suppressed_count := getattr(record, "suppressed_count", 0):
            line += f" ({suppressed_count:,} similar lines were left out)"
        return escape_control_characters(line)


class _JsonFormatter(logging.Formatter):
    """Adds the `extra` values of flagpost's own records as fields."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _format_time(record),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _format_message(record),
        }
        if record.name.startswith(_PACKAGE):
            fields |= {
                name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES
            }
        return escape_control_characters(json.dumps(fields, default=str))


def _format_time(record: logging.LogRecord) -> str:
    time = datetime.fromtimestamp(record.created, UTC)
    return time.isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _format_message(record: logging.LogRecord) -> str:
    message = record.getMessage().strip()
    if record.exc_info and (error := record.exc_info[1]):
        # The exception's message is omitted because it may quote a post.
        frames = traceback.extract_tb(error.__traceback__)[-4:]
        locations = ", ".join(f"{frame.filename}:{frame.lineno}" for frame in frames)
        message += f": {type(error).__name__} at {locations}"
    return message


def _create_handler(settings: Settings) -> logging.Handler:
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if settings.log_format == "json" else _TextFormatter())
    handler.setLevel(settings.log_level.upper())
    return handler


def _log_uncaught_error(
    error_type: type[BaseException], error: BaseException, _: TracebackType | None
) -> None:
    log.error("stopped by an unexpected error", exc_info=error)


def start_logging(settings: Settings) -> None:
    """Log flagpost's records from `settings.log_level` upwards, and other libraries' errors.

    Libraries stay at that level even for `debug`, because they log whole records and requests.
    """
    handler = _create_handler(settings)
    handler.addFilter(RateLimitFilter())
    logging.basicConfig(handlers=[handler], level=logging.ERROR, force=True)
    logging.getLogger(_PACKAGE).setLevel(settings.log_level.upper())
    sys.excepthook = _log_uncaught_error


def warn_of_unknown_variables(settings: Settings) -> None:
    """Write a warning for each `FLAGPOST_*` variable that is not a setting. It needs no `start_logging`."""
    logger = logging.Logger(__name__)
    logger.addHandler(_create_handler(settings))
    for warning in describe_unknown_variables(Settings.model_fields):
        logger.warning(warning)
