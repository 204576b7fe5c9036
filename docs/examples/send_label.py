"""Sends a moderator's judgement of a post: python send_label.py POST_ID fine|offensive|hate"""

import json
import os
import sys
import uuid

from kafka import KafkaProducer

CATEGORY_VALUES = {
    "fine": {"offensive": False, "hate": False},
    "offensive": {"offensive": True, "hate": False},
    "hate": {"offensive": True, "hate": True},
}

post_id, judgement = sys.argv[1:]
# With an id, a label that arrives twice counts once, and {"retracts": id} retracts it.
label = {"id": uuid.uuid4().hex, "post_id": post_id, "moderator": "example", **CATEGORY_VALUES[judgement]}

with KafkaProducer(
    bootstrap_servers=os.environ.get("FLAGPOST_KAFKA", "127.0.0.1:9092").split(",")
) as producer:
    producer.send("flagpost.labels", key=post_id.encode(), value=json.dumps(label).encode()).get(timeout=30)
print(f"sent label {label['id']}")
