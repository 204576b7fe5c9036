"""Generates numbered posts, labels and console reviews, and counts those lost or duplicated."""

import json
import random
import re
import sqlite3
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from itertools import count
from typing import NamedTuple

import httpx
from support.harness import HARMLESS, INSULT, wait_until
from support.training_labels import NEUTRAL_NOUNS

from flagpost import FlagpostError
from flagpost_stream.kafka.clients import (
    assign_topic,
    deliver_records,
    open_consumer,
    open_producer,
    poll_batches,
)

ABUSIVE_POST_INTERVAL = 25
TIMEOUT_SECONDS = 900
CONSOLE_PAGES = ("/queue", "/dashboard", "/history", "/models")
CLAIM_PATTERN = re.compile(r'(?s)data-claim-token="(\w+)"\s+data-item-id="(\d+)".*Post <bdi>(.+?)<')


class DeliveryReport(NamedTuple):
    post_count: int
    label_count: int
    """Like `post_count`, only those that were acknowledged."""
    lost: list[str]
    topic_duplicate_count: int
    """Repeated flags and decisions, which at-least-once delivery allows."""
    store_duplicates: list[str]


class TrafficGenerator:
    """Sends traffic to `deployment`, a `FaultInjectionCluster`. Every post id starts with `id_prefix`."""

    def __init__(self, deployment, id_prefix):
        self._deployment, self._id_prefix = deployment, id_prefix
        self._post_indices = count()
        self._stop_event = threading.Event()
        self._start_offsets = {topic: self._read_topic(topic, None)[1] for topic in ("flagged", "decisions")}
        self.post_ids, self.abusive_ids, self.labelled_ids, self.reviewed_ids = [], [], [], []
        self.reclaimed_ids, self.listed_ids = [], []
        self.console_latencies, self.console_failure_count = [], 0

    @contextmanager
    def run_senders(self):
        """Send through Kafka, the API and the console for the duration of the context."""
        with ThreadPoolExecutor(4) as executor:
            senders = (self._produce_records, self._call_api, self._review_items)
            futures = [executor.submit(sender) for sender in senders]
            try:
                yield self
            finally:
                self._stop_event.set()
            for future in futures:
                future.result()

    def wait_for_progress(self):
        """Wait until another post, another label and another review have been acknowledged."""
        id_lists = (self.post_ids, self.labelled_ids, self.reviewed_ids)
        initial_counts = list(map(len, id_lists))
        wait_until(
            lambda: all(len(ids) > initial for ids, initial in zip(id_lists, initial_counts, strict=True)),
            TIMEOUT_SECONDS,
        )

    def send_posts(self, post_count):
        with open_producer(self._deployment.cluster) as producer:
            for start in range(0, post_count, 5000):
                self._deliver_batch(producer, min(5000, post_count - start))

    def count_deliveries(self):
        """Wait until everything has been consumed, so that whatever is missing is lost, and report."""
        deployment = self._deployment
        deployment.wait_until_idle()
        # The export has one label per post, so duplicates show only in the label log.
        with closing(sqlite3.connect(deployment.flagpost.directory / "flagpost-data" / "flagpost.db")) as db:
            logged_ids = [post_id for (post_id,) in db.execute("SELECT post_id FROM labels")]
            unpublished_query = "SELECT 1 FROM decisions, outbox_offsets WHERE id > last_id"
            wait_until(lambda: not db.execute(unpublished_query).fetchone())
        self._list_flags(deployment.get_client("admin"))
        flags, _ = self._read_topic("flagged", self._start_offsets["flagged"])
        decisions, _ = self._read_topic("decisions", self._start_offsets["decisions"])
        flagged_ids = [flag["post"]["id"] for flag in flags]
        decided_ids = [decision["post_id"] for decision in decisions]
        labelled_ids = self.labelled_ids + self.reviewed_ids
        destinations = {
            "flagged": (self.abusive_ids, flagged_ids),
            "the queue": (self.abusive_ids, self.listed_ids),
            "the label log": (labelled_ids, logged_ids),
            "decisions": (labelled_ids, decided_ids),
        }
        return DeliveryReport(
            len(self.post_ids),
            len(labelled_ids),
            [
                f"{post_id} in {destination}"
                for destination, (expected_ids, actual_ids) in destinations.items()
                for post_id in {*expected_ids} - {*actual_ids}
            ],
            len(self._find_duplicates(flagged_ids) + self._find_duplicates(decided_ids)),
            self._find_duplicates(self.listed_ids) + self._find_duplicates(logged_ids) + self.reclaimed_ids,
        )

    def _find_duplicates(self, post_ids):
        generated_ids = [post_id for post_id in post_ids if post_id.startswith(self._id_prefix)]
        return list((Counter(generated_ids) - Counter(set(generated_ids))).elements())

    def _build_post(self, is_abusive=False):
        index = next(self._post_indices)
        if is_abusive or index % ABUSIVE_POST_INTERVAL == 0:
            # Enough distinct words that few posts are grouped as a raid.
            text = f"{INSULT}, " + " ".join(random.Random(index).choices(NEUTRAL_NOUNS, k=6))
        else:
            text = f"{HARMLESS} {index}"
        return {"id": f"{self._id_prefix}-{index}", "text": text, "lang": "en"}

    def _build_label(self):
        """Return a label without an id, for a post that is never sent and so is never reviewed as well."""
        post = self._build_post(is_abusive=True)
        return {"post_id": post["id"], "text": post["text"], "offensive": True}

    def _record_acknowledged_posts(self, posts):
        self.post_ids += [post["id"] for post in posts]
        self.abusive_ids += [post["id"] for post in posts if post["text"].startswith(INSULT)]

    def _deliver_batch(self, producer, post_count):
        qualify_name = self._deployment.cluster.qualify_name
        posts, label = [self._build_post() for _ in range(post_count)], self._build_label()
        records = [("posts", post["id"], post) for post in posts] + [("labels", label["post_id"], label)]
        deliver_records(
            producer,
            [
                (qualify_name(topic), key.encode(), json.dumps(value).encode())
                for topic, key, value in records
            ],
        )
        self._record_acknowledged_posts(posts)
        self.labelled_ids.append(label["post_id"])

    def _produce_records(self):
        while not self._stop_event.wait(0.2):
            with suppress(FlagpostError), open_producer(self._deployment.cluster) as producer:
                while not self._stop_event.wait(0.2):
                    self._deliver_batch(producer, 2 * ABUSIVE_POST_INTERVAL)

    def _call_api(self):
        while not self._stop_event.wait(0.3):
            client = self._deployment.get_client("admin")
            post, label = self._build_post(is_abusive=True), self._build_label()
            with suppress(httpx.HTTPError):
                client.post("/v1/labels", json=label).raise_for_status()
                self.labelled_ids.append(label["post_id"])
                client.post("/v1/posts", json={"posts": [post]}).raise_for_status()
                self._record_acknowledged_posts([post])
                self._list_flags(client)

    def _list_flags(self, client):
        while True:
            params = {"after": self._deployment.flags_cursor, "limit": 1000}
            page = client.get("/v1/flags", params=params).raise_for_status().json()
            if not page["flags"]:
                return
            self.listed_ids += [flag["post"]["id"] for flag in page["flags"]]
            self._deployment.flags_cursor = page["next"]

    def _review_items(self):
        iterations = count()
        while not self._stop_event.wait(0.3):
            try:
                if (iteration := next(iterations)) % 5 == 0:
                    self._send_console_request("GET", CONSOLE_PAGES[iteration // 5 % len(CONSOLE_PAGES)])
                self._resolve_claim(self._send_console_request("POST", "/console/claims", {}))
            except httpx.HTTPError:
                self.console_failure_count += 1

    def _resolve_claim(self, claim_html):
        if not (match := CLAIM_PATTERN.search(claim_html)):
            return
        claim_token, item_id, post_id = match.groups()
        if post_id in self.reviewed_ids:
            self.reclaimed_ids.append(post_id)
        body = {"item_id": int(item_id), "choice": "offensive" if INSULT in claim_html else "fine"}
        self._send_console_request("POST", f"/console/claims/{claim_token}/judge", body)
        self.reviewed_ids.append(post_id)

    def _send_console_request(self, method, path, body=None):
        started_at = time.monotonic()
        response = (
            self._deployment.get_client("moderator").request(method, path, json=body).raise_for_status()
        )
        self.console_latencies.append(time.monotonic() - started_at)
        return response.text

    def _read_topic(self, topic, start_offsets):
        """Return the values from `start_offsets` on, which are none if it is None, and the end offsets."""
        cluster = self._deployment.cluster
        with open_consumer(cluster) as consumer:
            end_offsets = consumer.end_offsets(assign_topic(consumer, cluster.qualify_name(topic)))
            for partition, offset in (start_offsets or end_offsets).items():
                consumer.seek(partition, offset)
            batches = poll_batches(consumer, end_offsets)
            return [json.loads(record.value) for batch in batches for record in batch], end_offsets
