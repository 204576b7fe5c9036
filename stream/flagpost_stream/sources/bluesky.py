"""Bluesky's Jetstream. The address's path selects the protocol version."""

import logging
from collections import OrderedDict
from typing import Any
from urllib.parse import SplitResult, parse_qs, urlencode

from flagpost.errors import FlagpostError
from flagpost.io.platforms.bluesky import COLLECTION, V2_METHOD, get_commit_revision
from flagpost.io.platforms.fields import get_nested
from flagpost_stream.sources.feed import FeedEvent
from flagpost_stream.sources.websocket import WebSocketFeed

PUBLIC_HOST = "jetstream1.us-east.bsky.network"

_EARLIEST_POSITION = 10**15
"""The lowest cursor that is read as a timestamp. It makes a server start at its oldest event."""

_MAX_REPLAY_OFFSET_MICROSECONDS = 60 * 10**6
"""A replay starts at the cursor's own event, whose time differs slightly on another server."""

_MAX_DELETED_IDS = 50_000

log = logging.getLogger(__name__)


class JetstreamFeed(WebSocketFeed):
    def __init__(self, address: SplitResult) -> None:
        scheme = address.scheme.replace("http", "ws")
        self._address = address._replace(scheme=scheme, path=address.path.rstrip("/") or "/subscribe")
        self._query = parse_qs(address.query)
        if self._query.keys() & {"compress", "zstdDictionary", "requireHello"}:
            raise FlagpostError("Jetstream's compress, zstdDictionary and requireHello are not supported")
        if self._address.path.endswith(V2_METHOD):
            self._query = {"collections": [COLLECTION], "kinds": ["commit", "account"]} | self._query
        else:
            self._query = {"wantedCollections": [COLLECTION]} | self._query
        self.name = self._address.geturl()
        self._requested_time: int | None = None
        self._deleted_ids = OrderedDict[str, None]()

    async def build_request(self, after_position: int | None) -> tuple[str, dict[str, str]]:
        query = self._query if after_position is None else self._query | {"cursor": [str(after_position)]}
        cursor = query.get("cursor", [""])[0]
        self._requested_time = (
            int(cursor) if cursor.isdecimal() and int(cursor) > _EARLIEST_POSITION else None
        )
        return self._address._replace(query=urlencode(query, doseq=True)).geturl(), {}

    def convert_frame(self, frame: dict[str, Any], after_position: int | None) -> FeedEvent:
        if frame.get("$type") == "error":
            log.warning("%s: the server says %.100s", self.name, frame.get("error"))
        if get_nested(frame, "payload", "name") == "OutdatedCursor":
            self._log_gap()
        if self._requested_time and isinstance(event_time := frame.get("time_us"), int):
            # Version 1 starts at its oldest event without a notice.
            if event_time - self._requested_time > _MAX_REPLAY_OFFSET_MICROSECONDS:
                self._log_gap()
            self._requested_time = None
        posts = self.extract_frame_posts(frame)
        for post in posts:
            if post.get("deleted"):
                self._remember_deletion(post["id"])
            elif post["id"] in self._deleted_ids:
                # Only a revision above that of the deletion returns the post to the review desk.
                post["revision"] = get_commit_revision(frame)
        position = frame.get("time_us") or get_nested(frame, "payload", "seq")
        return FeedEvent(posts, position if isinstance(position, int) else None)

    def get_fallback_position(self, response_body: bytes) -> int | None:
        if b"CursorTooOld" not in response_body:
            return None
        self._log_gap()
        return _EARLIEST_POSITION

    def _remember_deletion(self, post_id: str) -> None:
        self._deleted_ids[post_id] = None
        if len(self._deleted_ids) > _MAX_DELETED_IDS:
            self._deleted_ids.popitem(last=False)

    def _log_gap(self) -> None:
        log.warning("%s no longer has the events after the cursor; resuming from its oldest", self.name)
