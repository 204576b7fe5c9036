"""Flags and decisions in order of id, as pages or as server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import ExitStack
from functools import partial
from typing import Annotated

from fastapi import Header, Query, Response
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, Field
from pydantic_core import to_json
from starlette.types import Receive, Scope, Send

from flagpost_stream.messages.decision import Decision
from flagpost_stream.messages.flag import Flag
from flagpost_stream.messages.post import MAX_REVISION, Id
from flagpost_stream.server.http.authorization import authenticate_request, create_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import decisions, items
from flagpost_stream.store.database import Db

router = create_router("producer", "moderator")
ROUTERS = (router,)

_MIN_POLL_INTERVAL_SECONDS = 0.05
"""Limits the queries of an idle stream while other writes change the store."""
_KEEPALIVE_INTERVAL_SECONDS = 2

After = Annotated[int, Query(ge=0, le=MAX_REVISION, description="The `next` of the previous page.")]
Limit = Annotated[int, Query(ge=1, le=1000)]
PostFilter = Annotated[Id | None, Query(description="Only the messages about this post.")]
SiteFilter = Annotated[Id | None, Query(description="Only the messages about the posts of this site.")]
LastEventId = Annotated[int, Header(ge=0, le=MAX_REVISION)]
Next = Annotated[int, Field(description="The `after` of the next page, which is empty until there is more.")]

type PageReader = Callable[[Db, int, int], Sequence[tuple[int, BaseModel]]]
"""Takes `after_id` and `limit`, and returns messages with their ids."""


class FlagPage(BaseModel):
    flags: list[Flag]
    next: Next


class DecisionPage(BaseModel):
    decisions: list[Decision]
    next: Next


@router.get("/v1/flags", response_model=FlagPage)
async def list_flags(
    request: ServiceRequest,
    after: After = 0,
    limit: Limit = 100,
    last_event_id: LastEventId = 0,
    post_id: PostFilter = None,
    site: SiteFilter = None,
) -> Response:
    """Returns flags, oldest first. With `Accept: text/event-stream`, streams one event per flag."""
    return await _serve_feed(
        request, "flags", partial(_read_flags, post_id=post_id, site=site), last_event_id or after, limit
    )


@router.get("/v1/decisions", response_model=DecisionPage)
async def list_decisions(
    request: ServiceRequest,
    after: After = 0,
    limit: Limit = 100,
    last_event_id: LastEventId = 0,
    post_id: PostFilter = None,
    site: SiteFilter = None,
) -> Response:
    """Returns the messages of the `decisions` topic. Pages and events work as for flags."""
    return await _serve_feed(
        request,
        "decisions",
        partial(_read_decisions, post_id=post_id, site=site),
        last_event_id or after,
        limit,
    )


def _read_flags(
    db: Db, after_id: int, limit: int, post_id: str | None, site: str | None
) -> list[tuple[int, Flag]]:
    return [
        (item.id, Flag.model_validate(item.parse_scored_post() | {"flagged_at": item.scored_at}))
        for item in items.list_flagged_items(db, after_id, limit, post_id, site)
    ]


def _read_decisions(
    db: Db, after_id: int, limit: int, post_id: str | None, site: str | None
) -> list[tuple[int, Decision]]:
    return [
        (decision.id, decision) for decision in decisions.list_decisions(db, after_id, limit, post_id, site)
    ]


async def _serve_feed(
    request: ServiceRequest, feed_name: str, read_page: PageReader, after_id: int, limit: int
) -> Response:
    if "text/event-stream" in request.headers.get("accept", ""):
        return _EventStreamResponse(request, _stream_events(request, read_page, after_id, limit))
    page = await request.store.read(read_page, after_id, limit)
    body = {feed_name: [message for _, message in page], "next": page[-1][0] if page else after_id}
    return Response(to_json(body), media_type="application/json")


async def _stream_events(
    request: ServiceRequest, read_page: PageReader, after_id: int, limit: int
) -> AsyncIterator[bytes]:
    """Yield server-sent events until the server stops or the caller's token is revoked."""
    while not request.service.is_stopping and await authenticate_request(request):
        next_change = request.store.next_change
        if page := await request.store.read(read_page, after_id, limit):
            after_id = page[-1][0]
            yield b"".join(
                b"id: %d\ndata: %s\n\n" % (event_id, to_json(message)) for event_id, message in page
            )
        else:
            # An empty comment prevents proxies from closing an idle connection.
            yield b":\n\n"
            await asyncio.gather(
                next_change.wait(_KEEPALIVE_INTERVAL_SECONDS), asyncio.sleep(_MIN_POLL_INTERVAL_SECONDS)
            )


class _EventStreamResponse(StreamingResponse):
    """Streams `events`, and counts against the limit on streams until it ends."""

    def __init__(self, request: ServiceRequest, events: AsyncIterator[bytes]) -> None:
        super().__init__(events, media_type="text/event-stream", headers={"X-Accel-Buffering": "no"})
        self._reservation = ExitStack()
        self._reservation.enter_context(request.limiter.reserve_capacity("streams"))

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        with self._reservation:
            await super().__call__(scope, receive, send)
