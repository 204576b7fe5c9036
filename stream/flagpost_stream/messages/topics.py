"""Each topic's name, message type and record key."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import TypeAdapter

from flagpost_stream.messages.decision import Decision
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.label import Label, LabelEvent
from flagpost_stream.messages.parsing import create_post_parser
from flagpost_stream.messages.post import POST_ADAPTER, Post, assign_post_id, derive_id, get_post_key
from flagpost_stream.messages.review import ReviewEvent, get_review_key
from flagpost_stream.messages.state import State
from flagpost_stream.messages.verdict import VerdictMessage


@dataclass(frozen=True, eq=False)
class Topic[T]:
    name: str
    adapter: TypeAdapter[T]
    get_key: Callable[[T], str | None]
    """Returns a message's record key, or None if the message has no id."""
    assign_id: Callable[[T, str], T] = lambda message, origin: message
    """Returns a message that had no id with an id derived from its origin."""


def _get_post_record_key(post: Post) -> str | None:
    return get_post_key(post.get("site"), post["id"]) if "id" in post else None


def _get_label_key(event: LabelEvent) -> str | None:
    if isinstance(event, Label):
        return event.id and event.post_id
    return event.retracts


def _assign_label_id(event: LabelEvent, origin: str) -> LabelEvent:
    # Empty `categories` are left out, so that a record has the same id in every release that replays it.
    excluded_fields = None if isinstance(event, Label) and event.categories else {"categories"}
    return event.model_copy(update={"id": derive_id(origin, event.model_dump_json(exclude=excluded_fields))})


POSTS = Topic[Post]("posts", POST_ADAPTER, _get_post_record_key, assign_post_id)
FLAGGED = Topic[Flag]("flagged", TypeAdapter(Flag), lambda flag: _get_post_record_key(flag.post))
VERDICTS = Topic[VerdictMessage](
    "verdicts", TypeAdapter(VerdictMessage), lambda verdict: get_post_key(verdict.site, verdict.post_id)
)
LABELS = Topic[LabelEvent]("labels", TypeAdapter(LabelEvent), _get_label_key, _assign_label_id)
DECISIONS = Topic[Decision]("decisions", TypeAdapter(Decision), lambda decision: decision.post_id)
REVIEW = Topic[ReviewEvent]("review", TypeAdapter(ReviewEvent), get_review_key)
STATE = Topic[State]("state", TypeAdapter(State), lambda state: "state")

TOPICS: tuple[Topic[Any], ...] = (POSTS, FLAGGED, VERDICTS, LABELS, DECISIONS, REVIEW, STATE)

DEAD_LETTERS = "dead-letters"
"""The name of the topic for rejected records, which holds raw bytes."""


def create_record_parser[T](topic: Topic[T], field_paths: Mapping[Any, str]) -> Callable[[bytes], list[Any]]:
    """Returns a function that parses a record's value into messages of `topic`.

    That function raises `FlagpostError` or `ValidationError`. A record on `posts` may hold any number of
    messages, whose fields `field_paths` locates.
    """
    if topic.name == POSTS.name:
        return create_post_parser(field_paths)
    parse_message = topic.adapter.validator.validate_json
    return lambda value: [parse_message(value)]
