"""Mastodon's admin webhooks, and reports through its REST API, which cannot hide a status."""

import hmac
from collections.abc import Mapping
from typing import override

from flagpost.errors import FlagpostError
from flagpost.io.platforms.fields import Fields, build_parent_post, get_list, get_nested
from flagpost.io.platforms.mastodon import convert_status, get_community, is_private_status
from flagpost_stream.server.webhooks.http_client import RejectionError, TransientError
from flagpost_stream.server.webhooks.site import ActionRequest, PostEvent, ReportEvent, Site, is_platform_id
from flagpost_stream.store.webhooks import ActionRecord


class MastodonSite(Site):
    SIGNATURE_HEADER = "X-Hub-Signature"
    RATE_LIMIT = 280, 300
    CAN_HIDE = False

    @override
    def build_token_headers(self, token: str) -> dict[str, str]:
        return {"Authorization": f"Bearer {token}"}

    @override
    async def parse_webhook(self, headers: Mapping[str, str], body: Fields) -> list[PostEvent | ReportEvent]:
        event, payload = body.get("event"), body.get("object")
        if not isinstance(event, str) or not isinstance(payload, dict):
            raise FlagpostError("a Mastodon webhook has `event` and `object`; leave its template empty")
        if event == "report.created":
            return self._parse_report(payload)
        # A boost has no text of its own.
        if event not in ("status.created", "status.updated") or payload.get("reblog"):
            return []
        post = _convert_status(payload)
        if is_private_status(payload):
            return [PostEvent(post, is_private=True)]
        self.parent_cache.set_parent(post["id"], build_parent_post(post))
        return [PostEvent(post | {"parent_post": await self._find_parent(payload.get("in_reply_to_id"))})]

    def _parse_report(self, report: Fields) -> list[PostEvent | ReportEvent]:
        comment = str(report.get("comment") or "")
        reporter = get_nested(report, "account", "id")
        reason = comment or str(report.get("category") or "")
        return [
            ReportEvent(
                post | {"parent_post": self.parent_cache.get_parent(str(status.get("in_reply_to_id")))},
                str(reporter) if reporter else None,
                reason or None,
            )
            for status in get_list(report, "statuses")
            if self._build_reference((post := _convert_status(status))["id"]) not in comment
        ]

    async def _find_parent(self, status_id: object) -> Fields | None:
        if not is_platform_id(status_id):
            return None
        if (parent := self.parent_cache.get_parent(str(status_id))) or not self.token:
            return parent
        status = await self.api.fetch_optional_object(f"/api/v1/statuses/{status_id}")
        try:
            parent = None if is_private_status(status) else build_parent_post(convert_status(status))
        except FlagpostError:
            return None
        self.parent_cache.set_parent(str(status_id), parent)
        return parent

    @override
    async def apply_action(self, request: ActionRequest) -> ActionRecord | None:
        post_id, previous = request.post_id, request.previous
        if previous and (report_id := previous.remote_id or await self._find_report(post_id)):
            return ActionRecord("report", report_id)
        status = (await self.api.call_endpoint("GET", f"/api/v1/statuses/{post_id}")).body
        account = get_nested(status, "account")
        # The status is deleted, private, or by an author who blocks the token's account.
        if not status and request.author:
            query = {"acct": request.author}
            lookup = await self.api.call_endpoint("GET", "/api/v1/accounts/lookup", params=query)
            if lookup.status == 403:
                raise TransientError("HTTP 403: the token needs the scopes read:statuses and read:accounts")
            account = lookup.body
        if not get_nested(account, "id"):
            raise RejectionError("neither the status nor its author was found")
        decider = "flagpost's policy" if request.is_automatic else "A moderator in flagpost"
        comment = f"{decider} judged status {post_id}: {', '.join(sorted(request.categories))}."
        report = {
            "account_id": account["id"],
            "status_ids": [post_id] if status else [],
            "comment": f"{comment[:900]} {self._build_reference(post_id)}",
            "category": "other",
            "forward": False,
        }
        response = await self.api.call_endpoint("POST", "/api/v1/reports", json=report)
        if response.status == 403:
            raise TransientError("HTTP 403: the token needs the scope write:reports")
        if not is_platform_id(report_id := get_nested(response.body, "id")):
            raise RejectionError(f"HTTP {response.status} for the report")
        return ActionRecord("report", str(report_id))

    @override
    async def reverse_action(self, post_id: str, record: ActionRecord) -> None:
        if report_id := record.remote_id or await self._find_report(post_id):
            response = await self.api.call_endpoint("POST", f"/api/v1/admin/reports/{report_id}/resolve")
            if not response.is_success and response.status != 404:
                raise RejectionError(
                    f"HTTP {response.status} for resolving report {report_id}, which needs the scope "
                    "admin:write:reports and the permission Manage Reports"
                )

    async def _find_report(self, post_id: str) -> str | None:
        """Return the id of flagpost's open report of `post_id`, whose response may have been lost."""
        reports = (await self.api.call_endpoint("GET", "/api/v1/admin/reports")).body
        for report in get_list(reports):
            is_own = self._build_reference(post_id) in str(get_nested(report, "comment"))
            if is_own and is_platform_id(report.get("id")):
                return str(report["id"])
        return None

    def _build_reference(self, post_id: str) -> str:
        """Return the marker of flagpost's own report of `post_id`, which no user can compute."""
        return f"[flagpost {hmac.digest((self.token or '').encode(), post_id.encode(), 'sha256').hex()[:16]}]"


def _convert_status(status: object) -> Fields:
    return convert_status(status) | {"community": get_community(status)}
