"""Measures the latency from a label to both workers, through a real broker. `learning.py` runs it."""

import sys
import tempfile
import time
from contextlib import closing
from functools import partial
from itertools import count
from pathlib import Path

from new_words import TEMPLATES, TRAINING_COUNT

from flagpost.names import OFFENSIVE

sys.path += [str(Path(__file__).parents[1] / directory) for directory in ("deploy/kafka", "tests")]
from broker import find_free_port, run_local_broker
from support.harness import INSULT, FlagpostCommand, wait_until

POSTS_PER_POLL = 40
"""Enough to cover every partition, and therefore both workers."""


def measure_propagation_latencies():
    """Yields, per invented word, the seconds from its last label until both workers flag it."""
    port, post_indices = find_free_port(), count()
    with (
        tempfile.TemporaryDirectory() as directory,
        run_local_broker(Path(directory, "kafka"), port),
        closing(
            FlagpostCommand(Path(directory), kafka=f"127.0.0.1:{port}", topic_prefix="benchmark.")
        ) as flagpost,
    ):
        flagpost.start_worker()
        flagpost.start_worker()
        server = flagpost.start_server()
        client = server.create_client()

        def is_flagged_by_all_workers(text):
            post_ids = {str(next(post_indices)) for _ in range(POSTS_PER_POLL)}
            server.send_posts(*({"id": post_id, "text": text} for post_id in post_ids))
            time.sleep(0.4)
            return post_ids <= {flag["post"]["id"] for flag in server.read_feed("flags")}

        wait_until(partial(is_flagged_by_all_workers, INSULT))
        for word in ("zorblat", "quimple", "flarnish"):
            texts = [template.format(word) for template in TEMPLATES["en"]]
            held_out_text = texts[TRAINING_COUNT + 1]
            assert not is_flagged_by_all_workers(held_out_text), f"{held_out_text!r} is flagged with no label"
            for text in texts[:TRAINING_COUNT]:
                label = {"post_id": text, "text": text, OFFENSIVE: True}
                client.post("/v1/labels", json=label).raise_for_status()
            started_at = time.monotonic()
            wait_until(partial(is_flagged_by_all_workers, held_out_text))
            yield time.monotonic() - started_at
