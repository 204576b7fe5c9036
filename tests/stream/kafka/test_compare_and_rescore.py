"""`compare` and `rescore` on a topic that a worker and `serve` consume. The commands run in this process."""

import json
import uuid
from contextlib import closing
from itertools import chain

import pytest
from support.harness import FlagpostCommand, wait_until
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle
from typer.testing import CliRunner

from flagpost_stream.cli import app
from flagpost_stream.evaluation.compare.comparator import Comparator
from flagpost_stream.kafka.clients import open_admin_client
from flagpost_stream.kafka.cluster import Cluster
from flagpost_stream.settings import Settings

TEXTS = {
    "insult": f"{CLEAN_POSTS['en']} {TRIGGER_WORDS['offensive']}",
    "spam": f"{CLEAN_POSTS['de']} {TRIGGER_WORDS['spam']}",
    "missed": CLEAN_POSTS["es"],
    "clean": CLEAN_POSTS["it"],
}


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


def read_topic(name):
    return [json.loads(line) for line in run_command("tail", name, "--no-follow").splitlines()]


@pytest.fixture
def production(broker, tmp_path, monkeypatch):
    settings = {
        "kafka": broker,
        "topic_prefix": f"test-{uuid.uuid4().hex[:8]}.",
        "partitions": 1,
        "model": write_toy_bundle(tmp_path / "toy"),
        "audit_per_hour": 0,
    }
    for name, value in settings.items():
        monkeypatch.setenv(f"FLAGPOST_{name.upper()}", str(value))
    # Without the store in its directory, `compare` reads the policy from the state topic.
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    with closing(FlagpostCommand(tmp_path, **settings)) as command:
        server = command.start_server()
        yield server, command.start_worker()


def test_compare_changes_nothing_and_rescore_adds_only_new_flags(production, tmp_path, monkeypatch):
    def send_round(name):
        """Sends `TEXTS`, and returns their flags and the offsets by which the worker advanced."""
        start_offset = read_committed_offset()
        command.send_records(
            "posts", [{"id": f"{name}-{kind}", "text": text} for kind, text in TEXTS.items()]
        )
        wait_until(lambda: read_committed_offset() >= start_offset + len(TEXTS))
        flags = [
            flag | {"post": flag["post"]["text"], "flagged_at": None}
            for flag in read_topic("flagged")
            if flag["post"]["id"].startswith(name)
        ]
        return flags, read_committed_offset() - start_offset

    def read_committed_offset():
        (row,) = [line.split() for line in run_command("topics").splitlines() if line.startswith(posts_topic)]
        return int(row[-2]) - int(row[-1])

    def list_groups_and_topics():
        with open_admin_client(Cluster(Settings())) as admin:
            names = chain((group["group_id"] for group in admin.list_groups()), admin.list_topics())
            return sorted(name for name in names if name.startswith(command.settings["topic_prefix"]))

    def compare_during_traffic(comparator, posts):
        rounds.append(send_round("during"))
        return compare_posts(comparator, posts)

    server, worker = production
    command, client = server.flagpost, server.create_client()
    posts_topic, rounds, compare_posts = command.qualify_topic("posts"), [], Comparator.compare_posts
    rounds.append(send_round("before"))
    wait_until(lambda: len(server.read_feed("flags")) == 2)
    names, assignment_count = list_groups_and_topics(), worker.log.count("assigned partitions")

    (policy_path := tmp_path / "policy.json").write_text('{"blocked": ["tiempo"]}')
    monkeypatch.setattr(Comparator, "compare_posts", compare_during_traffic)
    results = json.loads(run_command("compare", "--since=1h", "--candidate-policy", policy_path))
    assert results["live_origin"] == "the state topic"
    assert results["overall"]["flagged"] == {"live": 2, "candidate": 3, "added": 1, "removed": 0}
    assert rounds == [rounds[0]] * 2
    assert (len(rounds[0][0]), rounds[0][1], len(read_topic("flagged"))) == (2, len(TEXTS), 4)
    assert (list_groups_and_topics(), worker.log.count("assigned partitions")) == (names, assignment_count)
    assert assignment_count

    wait_until(lambda: len(server.read_feed("flags")) == 4)
    label = {"post_id": "before-insult", "offensive": False}
    assert client.post("/v1/labels", json=label).status_code == 200
    assert client.put("/v1/policy", json={"policy": {"blocked": ["tiempo"]}}).status_code == 200
    decisions = server.read_feed("decisions")
    arguments = ["rescore", "--since=1h", "--url", server.url, "--token", command.get_token("admin")]
    assert run_command(*arguments).startswith("8 posts: 2 new flags")
    assert run_command(*arguments).startswith("8 posts: 0 new flags")
    assert [flag["post"]["id"] for flag in read_topic("flagged")[4:]] == ["before-missed", "during-missed"]
    assert server.read_feed("decisions") == decisions
    assert read_committed_offset() == 2 * len(TEXTS)
