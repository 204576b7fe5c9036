"""Sends each argument as a post: python send_posts.py ID=TEXT..."""

import json
import os
import sys

from kafka import KafkaProducer

with KafkaProducer(
    bootstrap_servers=os.environ.get("FLAGPOST_KAFKA", "127.0.0.1:9092").split(",")
) as producer:
    deliveries = []
    for argument in sys.argv[1:]:
        post_id, text = argument.split("=", 1)
        post = json.dumps({"id": post_id, "text": text})
        # With the id as the key, a post's edits and its deletion stay in order.
        deliveries.append(producer.send("flagpost.posts", key=post_id.encode(), value=post.encode()))
    # `send` only queues a record; `get` waits for the broker's acknowledgement.
    for delivery in deliveries:
        delivery.get(timeout=30)
print(f"sent {len(deliveries)} posts")
