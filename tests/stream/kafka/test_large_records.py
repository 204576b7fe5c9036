import asyncio
import re
from pathlib import Path

from support.harness import INSTRUMENTED_WORKER, INSULT

from flagpost_stream.kafka.group_member import GroupMember
from flagpost_stream.kafka.offsets import describe_topic
from flagpost_stream.kafka.producer import open_kafka_transport


def test_highly_compressed_records_are_read_in_bounded_memory(kafka):
    kafka.create_topics()
    record = b'{"text": "Hello", "ignored": "' + b"a" * 800_000 + b'"}'
    options = {"compression_type": "zstd", "batch_size": 16 << 20, "max_request_size": 32 << 20}
    kafka.send_records("posts", [record] * 700, **options)
    worker = kafka.start_worker()
    kafka.wait_until_consumed()
    status = Path(f"/proc/{worker.process.popen.pid}/status").read_text()
    assert int(re.search(r"VmHWM:\s+(\d+) kB", status)[1]) < 500_000


def test_batches_of_long_posts_adapt_to_scoring_time_and_commit_only_what_was_taken(kafka):
    kafka.create_topics("posts")
    kafka.send_records("posts", [b"a" * 65_000] * 300, compression_type="gzip", batch_size=900_000)
    identity = describe_topic(kafka.admin, kafka.cluster.get_topic_name("posts"))

    async def measure_batches(durations_seconds):
        async with open_kafka_transport(kafka.cluster) as transport:
            member = GroupMember(transport, "posts", 2048, "test", lambda: asyncio.sleep(0))
            async with member.join_group(identity):
                record_counts = []
                for elapsed_seconds in durations_seconds:
                    while not (batch := await member.fetch_batch())[0]:
                        pass
                    records, offsets = batch
                    assert records[0].offset == sum(record_counts)
                    assert offsets[identity.partitions[0]] == records[-1].offset + 1
                    record_counts.append(len(records))
                    member.fetcher.adapt_batch_size(elapsed_seconds)
                return record_counts

    assert asyncio.run(measure_batches([0.01, 0.01, 8, 60, 60])) == [1, 4, 16, 2, 1]


def test_stop_abandons_batch_that_does_not_finish(kafka):
    kafka.create_topics()
    (kafka.flagpost.directory / "slow").touch()
    kafka.send_records("posts", [{"text": INSULT}])
    worker = kafka.start_worker(program=INSTRUMENTED_WORKER).process.wait_for_log("in a slow batch")
    assert worker.stop() == 0
    assert "abandoning an unfinished batch" in worker.log
    assert kafka.get_status().lag == 1
