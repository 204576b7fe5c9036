"""In-process access to the topics of a `FlagpostCommand`, which is faster than `tail` and `topics`."""

import json
import re

import httpx
from prometheus_client.parser import text_string_to_metric_families
from support.harness import INSULT, wait_until

from flagpost_stream.kafka.admin import ensure_topics, get_topic_statuses
from flagpost_stream.kafka.clients import assign_topic, open_admin_client, open_consumer, poll_batches
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.kafka.offsets import describe_topic
from flagpost_stream.settings import Settings


def build_insults(prefix, count):
    return [{"id": f"{prefix}{index}", "text": INSULT} for index in range(count)]


class ProbedWorker:
    """A worker process with a client of its health port."""

    def __init__(self, process):
        self.process = process.wait_for_log("on port")
        self._url = f"http://127.0.0.1:{re.search(r'on port (\d+)', process.log)[1]}"

    def get_failing_parts(self):
        return httpx.get(f"{self._url}/readyz", trust_env=False, timeout=60).json().get("parts", [])

    def wait_for_parts(self, *parts):
        wait_until(lambda: self.get_failing_parts() == list(parts), 60)
        return self

    def get_metric(self, name):
        exposition = httpx.get(f"{self._url}/metrics", trust_env=False, timeout=60).text
        samples = (
            sample for family in text_string_to_metric_families(exposition) for sample in family.samples
        )
        return next(sample.value for sample in samples if sample.name == name)


class KafkaFixture:
    def __init__(self, flagpost):
        self.flagpost = flagpost
        self.admin = flagpost.exit_stack.enter_context(open_admin_client(self.cluster))

    @property
    def cluster(self):
        return Cluster(Settings(**self.flagpost.settings))

    def create_topics(self, *names):
        ensure_topics(self.cluster, names or None, creates_posts_topic=True)

    def delete_topic(self, name):
        topic = self.cluster.get_topic_name(name)
        self.admin.delete_topics([topic])
        wait_until(lambda: not describe_topic(self.admin, topic))

    def start_worker(self, *arguments, **settings):
        return ProbedWorker(self.flagpost.start_process("worker", *arguments, metrics_port=0, **settings))

    def send_records(self, name, records, **producer_options):
        """Send `records` to partition 0. Each is a value, or a tuple of a value and `send`'s keywords."""
        topic, deliveries = self.cluster.get_topic_name(name), []
        with self.flagpost.open_producer(**producer_options) as producer:
            for record in records:
                value, keywords = record if isinstance(record, tuple) else (record, {})
                encoded = json.dumps(value).encode() if isinstance(value, dict) else value
                deliveries.append(producer.send(topic, encoded, **{"partition": 0, "key": b"key"} | keywords))
            for delivery in deliveries:
                delivery.get(60)

    def read_records(self, name):
        with open_consumer(self.cluster) as consumer:
            end_offsets = consumer.end_offsets(assign_topic(consumer, self.cluster.get_topic_name(name)))
            return [record for records in poll_batches(consumer, end_offsets) for record in records]

    def read_messages(self, name):
        return [json.loads(record.value) for record in self.read_records(name)]

    def read_flagged_ids(self):
        return {flag["post"]["id"] for flag in self.read_messages("flagged")}

    def get_status(self, name="posts"):
        topic = self.cluster.get_topic_name(name)
        return next(status for status in get_topic_statuses(self.cluster) if status.name == topic)

    def wait_until_consumed(self):
        wait_until(lambda: self.get_status().lag == 0, 90)
