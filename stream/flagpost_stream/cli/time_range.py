"""The options that select a time range of the `posts` topic."""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated

import typer

from flagpost.errors import FlagpostError
from flagpost_stream.cli.terminal import print_message
from flagpost_stream.times import parse_time


@dataclass
class TimeRangeOptions:
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME", help="The start: an age such as 2h, or an ISO 8601 time, by default UTC."
        ),
    ] = None
    until: Annotated[str | None, typer.Option(metavar="TIME", help="The end.  [default: now]")] = None
    posts_topic: Annotated[str | None, typer.Option(help="An existing topic to read posts from.")] = None
    schema_registry_url: Annotated[
        str | None, typer.Option(help="The Schema Registry of Avro, Protobuf or JSON Schema records.")
    ] = None

    def build_flags(self) -> dict[str, object]:
        """Return the options that are settings."""
        return {"posts_topic": self.posts_topic, "schema_registry_url": self.schema_registry_url}

    def parse_range(self) -> TimeRange:
        if not self.since:
            raise FlagpostError("give the start of the time range with --since, such as --since 2h")
        start, end = _parse_option("--since", self.since), self.until and _parse_option("--until", self.until)
        if end and end <= start:
            raise FlagpostError(f"--until {self.until} is not after --since {self.since}")
        return TimeRange(start, end or None)


@dataclass
class TimeRange:
    """A range of record times, which counts the records in it that cannot be read."""

    start: datetime
    end: datetime | None
    rejected_count: int = 0

    def __str__(self) -> str:
        end = f" until {self.end.isoformat(' ', 'seconds')}" if self.end else ""
        return f"since {self.start.isoformat(' ', 'seconds')}{end}"

    def reject_record(self, description: str) -> None:
        self.rejected_count += 1
        print_message(description)


def _parse_option(option: str, text: str) -> datetime:
    try:
        return parse_time(text)
    except ValueError as error:
        raise FlagpostError(f"{option}: {error}") from error
