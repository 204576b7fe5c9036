"""Compares a worker on Apache Kafka, scoring included, with a Faust agent that only parses and forwards.

Each subject runs alone on one core, and is warmed on other posts. It is suspended while the timed posts are
produced, and timed from when it resumes: the worker until it has committed the last offset, and the baseline
until the broker has its last message. The broker and this program share the other cores.
"""

import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
from kafka import TopicPartition
from kafka.admin import OffsetSpec
from measurement import CORES, FLAGPOST_COMMAND, measure_throughput, pin_to_cores, print_table

from flagpost import Classifier
from flagpost_stream.kafka.admin import CONSUMER_GROUPS, ensure_topics, get_committed_offsets
from flagpost_stream.kafka.clients import (
    assign_topic,
    deliver_records,
    open_admin_client,
    open_consumer,
    open_producer,
)
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.settings import Settings

sys.path.insert(0, str(Path(__file__).parents[1] / "deploy" / "kafka"))
from broker import find_free_port, run_local_broker

BASELINE = "A plain Faust agent that only parses and forwards"
POST_COUNTS = {
    BASELINE: (5000, 40_000),
    "fast": (70_000, 40_000),
    "balanced": (30_000, 40_000),
    "thorough": (500, 2000),
}
"""The warm-up count and the timed count, by subject."""
LATENCY_RUN_SECONDS = 6
MEMORY_POST_COUNT, MEMORY_BATCH_SIZE, MEMORY_READING_COUNT = 5_000_000, 50_000, 5
TIMEOUT_SECONDS = 300


@contextmanager
def open_broker():
    """Yields the address in FLAGPOST_TEST_KAFKA, or that of a temporary broker."""
    with pin_to_cores(CORES[:-1] or CORES), ExitStack() as stack:
        if not (address := os.environ.get("FLAGPOST_TEST_KAFKA")):
            port, data_directory = find_free_port(), Path(stack.enter_context(tempfile.TemporaryDirectory()))
            stack.enter_context(run_local_broker(data_directory, port))
            address = f"127.0.0.1:{port}"
        yield address


class BenchmarkSubject:
    """A process with its own topics, which `stack` kills. `name` is `BASELINE` or a worker's effort."""

    def __init__(self, name, address, stack):
        self.name = name
        self.sent_count = 0
        topic_prefix = f"benchmark-{uuid.uuid4().hex[:8]}."
        self.cluster = Cluster(Settings(kafka=address, topic_prefix=topic_prefix))
        ensure_topics(self.cluster)
        self.admin = stack.enter_context(open_admin_client(self.cluster))
        self.producer = stack.enter_context(open_producer(self.cluster))
        self.consumer = stack.enter_context(open_consumer(self.cluster))
        if name == BASELINE:
            command = [sys.executable, Path(__file__).resolve().with_name("plain_faust.py"), "worker"]
        else:
            command = [*FLAGPOST_COMMAND, "worker", "--effort", name]
        self.log = stack.enter_context(tempfile.TemporaryFile("w+"))  # noqa: SIM115
        self.process = subprocess.Popen(
            ["taskset", "--cpu-list", str(CORES[-1]), *command],
            env=os.environ | {"FLAGPOST_KAFKA": self.cluster.address, "FLAGPOST_TOPIC_PREFIX": topic_prefix},
            cwd=stack.enter_context(tempfile.TemporaryDirectory()),
            stdout=self.log,
            stderr=self.log,
        )
        stack.callback(self.process.wait)
        stack.callback(self.process.kill)

    def build_records(self, texts):
        """Returns a record per text, with ids that continue from `sent_count`, and advances that count."""
        topic, first_id = self.cluster.qualify_name("posts"), self.sent_count
        self.sent_count += len(texts)
        return [
            (topic, b"%d" % post_id, b'{"id": "%d", "text": %s}' % (post_id, json.dumps(text).encode()))
            for post_id, text in enumerate(texts, first_id)
        ]

    def send_posts(self, texts):
        deliver_records(self.producer, self.build_records(texts))

    def count_output_records(self):
        topic, partition_count = self.cluster.qualify_name("flagged"), self.cluster.settings.partitions
        offset_specs = {TopicPartition(topic, index): OffsetSpec.LATEST for index in range(partition_count)}
        return sum(end.offset for end in self.admin.list_partition_offsets(offset_specs).values())

    def count_processed_posts(self):
        if self.name == BASELINE:
            return self.count_output_records()
        offsets = get_committed_offsets(self.admin, self.cluster.qualify_name(CONSUMER_GROUPS["posts"]))
        return sum(committed.offset for committed in offsets.values())

    def wait_until_processed(self):
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while self.count_processed_posts() < self.sent_count:
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.log.seek(0)
                sys.exit(f"{self.name} exited or timed out:\n{self.log.read()[-2000:]}")
            time.sleep(0.02)

    def measure_max_rate(self, texts):
        """Returns the posts per wall-clock second on a backlog of `texts`."""
        self.process.send_signal(signal.SIGSTOP)
        self.send_posts(texts)
        started_at = time.perf_counter()
        self.process.send_signal(signal.SIGCONT)
        self.wait_until_processed()
        return len(texts) / (time.perf_counter() - started_at)

    def measure_latencies(self, texts, posts_per_second):
        """Returns, per flagged post, the seconds from its scheduled send time until its flag is read."""
        partitions = assign_topic(self.consumer, self.cluster.qualify_name("flagged"))
        for partition, end_offset in self.consumer.end_offsets(partitions).items():
            self.consumer.seek(partition, end_offset)
        initial_flag_count, first_id = self.count_output_records(), self.sent_count
        records, latencies = self.build_records(texts), []
        started_at = time.perf_counter() + 0.5

        def send_on_schedule():
            for index, (topic, key, value) in enumerate(records):
                if (remaining_seconds := started_at + index / posts_per_second - time.perf_counter()) > 0:
                    time.sleep(max(remaining_seconds, 0.002))
                self.producer.send(topic, value, key)
            self.wait_until_processed()
            return self.count_output_records() - initial_flag_count

        with ThreadPoolExecutor(1) as executor:
            flag_count = executor.submit(send_on_schedule)
            while not flag_count.done() or len(latencies) < flag_count.result():
                for flags in self.consumer.poll(timeout_ms=100).values():
                    elapsed = time.perf_counter() - started_at
                    latencies += [elapsed - (int(flag.key) - first_id) / posts_per_second for flag in flags]
        return latencies

    def read_memory_megabytes(self):
        """Returns the current and the peak resident set size."""
        lines = Path(f"/proc/{self.process.pid}/status").read_text().splitlines()
        fields = dict(line.split(":", 1) for line in lines)
        return [int(fields[name].split()[0]) * 1024 / 1e6 for name in ("VmRSS", "VmHWM")]


def benchmark_throughput(workload):
    rows = []
    with open_broker() as address:
        for name, post_counts in POST_COUNTS.items():
            warmup_count, timed_count = map(workload.scale_count, post_counts)
            warmup_texts, timed_texts = (
                workload.warmup_texts[:warmup_count],
                workload.timed_texts[:timed_count],
            )
            with ExitStack() as stack:
                subject = BenchmarkSubject(name, address, stack)
                subject.send_posts(warmup_texts)
                subject.wait_until_processed()
                max_rate = subject.measure_max_rate(timed_texts)
                if name == BASELINE:
                    baseline_rate = max_rate
                    rows.append([name, max_rate, 1, None, None, None])
                    continue
                latency_count = workload.scale_count(max_rate / 2 * LATENCY_RUN_SECONDS)
                latency_texts = workload.warmup_texts[warmup_count:][:latency_count]
                latencies = subject.measure_latencies(latency_texts, max_rate / 2)
            with pin_to_cores(CORES[-1:]):
                classifier = Classifier(effort=name)
                measure_throughput(classifier.classify, warmup_texts)
                library_rate = measure_throughput(classifier.classify, timed_texts)
            quantiles = 1000 * np.quantile(latencies, [0.5, 0.99]) if latencies else [None, None]
            rows.append(
                [f"Worker, `{name}`", max_rate, max_rate / baseline_rate, max_rate / library_rate, *quantiles]
            )
    print_table(
        "Kafka worker: the maximum rate, and milliseconds from produce to flagged at half of it",
        ["", "Posts a second", "× plain", "× library", "Median", "99th percentile"],
        rows,
    )


def generate_new_word_texts(rng, text_count):
    """Returns texts with a random word each. One in a thousand also has an insult."""
    letters = rng.integers(ord("a"), ord("z") + 1, (text_count, 10), np.uint8)
    return [
        f"thanks for the {word}, {'you idiot' if index % 1000 == 0 else 'see you'}"
        for index, word in enumerate(letters.view("S10")[:, 0].astype(str).tolist())
    ]


def benchmark_memory(workload):
    """Loads every model with everyday posts, and then fills the caches with new words."""
    rng, posts_per_reading = (
        np.random.default_rng(0),
        workload.scale_count(MEMORY_POST_COUNT / MEMORY_READING_COUNT),
    )
    with open_broker() as address, ExitStack() as stack:
        worker = BenchmarkSubject("balanced", address, stack)
        worker.send_posts(workload.timed_texts[:10_000])
        worker.wait_until_processed()
        rows = [["0", *worker.read_memory_megabytes()]]
        for reading_number in range(1, MEMORY_READING_COUNT + 1):
            for start in range(0, posts_per_reading, MEMORY_BATCH_SIZE):
                batch_size = min(MEMORY_BATCH_SIZE, posts_per_reading - start)
                worker.send_posts(generate_new_word_texts(rng, batch_size))
            worker.wait_until_processed()
            rows.append([f"{reading_number * posts_per_reading:,}", *worker.read_memory_megabytes()])
    print_table("A worker's memory at `balanced`, in MB", ["Posts of new words", "Resident", "Peak"], rows)
