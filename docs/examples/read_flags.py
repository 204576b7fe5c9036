"""Prints flags as they come, until Ctrl-C or until there have been COUNT: python read_flags.py [COUNT]"""

import json
import os
import sys
from itertools import islice

from kafka import KafkaConsumer

with KafkaConsumer(
    "flagpost.flagged",
    bootstrap_servers=os.environ.get("FLAGPOST_KAFKA", "127.0.0.1:9092").split(","),
    group_id="example-subscriber",
    auto_offset_reset="earliest",
    enable_auto_commit=False,
) as consumer:
    for record in islice(consumer, int(sys.argv[1]) if sys.argv[1:] else None):
        flag = json.loads(record.value)
        # A flag can be delivered twice, so this step must be idempotent for one id and revision.
        print(repr(flag["post"]["id"]), flag["labels"], repr(flag["post"]["text"]), flush=True)
        # Commit last, so that a crash repeats the flag and does not lose it.
        consumer.commit()
