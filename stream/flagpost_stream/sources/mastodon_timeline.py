"""Reads the statuses that a Mastodon stream has missed from the timeline of the same name."""

from typing import Any
from urllib.parse import SplitResult, quote, urlencode
from urllib.request import Request, urlopen

from pydantic_core import from_json

PAGE_SIZE = 40
"""The most that Mastodon returns."""

_TIMEOUT_SECONDS = 10
_MAX_PAGE_BYTES = 16 * 1024 * 1024


class MastodonTimeline:
    """The timeline on `site` that matches the stream in `query`, read with `token`."""

    def __init__(self, site: SplitResult, query: dict[str, list[str]], token: str) -> None:
        name, _, scope = query["stream"][0].partition(":")
        if name == "hashtag":
            name = f"tag/{quote(query['tag'][0], safe='')}"
        elif name == "list":
            name = f"list/{quote(query['list'][0], safe='')}"
        elif name == "user":
            name = "home"
        self._address = site._replace(path=f"/api/v1/timelines/{name}")
        self._query = {"limit": PAGE_SIZE} | ({scope: "true"} if scope else {})
        self._token = token

    def fetch_page(self, after_id: int) -> list[dict[str, Any]]:
        """Return the statuses that directly follow `after_id`, oldest first. Blocks.

        Raises `OSError` if the request fails, and `ValueError` if the response is not a list of statuses.
        """
        url = self._address._replace(query=urlencode(self._query | {"min_id": after_id})).geturl()
        request = Request(url, headers={"User-Agent": "flagpost"})
        if self._token:
            request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
            statuses = from_json(response.read(_MAX_PAGE_BYTES))
        if not isinstance(statuses, list) or not all(isinstance(status, dict) for status in statuses):
            raise ValueError("the response is not a list of statuses")
        newer_statuses = [status for status in statuses if int(str(status.get("id"))) > after_id]
        return sorted(newer_statuses, key=lambda status: int(status["id"]))
