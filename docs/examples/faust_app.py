"""flagpost as a library inside your own Faust app: python faust_app.py worker

Reads {"id", "text"} records from `comments`, and writes the abusive ones to `flagged-comments`.
"""

import asyncio
import json
import logging
import os

import faust
import mode
from pydantic import BaseModel, ValidationError

from flagpost import Classifier

PREFIX = os.environ.get("FLAGPOST_TOPIC_PREFIX", "")
BROKERS = os.environ.get("FLAGPOST_KAFKA", "127.0.0.1:9092").split(",")

app = faust.App(
    f"{PREFIX}comment-moderation",
    broker=[f"kafka://{broker}" for broker in BROKERS],
    # Parsing in the agent keeps one invalid record from blocking the stream.
    key_serializer="raw",
    value_serializer="raw",
    # After an error Faust would restart the agent and continue with the next record.
    agent_supervisor=mode.CrashingSupervisor,
    # Faust's web server listens on all interfaces without authentication.
    web_enabled=False,
    topic_disable_leader=True,
)
comments_topic = app.topic(f"{PREFIX}comments")
flagged_topic = app.topic(f"{PREFIX}flagged-comments")
classifier = Classifier()
log = logging.getLogger(__name__)


class Comment(BaseModel):
    id: str
    text: str


def parse_comments(events):
    for event in events:
        try:
            yield Comment.model_validate_json(event.value or b"")
        except ValidationError:
            log.warning("skipping the invalid record at offset %d", event.message.offset)


@app.agent(comments_topic)
async def flag_comments(stream):
    # flagpost is much faster on batches. `noack_take` leaves the acknowledgement to the agent.
    async for events in stream.noack_take(512, within=0.1):
        comments = list(parse_comments(events))
        # In a thread, so that inference does not block the event loop.
        verdicts = await asyncio.to_thread(classifier.classify, [comment.text for comment in comments])
        deliveries = [
            await flagged_topic.send(
                key=comment.id.encode(),
                value=json.dumps({"id": comment.id, "labels": verdict.labels}).encode(),
            )
            for comment, verdict in zip(comments, verdicts, strict=True)
            if verdict.flagged
        ]
        # `send` only queues a record. Its result completes when the broker has the record.
        await asyncio.gather(*deliveries)
        for event in events:
            await stream.ack(event)


if __name__ == "__main__":
    app.main()
