"""Discourse's webhooks, and flags through its REST API. A staff flag with `take_action` hides the post."""

import asyncio
import time
from collections.abc import Mapping
from typing import override

from flagpost.errors import FlagpostError
from flagpost.io.platforms.fields import (
    Fields,
    build_deletion,
    build_parent_post,
    get_list,
    get_nested,
    require_id,
)
from flagpost_stream.server.webhooks.discourse_posts import convert_post, is_private_post, parse_revision
from flagpost_stream.server.webhooks.http_client import RejectionError, TransientError
from flagpost_stream.server.webhooks.platform_api import ApiResponse
from flagpost_stream.server.webhooks.site import ActionRequest, PostEvent, ReportEvent, Site, is_platform_id
from flagpost_stream.store.webhooks import ActionRecord

INAPPROPRIATE, NOTIFY_MODERATORS = 4, 7
"""Values of `post_action_type_id`."""

_POST_EVENTS = ("post_created", "post_edited", "post_destroyed", "post_recovered")
_CURRENT_USER_PATH = "/session/current.json"
_REPORT_LOOKUP_TIMEOUT_SECONDS = 10


class DiscourseSite(Site):
    SIGNATURE_HEADER = "X-Discourse-Event-Signature"
    RATE_LIMIT = 50, 60
    CAN_HIDE = True

    _own_user_id: object = None

    @override
    def build_token_headers(self, token: str) -> dict[str, str]:
        # A key for a single user needs no `Api-Username`.
        return {"Api-Key": token}

    @override
    async def parse_webhook(self, headers: Mapping[str, str], body: Fields) -> list[PostEvent | ReportEvent]:
        event = headers.get("X-Discourse-Event")
        if event is None and "ping" not in body:
            raise FlagpostError("a Discourse webhook has the header X-Discourse-Event")
        if event == "reviewable_created":
            return await self._parse_reviewable(body.get("reviewable"))
        if event not in _POST_EVENTS:
            return []
        if not isinstance(record := body.get("post"), dict):
            raise FlagpostError(f"the Discourse webhook {event} has no object `post`")
        return [await self._parse_post_event(event, record)]

    async def _parse_post_event(self, event: str, record: Fields) -> PostEvent:
        is_private, now = is_private_post(record), round(time.time() * 1000)
        cache_key = f"{record.get('topic_id')}/{record.get('post_number')}"
        self.parent_cache.set_parent(cache_key, None)
        if event == "post_destroyed" or record.get("user_deleted"):
            revision = parse_revision(record.get("deleted_at")) or now
            return PostEvent(
                build_deletion(require_id(record, "Discourse")) | {"revision": revision}, is_private
            )
        # A recovery has no timestamp of its own, and must have a higher revision than the deletion.
        revisions = {
            "post_edited": parse_revision(record.get("updated_at")) or now,
            "post_recovered": now + 1,
        }
        post = convert_post(record, self.base_url, revisions.get(event, 0))
        if not is_private:
            self.parent_cache.set_parent(cache_key, build_parent_post(post))
            post["parent_post"] = await self._find_parent(record)
        return PostEvent(post, is_private, may_unhide=event != "post_created" and not record.get("hidden"))

    async def _find_parent(self, record: Fields) -> Fields | None:
        # A reply to the topic itself has no `reply_to_post_number`.
        topic_id, post_number = record.get("topic_id"), record.get("reply_to_post_number") or 1
        if record.get("post_number") == 1 or not (is_platform_id(topic_id) and is_platform_id(post_number)):
            return None
        cache_key = f"{topic_id}/{post_number}"
        if (parent := self.parent_cache.get_parent(cache_key)) or not self.token:
            return parent
        parent_record = await self.api.fetch_optional_object(f"/posts/by_number/{cache_key}.json")
        if (
            not isinstance(parent_record, dict)
            or is_private_post(parent_record)
            or parent_record.get("deleted_at")
        ):
            return None
        try:
            parent = build_parent_post(convert_post(parent_record, self.base_url))
        except FlagpostError:
            return None
        self.parent_cache.set_parent(cache_key, parent)
        return parent

    async def _parse_reviewable(self, reviewable: object) -> list[PostEvent | ReportEvent]:
        """Return the report of the post that `reviewable` flags. It has no parent, which may be private."""
        post_id = get_nested(reviewable, "post_id") or get_nested(reviewable, "target_id")
        if get_nested(reviewable, "type") != "ReviewableFlaggedPost" or not is_platform_id(post_id):
            return []
        reporter_id = get_nested(reviewable, "created_by_id")
        # Without the API, the author and the revision are missing or only approximate.
        record = {
            "id": post_id,
            "cooked": get_nested(reviewable, "cooked"),
            "updated_at": get_nested(reviewable, "post_updated_at"),
        }
        if self.token:
            try:
                async with asyncio.timeout(_REPORT_LOOKUP_TIMEOUT_SECONDS):
                    if reporter_id is not None and reporter_id == await self._get_own_user_id():
                        return []
                    record = (await self.api.call_endpoint("GET", f"/posts/{post_id}.json")).body or record
            except TimeoutError as error:
                raise TransientError("the forum's API did not return the reported post in time") from error
        if not get_nested(record, "cooked"):
            return []
        post = convert_post(record, self.base_url, parse_revision(record.get("updated_at")))
        may_be_own = None in (reporter_id, self._own_user_id)
        return [ReportEvent(post, str(reporter_id) if reporter_id else None, may_be_own=may_be_own)]

    async def _get_own_user_id(self) -> object:
        if self._own_user_id is None:
            session = await self.api.call_endpoint("GET", _CURRENT_USER_PATH)
            self._own_user_id = get_nested(session.body, "current_user", "id")
        return self._own_user_id

    @override
    async def apply_action(self, request: ActionRequest) -> ActionRecord | None:
        post_id, previous = request.post_id, request.previous
        post = await self._fetch_post(post_id)
        if post is None or post.get("deleted_at"):
            return previous
        flag_type = _find_own_flag(post)
        if post.get("hidden"):
            # If the forum's own moderation hid it, and no attempt of flagpost's, an undo must not unhide it.
            is_own = previous and previous.remote_id is None and flag_type
            return ActionRecord("hide", str(flag_type)) if is_own else previous
        if flag_type and request.action == "report":
            return ActionRecord("report", str(flag_type))
        # An edit that unhides a post also removes its flags. If the flag remains, staff have unhidden it.
        if flag_type and previous and previous.remote_id and previous.action == "hide":
            return previous
        if flag_type:
            await self._delete_flag(post_id, flag_type)
        return await self._create_flag(post_id, hides_post=request.action == "hide")

    async def _create_flag(self, post_id: str, *, hides_post: bool) -> ActionRecord:
        flag_type = INAPPROPRIATE
        # Discourse compares these parameters with the string "true", so they are sent as a form.
        form = {"id": post_id, "post_action_type_id": flag_type} | (
            {"take_action": "true"} if hides_post else {}
        )
        response = await self.api.call_endpoint("POST", "/post_actions.json", data=form)
        if response.status == 422:
            # For a day after a review, the forum accepts only this type, which hides only a queued post.
            flag_type = NOTIFY_MODERATORS
            form |= {"post_action_type_id": flag_type} | ({"queue_for_review": "true"} if hides_post else {})
            response = await self.api.call_endpoint("POST", "/post_actions.json", data=form)
        if not response.is_success:
            raise RejectionError(
                f"HTTP {response.status} for the flag: Discourse takes one per user and post"
            )
        # Any flag hides the post if it takes the score over the forum's own threshold.
        is_hidden = get_nested(response.body, "hidden")
        if hides_post and is_hidden is False:
            raise RejectionError("the post was flagged but not hidden; check that the key's user is staff")
        return ActionRecord("hide" if hides_post or is_hidden else "report", str(flag_type))

    @override
    async def reverse_action(self, post_id: str, record: ActionRecord) -> None:
        if not (post := await self._fetch_post(post_id)):
            return
        flag_type = _find_own_flag(post)
        if post.get("hidden") and (record.action == "hide" if record.remote_id else flag_type):
            response = await self.api.call_endpoint("PUT", f"/posts/{post_id}/unhide.json")
            if not response.is_success:
                raise RejectionError(f"HTTP {response.status} for unhiding the post")
        if flag_type:
            response = await self._delete_flag(post_id, flag_type)
            if record.action == "report" and response.status == 403:
                raise RejectionError("the forum's time for withdrawing a flag has passed")

    async def _delete_flag(self, post_id: str, flag_type: int) -> ApiResponse:
        query = {"post_action_type_id": flag_type}
        return await self.api.call_endpoint("DELETE", f"/post_actions/{post_id}.json", params=query)

    async def _fetch_post(self, post_id: str) -> Fields | None:
        """Return the post `post_id`, or None if it does not exist."""
        response = await self.api.call_endpoint("GET", f"/posts/{post_id}.json")
        if isinstance(response.body, dict):
            return response.body
        # A wrong key or address gets the same statuses as a post that is missing or not visible.
        session = await self.api.call_endpoint("GET", _CURRENT_USER_PATH)
        if not get_nested(session.body, "current_user"):
            raise TransientError(
                f"HTTP {session.status}: check the url, and that the key is for a single user"
            )
        if response.status == 403:
            raise RejectionError("the API key's user may not see the post")
        return None


def _find_own_flag(post: Fields) -> int | None:
    """Return the type of the flag that the API key's user has on `post`."""
    acted_types = [
        get_nested(entry, "id") for entry in get_list(post, "actions_summary") if get_nested(entry, "acted")
    ]
    return next(
        (flag_type for flag_type in (INAPPROPRIATE, NOTIFY_MODERATORS) if flag_type in acted_types), None
    )
