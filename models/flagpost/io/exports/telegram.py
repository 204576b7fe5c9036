"""Adapter for Telegram Desktop's `result.json`, of one chat or of a whole account."""

from collections.abc import Iterator

from flagpost.errors import FlagpostError
from flagpost.io.platforms.fields import (
    Fields,
    build_parent_reference,
    build_post,
    format_id,
    format_timestamp,
    get_list,
    get_nested,
    require_id,
)

_CHAT_LIST_KEYS = ("chats", "left_chats")
MARKER_KEYS = frozenset({"messages", "text_entities", *_CHAT_LIST_KEYS})


def adapt_record(record: Fields) -> list[Fields] | None:
    """Return the messages in `record`, which is an account, a chat or a message, or else None."""
    if "text_entities" in record and _is_message(record):
        return list(_convert_message(record, {}))
    chats = [chat for key in _CHAT_LIST_KEYS for chat in get_list(record, key, "list")] or [record]
    if not any(map(_is_chat, chats)):
        return None
    return [
        post
        for chat in chats
        for message in get_list(chat, "messages")
        for post in _convert_message(message, chat)
    ]


def _is_chat(chat: object) -> bool:
    if not isinstance(chat, dict) or not isinstance(messages := chat.get("messages"), list):
        return False
    return any(map(_is_message, messages)) if messages else {"id", "type"} <= chat.keys()


def _is_message(message: object) -> bool:
    if not isinstance(message, dict) or not {"id", "date"} <= message.keys():
        return False
    has_sender = not message.keys().isdisjoint(("from", "from_id", "actor", "actor_id", "text_entities"))
    return has_sender and message.get("type") in ("message", "service")


def _convert_message(message: object, chat: Fields) -> Iterator[Fields]:
    """Yield the post in `message`, unless it is a service message or media without a caption."""
    if not isinstance(message, dict):
        raise FlagpostError("it looks like Telegram JSON, but a message is not an object")
    if message.get("type") == "service":
        return
    # A message's id is unique only within its chat.
    id_prefix = f"{format_id(chat['id'])}/" if "id" in chat else ""
    parent_id = None if "reply_to_peer_id" in message else format_id(message.get("reply_to_message_id"))
    answers = get_list(message, "poll", "answers")
    poll_texts = [
        get_nested(message, "poll", "question"),
        *(get_nested(answer, "text") for answer in answers),
    ]
    sender_name = message.get("from")
    post = build_post(
        id_prefix + require_id(message, "Telegram"),
        _join_entities(message.get("text") or message.get("text_entities")),
        map(_join_entities, poll_texts),
        author=str(message.get("from_id") or sender_name or ""),
        # `date` is in the local time of the exporting computer.
        created_at=format_timestamp(message.get("date_unixtime")) or message.get("date"),
        community=chat.get("name"),
        parent_post=build_parent_reference(f"{id_prefix}{parent_id}") if parent_id else None,
        meta={"author_name": sender_name} if isinstance(sender_name, str) else None,
    )
    if post["text"].strip():
        yield post


def _join_entities(text: object) -> str:
    """Return `text`, which is a string or, if it has formatting, a list of strings and entities."""
    parts = text if isinstance(text, list) else [text]
    texts = (part.get("text") if isinstance(part, dict) else part for part in parts)
    return "".join(part for part in texts if isinstance(part, str))
