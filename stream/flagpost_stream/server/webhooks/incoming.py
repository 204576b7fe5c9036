"""Passes the events of a platform's webhook to the stream and the review queue."""

from collections.abc import Sequence
from contextlib import suppress

from fastapi import HTTPException

from flagpost.io.platforms.fields import Fields
from flagpost.names import MAX_TEXT_BYTES
from flagpost_stream.messages.post import POST_ADAPTER, Post
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.server.webhooks.site import PostEvent, ReportEvent
from flagpost_stream.store import intake, items, webhooks
from flagpost_stream.store.errors import ErasedError, NotFoundError
from flagpost_stream.store.identity import PostKey

MAX_REASON_CHARS = 500


async def ingest_events(
    service: ReviewService, site_name: str, events: Sequence[PostEvent | ReportEvent]
) -> None:
    """Return once `events`, which come from the site `site_name`, are durable or dropped."""
    for event in events:
        post = _validate_post(event.post, site_name)
        post_key = PostKey(site_name, post["id"])
        if isinstance(event, ReportEvent):
            await _ingest_report(service, event, post, post_key)
        else:
            await _ingest_post(service, event, post, post_key)


async def _ingest_post(service: ReviewService, event: PostEvent, post: Post, post_key: PostKey) -> None:
    store = service.store
    if event.is_private:
        item = await store.read(items.get_item_by_post, post_key.post_id, post_key.site)
        # A post that was public when it was queued can be moved into a private message, and deleted there.
        if not item or not (item.is_reported or post.get("deleted")):
            return
    await service.submit_posts([post])
    if event.may_unhide and await store.read(webhooks.get_action, post_key) is not None:
        await store.write(webhooks.repeat_hiding, post_key)


async def _ingest_report(service: ReviewService, event: ReportEvent, post: Post, post_key: PostKey) -> None:
    store, reason = service.store, event.reason and event.reason[:MAX_REASON_CHARS]
    if event.may_be_own and await store.read(webhooks.get_action, post_key) is not None:
        return
    item = await store.read(items.get_item_by_post, post_key.post_id, post_key.site)
    with suppress(ErasedError, NotFoundError):
        # A report's copy of a queued post may differ in form only, and must not reopen it as another text.
        if item and (item.revision >= (post.get("revision") or 0) or item.text.endswith(post["text"])):
            await store.write(intake.report_stored_post, item.post_id, item.site, event.reporter, reason)
        else:
            await service.report_post(post, event.reporter, reason)


def _validate_post(fields: Fields, site_name: str) -> Post:
    fields = {name: value for name, value in fields.items() if value is not None} | {"site": site_name}
    if text := fields.get("text"):
        # The platform has accepted the post, so its length must not exempt it from scoring.
        fields["text"] = text.encode()[:MAX_TEXT_BYTES].decode(errors="ignore")
    post = POST_ADAPTER.validate_python(fields)
    if "id" not in post:
        raise HTTPException(422, "body: the post has no valid id")
    return post
