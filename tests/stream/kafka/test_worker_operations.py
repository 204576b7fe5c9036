import json
from datetime import UTC, datetime, timedelta

import pytest
from support.harness import INSULT, parse_json_lines, wait_until
from support.mock_registry import JsonHandler, run_http_server
from support.toy_bundle import write_toy_bundle

from flagpost import Classifier, FlagpostError, Policy
from flagpost.bundle import Bundle
from flagpost_stream.kafka.admin import count_group_members
from flagpost_stream.messages.state import State
from flagpost_stream.worker.startup import prepare_cluster


def build_state(bundle):
    return State(number=1, bundle=bundle, policy=Policy()).model_dump(mode="json")


def test_worker_with_another_model_than_production_is_refused(kafka, tmp_path):
    production = kafka.start_worker().wait_for_parts()
    candidate = write_toy_bundle(tmp_path / "candidate")
    line = kafka.flagpost.run_failing("worker", "--model", candidate)
    assert "would take a share of the posts" in line
    assert production.process.log.count("assigned partitions") == 1

    assert production.process.stop() == 0
    kafka.flagpost.settings["model"] = candidate
    classifier = Classifier(candidate)
    prepare_cluster(kafka.cluster, classifier)
    kafka.send_records("state", [build_state("f" * 64)])
    with pytest.raises(FlagpostError, match="serve uses another bundle"):
        prepare_cluster(kafka.cluster, classifier)
    kafka.send_records("state", [build_state(classifier.digest)])
    prepare_cluster(kafka.cluster, classifier)


class RejectingHandler(JsonHandler):
    def do_GET(self):
        self.send_json(401, {"error": "the token is not valid"})


def test_worker_without_live_bundle_is_not_ready_and_takes_no_partitions(kafka, tmp_path):
    server_url = kafka.flagpost.exit_stack.enter_context(run_http_server(RejectingHandler)).url
    kafka.create_topics()
    kafka.send_records("state", [build_state("f" * 64)])
    kafka.send_records("posts", [{"id": "1", "text": INSULT}])
    worker = kafka.start_worker(url=server_url, token="fp_wrong", data_dir=tmp_path / "worker")
    worker.wait_for_parts("bundle").process.wait_for_log("serve refused")
    assert count_group_members(kafka.cluster, "posts") == 0
    assert kafka.get_status().lag == 1
    assert "fp_wrong" not in worker.process.log

    kafka.send_records("state", [build_state(Bundle().digest)])
    worker.wait_for_parts()
    kafka.wait_until_consumed()


def test_json_log_reports_dead_letters_and_lifecycle_in_utc_without_text(kafka, monkeypatch):
    monkeypatch.setenv("TZ", "Asia/Tokyo")
    worker = kafka.start_worker(log_format="json", kafka_brokers="misspelt").wait_for_parts()
    for name in (
        "dead_letters_total",
        "records_lost_total",
        "flag_latency_seconds_count",
        "worker_posts_total",
    ):
        assert worker.get_metric(f"flagpost_{name}") == 0
    for values in ([INSULT.encode(), {"body": INSULT}], [{"text": INSULT}, {"body": INSULT}, b"["]):
        kafka.send_records("posts", values)
        kafka.wait_until_consumed()
    wait_until(lambda: worker.get_metric("flagpost_dead_letters_total") == 4)
    assert worker.process.stop() == 0

    lines = parse_json_lines(worker.process.log)
    assert "idiot" not in json.dumps(lines)
    assert abs(datetime.fromisoformat(lines[0]["time"]) - datetime.now(UTC)) < timedelta(hours=1)
    assert "FLAGPOST_KAFKA_BROKERS" in lines[0]["message"]
    assert [line["partitions"] for line in lines if "partitions" in line] == [[0, 1]]
    summaries = [line for line in lines if "reasons" in line]
    assert [offset for line in summaries for offset in line["offsets"]] == ["0:0", "0:1", "0:3", "0:4"]
    assert sum(line["record_count"] for line in summaries) == 4
    assert sum(line["reasons"].get("text: Field required", 0) for line in summaries) == 2
    messages = [line["message"] for line in lines]
    assert "stopping on SIGTERM" in messages
    assert messages[-1] == "stopped"
    assert count_group_members(kafka.cluster, "posts") == 0

    assert "discarded 4 dead letters" in kafka.flagpost("resend", "--discard").stderr
    assert (kafka.get_status("dead-letters").lag, kafka.get_status().record_count) == (0, 5)
