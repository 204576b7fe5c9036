"""Creating a live feed and its relay from the name that the user gives."""

from functools import partial
from urllib.parse import SplitResult, urlsplit

from flagpost.errors import FlagpostError
from flagpost_stream.settings import Settings
from flagpost_stream.sources import FEED_SYNTAX
from flagpost_stream.sources.bluesky import PUBLIC_HOST, JetstreamFeed
from flagpost_stream.sources.cursor import Cursor
from flagpost_stream.sources.demo import DemoFeed
from flagpost_stream.sources.feed import Feed
from flagpost_stream.sources.mastodon import MastodonFeed
from flagpost_stream.sources.relay import FeedRelay, RelayFactory

_SCHEMES = ("https", "http", "wss", "ws")


def prepare_relay(source: str, settings: Settings, destination: str, resume: bool = True) -> RelayFactory:
    """Validate `source` without connecting. `destination` and `resume` select the cursor."""
    feed = create_feed(source, settings)
    cursor = Cursor(settings.data_dir, feed.name, destination, resume)
    return partial(FeedRelay, feed, cursor=cursor, batch_size=settings.batch_size)


def create_feed(source: str, settings: Settings) -> Feed:
    """Return the feed that `source` names. Raises `FlagpostError` unless it matches `FEED_SYNTAX`."""
    match source.partition(":"):
        case "demo", "", "":
            return DemoFeed()
        case "bluesky", "", "":
            return JetstreamFeed(_parse_address(PUBLIC_HOST))
        case "bluesky", _, address if address:
            return JetstreamFeed(_parse_address(address))
        case "mastodon", _, address if address:
            return MastodonFeed(_parse_address(address), settings.mastodon_token, settings.sites)
    raise FlagpostError(f"a live feed is {FEED_SYNTAX}")


def _parse_address(text: str) -> SplitResult:
    """Parse a host or URL. The error does not quote `text`, which may contain a secret."""
    try:
        address = urlsplit(text if "://" in text else f"https://{text}", allow_fragments=False)
        host = (address.hostname or "").encode("idna")
        if address.scheme in _SCHEMES and host and address.port != 0 and address.username is None:
            # Users write a hashtag with its "#", which Mastodon does not expect.
            return address._replace(query=address.query.replace("#", ""))
    except ValueError:
        pass
    raise FlagpostError("a feed's address is a host, or an https, http, wss or ws URL without a user's name")
