"""Mastodon's streaming API."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import suppress
from typing import Any
from urllib.error import HTTPError
from urllib.parse import SplitResult, parse_qs, urlencode, urlsplit
from urllib.request import Request, urlopen

from pydantic import SecretStr

from flagpost.errors import FlagpostError
from flagpost.io.platforms.fields import get_nested
from flagpost.io.platforms.mastodon import get_account_domain, is_private_status
from flagpost_stream.errors import describe_error
from flagpost_stream.messages.parsing import parse_object
from flagpost_stream.messages.post import Post
from flagpost_stream.sources.feed import FeedEvent
from flagpost_stream.sources.mastodon_timeline import MastodonTimeline
from flagpost_stream.sources.websocket import WebSocketFeed, is_retriable_status
from flagpost_stream.webhook_settings import Sites

_STREAMING_PATH = "/api/v1/streaming"
_STREAMS = ("public", "public:local", "public:remote", "hashtag", "hashtag:local", "user", "list")
_REQUIRED_PARAMETERS = {"hashtag": "tag", "hashtag:local": "tag", "list": "list"}
_DISCOVERY_TIMEOUT_SECONDS = 10
_MAX_INSTANCE_BYTES = 1024 * 1024

MAX_BACKFILL_PAGES = 250
"""Mastodon allows a token 300 requests in five minutes."""

log = logging.getLogger(__name__)


class MastodonFeed(WebSocketFeed):
    """Its position is the highest status id. If `address` is of one of `sites`, its posts get that site."""

    rejection_hint = (
        "check its address, and that FLAGPOST_MASTODON_TOKEN is a user's token with read:statuses"
    )

    def __init__(self, address: SplitResult, token: SecretStr | None, sites: Sites) -> None:
        self._token = token.get_secret_value().strip() if token else ""
        query = {"stream": ["public"]} | parse_qs(address.query)
        if "access_token" in query or not (self._token.isascii() and self._token.isprintable()):
            raise FlagpostError("put Mastodon's access token, and nothing else, in FLAGPOST_MASTODON_TOKEN")
        # A server accepts a connection to an unknown stream, and then sends nothing.
        if (stream := query["stream"][0]) not in _STREAMS:
            raise FlagpostError(f"Mastodon's stream must be one of {', '.join(_STREAMS)}")
        if (parameter := _REQUIRED_PARAMETERS.get(stream)) and parameter not in query:
            raise FlagpostError(f"Mastodon's stream {stream} needs &{parameter}= in the address")
        self._address = address._replace(query=urlencode(query, doseq=True))
        self.name = self._address.geturl()
        self._site_name, site_address = _find_site(address, sites)
        self._timeline = MastodonTimeline(site_address, query, self._token) if site_address else None
        self._backfilled_ids = set[str]()
        self._should_log_omissions = stream.startswith("public")

    async def build_request(self, after_position: int | None) -> tuple[str, dict[str, str]]:
        if self._should_log_omissions:
            self._should_log_omissions = False
            log.info("%s omits replies, unlisted posts and authors who block the token's account", self.name)
        address = self._address
        if not address.scheme.startswith("ws"):
            address = await asyncio.to_thread(self._discover_streaming_address)
        path = address.path.rstrip("/").removesuffix(_STREAMING_PATH) + _STREAMING_PATH
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        return address._replace(path=path, query=self._address.query).geturl(), headers

    def convert_frame(self, frame: dict[str, Any], after_position: int | None) -> FeedEvent:
        if "error" in frame:
            raise ConnectionError(f"the server says {frame['error']}")
        posts = self._assign_site(self.extract_frame_posts(frame))
        if frame.get("event") != "update" or not posts:
            return FeedEvent(posts)
        if (status_id := posts[0]["id"]) in self._backfilled_ids:
            return FeedEvent([])
        # A remote status that arrives late has a lower id, and other servers' ids are not numbers.
        is_newest = status_id.isdecimal() and int(status_id) > (after_position or 0)
        return FeedEvent(posts, int(status_id) if is_newest else None)

    async def read_missed_events(self, after_position: int | None) -> AsyncIterator[FeedEvent]:
        """Yield the timeline's statuses after `after_position`. A temporary failure raises `OSError`."""
        self._backfilled_ids.clear()
        if after_position is None:
            return
        if self._timeline is None:
            self._log_gap("a streaming host has no timeline; name the site instead")
            return
        for _ in range(MAX_BACKFILL_PAGES):
            try:
                statuses = await asyncio.to_thread(self._timeline.fetch_page, after_position)
            except (HTTPError, ValueError) as error:
                if isinstance(error, HTTPError) and is_retriable_status(error.code):
                    raise
                self._log_gap(f"its timeline cannot be read: {describe_error(error)[:200]}")
                return
            if not statuses:
                return
            for status in statuses:
                after_position = int(status["id"])
                self._backfilled_ids.add(str(after_position))
                posts = [] if is_private_status(status) else self.extract_frame_posts(status)
                yield FeedEvent(self._assign_site(posts), after_position)
        self._log_gap(f"they fill more than {MAX_BACKFILL_PAGES} pages of its timeline")

    def _assign_site(self, posts: list[Post]) -> list[Post]:
        """Set the site and the community of `posts` as the site's webhook does, and return them."""
        for post in posts if self._site_name else ():
            post["site"] = self._site_name
            if community := get_account_domain(post.get("author")):
                post["community"] = community
        return posts

    def _log_gap(self, cause: str) -> None:
        log.warning("%s: posts from while it was disconnected are not screened: %s", self.name, cause)

    def _discover_streaming_address(self) -> SplitResult:
        """Return the streaming address that the instance advertises, which is often on another host."""
        site = self._address._replace(path="", query="")
        request = Request(f"{site.geturl()}/api/v2/instance", headers={"User-Agent": "flagpost"})
        # An instance that restricts or lacks this route usually streams from its own host.
        with (
            suppress(HTTPError, FlagpostError, ValueError),
            urlopen(request, timeout=_DISCOVERY_TIMEOUT_SECONDS) as response,
        ):
            instance = parse_object(response.read(_MAX_INSTANCE_BYTES))
            advertised = urlsplit(str(get_nested(instance, "configuration", "urls", "streaming")))
            # The token of an HTTPS instance is never sent without TLS.
            if advertised.scheme == "wss" or (advertised.scheme, site.scheme) == ("ws", "http"):
                return advertised
        return site._replace(scheme=site.scheme.replace("http", "ws"))


def _find_site(address: SplitResult, sites: Sites) -> tuple[str | None, SplitResult | None]:
    """Return the name in `sites` of the instance at `address`, and the address of its REST API, if known."""
    is_streaming_host = address.scheme.startswith("ws")
    for name, site in sites.items():
        site_address = urlsplit(str(site.url))
        hosts = (site_address.netloc, f"streaming.{site_address.netloc}")
        if site.platform == "mastodon" and address.netloc.lower() in hosts[: 1 + is_streaming_host]:
            return name, site_address
    return None, None if is_streaming_host else address
