"""The sample feed, whose posts are model-written for this project."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from importlib.resources import files
from itertools import count

from flagpost_stream.messages.post import POST_ADAPTER, Post
from flagpost_stream.sources.feed import FeedEvent

POSTS_PER_SECOND = 1


def load_demo_posts() -> list[Post]:
    lines = (files("flagpost_stream") / "demo" / "feed.jsonl").read_bytes().splitlines()
    return [POST_ADAPTER.validate_json(line) for line in lines]


class DemoFeed:
    name = "demo"

    async def read_events(self, after_position: int | None) -> AsyncIterator[FeedEvent]:
        """Repeat the sample posts. The first half comes at once, so that the queue starts with items."""
        posts = load_demo_posts()
        # The store treats a known id as a duplicate, so each run has its own ids.
        run_id = secrets.token_hex(4)
        for index in count():
            if index >= len(posts) // 2:
                await asyncio.sleep(1 / POSTS_PER_SECOND)
            yield FeedEvent([posts[index % len(posts)] | {"id": f"demo-{run_id}-{index + 1}"}])
