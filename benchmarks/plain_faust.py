"""The baseline of kafka_worker.py: a Faust agent that parses and forwards one message at a time."""

import os

import faust

topic_prefix = os.environ["FLAGPOST_TOPIC_PREFIX"]
app = faust.App(
    f"{topic_prefix}plain",
    broker=f"kafka://{os.environ['FLAGPOST_KAFKA']}",
    web_enabled=False,
    topic_disable_leader=True,
    value_serializer="json",
    key_serializer="raw",
    # Larger batches than the default, so that the producer does not limit the baseline.
    producer_linger=0.01,
    producer_max_batch_size=256 * 1024,
)
posts_topic = app.topic(f"{topic_prefix}posts")
output_topic = app.topic(f"{topic_prefix}flagged")


@app.agent(posts_topic)
async def forward_posts(stream):
    async for key, post in stream.items():
        await output_topic.send(key=key, value=post)


if __name__ == "__main__":
    app.main()
