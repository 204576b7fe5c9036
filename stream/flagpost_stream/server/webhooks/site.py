"""What every platform's connector provides, and the parts that they share."""

import hmac
import time
from abc import ABC, abstractmethod
from collections import OrderedDict
from collections.abc import Collection, Mapping
from typing import ClassVar, NamedTuple

import aiohttp

from flagpost.io.platforms.fields import Fields
from flagpost_stream.server.webhooks.platform_api import PlatformApi
from flagpost_stream.server.webhooks.rate_limit import RateLimiter
from flagpost_stream.server.webhooks.secret_files import read_secret_file
from flagpost_stream.store.webhooks import ActionRecord
from flagpost_stream.webhook_settings import PlatformAction, SiteSettings

_MAX_CACHED_PARENTS = 2000
_PARENT_CACHE_SECONDS = 3600


class PostEvent(NamedTuple):
    """A new post, an edit or a deletion."""

    post: Fields
    is_private: bool = False
    may_unhide: bool = False
    """Whether the platform may have unhidden the post because of this event."""


class ReportEvent(NamedTuple):
    """A user's report of `post`."""

    post: Fields
    reporter: str | None
    reason: str | None = None
    may_be_own: bool = False
    """Whether the payload cannot rule out that flagpost made the report."""


class ActionRequest(NamedTuple):
    post_id: str
    author: str | None
    action: PlatformAction
    categories: Collection[str]
    is_automatic: bool
    previous: ActionRecord | None
    """An earlier action on the post, or an attempt whose result is unknown."""


class ParentCache:
    """The `parent_post` fields of recent public posts, which spare most replies a request to the platform."""

    def __init__(self) -> None:
        self._entries: OrderedDict[str, tuple[float, Fields]] = OrderedDict()

    def get_parent(self, key: str) -> Fields | None:
        self._evict_entries()
        return self._entries[key][1] if key in self._entries else None

    def set_parent(self, key: str, parent: Fields | None) -> None:
        self._entries.pop(key, None)
        if parent:
            self._entries[key] = time.monotonic() + _PARENT_CACHE_SECONDS, parent
        self._evict_entries()

    def _evict_entries(self) -> None:
        entries, now = self._entries, time.monotonic()
        while entries and (len(entries) > _MAX_CACHED_PARENTS or next(iter(entries.values()))[0] < now):
            entries.popitem(last=False)


class Site(ABC):
    """The connector for the table `[sites.NAME]` of the settings."""

    SIGNATURE_HEADER: ClassVar[str]
    RATE_LIMIT: ClassVar[tuple[int, float]]
    """Requests per period in seconds: a little under the platform's default."""
    CAN_HIDE: ClassVar[bool]

    def __init__(self, name: str, settings: SiteSettings, session: aiohttp.ClientSession) -> None:
        self.name = name
        self.settings = settings
        self.base_url = str(settings.url).rstrip("/")
        secret_file, token_file = settings.secret_file, settings.token_file
        self._secret = read_secret_file(secret_file, f"sites.{name}.secret_file") if secret_file else None
        self.token = read_secret_file(token_file, f"sites.{name}.token_file") if token_file else None
        headers = self.build_token_headers(self.token) if self.token else {}
        self.api = PlatformApi(session, self.base_url, headers, RateLimiter(*self.RATE_LIMIT))
        self.parent_cache = ParentCache()

    def verify_signature(self, headers: Mapping[str, str], content: bytes) -> bool:
        """Return whether `headers` has the HMAC of `content` under the site's secret."""
        if not self._secret:
            return False
        expected_signature = f"sha256={hmac.digest(self._secret.encode(), content, 'sha256').hex()}"
        return hmac.compare_digest(
            headers.get(self.SIGNATURE_HEADER, "").encode(), expected_signature.encode()
        )

    @abstractmethod
    def build_token_headers(self, token: str) -> dict[str, str]:
        """Return the headers that authenticate an API request with `token`."""

    @abstractmethod
    async def parse_webhook(self, headers: Mapping[str, str], body: Fields) -> list[PostEvent | ReportEvent]:
        """Return the events in a verified webhook. Raises `FlagpostError` if `body` is malformed."""

    @abstractmethod
    async def apply_action(self, request: ActionRequest) -> ActionRecord | None:
        """Carry out `request` unless that has been done. Return what flagpost would have to reverse."""

    @abstractmethod
    async def reverse_action(self, post_id: str, record: ActionRecord) -> None:
        """Reverse `record` on the post `post_id`, unless that has been done."""


def is_platform_id(value: object) -> bool:
    """Return whether `value` can be an id in the path of an API request.

    >>> [is_platform_id(value) for value in ("1101", 7, "../admin", "", None)]
    [True, True, False, False, False]
    """
    return type(value) is int or (isinstance(value, str) and value.isascii() and value.isalnum())
