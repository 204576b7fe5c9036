"""The `/v1` routes of a running server."""

import json

import pytest
from prometheus_client.parser import text_string_to_metric_families
from support.harness import HARMLESS, INSULT, wait_until

JSON_HEADERS = {"Content-Type": "application/json"}


def list_flagged_ids(server):
    return [flag["post"]["id"] for flag in server.read_feed("flags")]


def test_classify_preserves_order_and_stores_nothing(server):
    initial_ids = list_flagged_ids(server)
    body = {"texts": [INSULT, HARMLESS, ""] * 50}
    verdicts = server.create_client("producer").post("/v1/classify", json=body).json()["verdicts"]
    expected = [("scored", True), ("scored", False), ("empty", False)] * 50
    assert [(verdict["status"], verdict["flagged"]) for verdict in verdicts] == expected
    assert list_flagged_ids(server) == initial_ids


def test_post_is_flagged_before_it_is_acknowledged(server):
    post = {"text": INSULT, "author": "kim", "url": "https://example.org/1", "meta": {"thread": [1]}}
    response = server.create_client("producer").post("/v1/posts", json={"posts": [post, {"text": HARMLESS}]})
    insult_id, harmless_id = response.json()["ids"]
    assert server.read_feed("flags")[-1]["post"] == post | {"id": insult_id}
    assert harmless_id not in list_flagged_ids(server)


def test_edits_and_deletions_reach_queue(server):
    server.send_posts({"id": "edited", "text": INSULT}, {"id": "deleted", "text": INSULT})
    server.send_posts({"id": "edited", "text": HARMLESS, "revision": 1}, {"id": "deleted", "deleted": True})
    assert HARMLESS in server.create_client().get("/queue", params={"search": "edited"}).text
    assert server.get_outcomes()["deleted"] == "withdrawn"


def test_flag_stream_resumes_after_last_event_id(server):
    def read_event(lines):
        event_id = next(line for line in lines if line.startswith("id: ")).removeprefix("id: ")
        return event_id, json.loads(next(lines).removeprefix("data: "))["post"]["id"]

    client, headers = server.create_client(), {"Accept": "text/event-stream"}
    cursor = client.get("/v1/flags", params={"limit": 1000}).json()["next"]
    with client.stream("GET", f"/v1/flags?after={cursor}", headers=headers) as stream:
        server.send_posts({"id": "live", "text": f"{INSULT}\n\ndata: forged"})
        event_id, post_id = read_event(stream.iter_lines())
    assert post_id == "live"
    server.send_posts({"id": "missed", "text": INSULT})
    with client.stream("GET", "/v1/flags", headers=headers | {"Last-Event-ID": event_id}) as stream:
        assert read_event(stream.iter_lines())[1] == "missed"


def test_label_becomes_decision_and_can_be_retracted(server):
    server.send_posts({"id": "judged", "text": INSULT})
    moderator = server.create_client("moderator")
    label_id = moderator.post("/v1/labels", json={"post_id": "judged", "offensive": True}).json()["id"]
    assert server.get_outcomes()["judged"] == "offensive"
    assert [(row["text"], row["moderator"]) for row in server.export_labels()] == [(INSULT, "moderator")]
    assert moderator.post("/v1/labels", json={"retracts": label_id}).status_code == 200
    assert (server.get_outcomes()["judged"], server.export_labels()) == ("undone", [])


def test_report_queues_unflagged_post(server):
    producer = server.create_client("producer")
    assert producer.post("/v1/reports", json={"post_id": "reported"}).status_code == 404
    report = {"post": {"id": "reported", "text": "Nice bike"}, "reason": "He means something else"}
    assert producer.post("/v1/reports", json=report).json() == {"status": "open"}
    assert producer.post("/v1/reports", json={"post_id": "reported"}).json() == {"status": "open"}
    assert "Nice bike" in server.create_client().get("/queue", params={"origin": "report"}).text
    assert "reported" not in list_flagged_ids(server)


def test_policy_applies_immediately_and_stale_change_is_rejected(server):
    admin = server.create_client()
    change = {"number": admin.get("/v1/policy").json()["number"], "policy": {"blocked": ["gr", "tulips"]}}
    assert admin.put("/v1/policy", json=change).status_code == 200
    assert admin.put("/v1/policy", json=change | {"policy": {"blocked": ["roses"]}}).status_code == 409
    response = admin.post("/v1/classify", json={"texts": ["The TULIPS are out", "Grüße aus der Stadt"]})
    assert [verdict["reason"] for verdict in response.json()["verdicts"]] == ["term", None]
    assert "tulips" in admin.get("/activity").text


@pytest.mark.parametrize(
    ("request_line", "body", "expected_status", "expected_prefix"),
    [
        ("POST /v1/classify", "{}", 422, "texts: Field required"),
        ("POST /v1/classify", "", 422, "body: Field required"),
        ("POST /v1/classify", "[]", 422, "body:"),
        ("POST /v1/classify", '{"texts":["a",5]}', 422, "texts[1]:"),
        ("POST /v1/classify", '{"texts":', 400, "body: not valid JSON"),
        ("POST /v1/classify", r'{"texts":["\ud800"]}', 400, "body: not valid JSON"),
        ("POST /v1/classify", b"\xff\xfe", 400, "body: not valid JSON"),
        ("POST /v1/classify", "[" * 100_000, 400, "body: not valid JSON"),
        ("POST /v1/posts", '{"posts":[{"text":"a"},{"text":5}]}', 422, "posts[1].text:"),
        ("POST /v1/posts", '{"posts":[7]}', 422, "posts[0]: Input should be an object"),
        ("POST /v1/posts", '{"posts":[],"site":"a"}', 422, "site: Extra inputs"),
        ("POST /v1/classify", '{"texts":[],"explian":true}', 422, "explian: Extra inputs"),
        ("POST /v1/classify", '{"texts":["a"],"community":[]}', 422, "community: has 0 entries for 1"),
        ("POST /v1/labels", '{"post_id":"a","hate":true,"reason":"b"}', 422, "reason: Extra inputs"),
        ("POST /v1/reports", '{"post_id":"a","why":"b"}', 422, "why: Extra inputs"),
        ("GET /v1/flags?author=kim", "", 422, "author: unknown query parameter; this route takes after,"),
        ("POST /v1/classify?explain=1", '{"texts":[]}', 422, "explain: unknown query parameter"),
        ("POST /v1/models/rollback", '{"version":"a"}', 409, "there is no earlier model"),
        ("POST /v1/labels", '{"post_id":"a"}', 422, "offensive, hate, categories:"),
        ("POST /v1/labels", '{"hate":true}', 422, "post_id: Field required"),
        ("POST /v1/labels", '{"retracts":"nothing"}', 404, "retracts:"),
        (
            "POST /v1/labels",
            '{"post_id":"a","categories":{"rude":true}}',
            422,
            "categories.rude: unknown category 'rude'; the bundle has offensive, ",
        ),
        ("POST /v1/reports", "{}", 422, "post, post_id:"),
        ("POST /v1/erasures", '{"author":""}', 422, "author:"),
        ("PUT /v1/policy", '{"policy":{"thresholds":{"en":{"hate":2}}}}', 422, "policy.thresholds.en.hate:"),
        ("PUT /v1/policy", '{"policy":{"thresholds":{"en":{"hate":false}}}}', 422, "policy.thresholds.en"),
        (
            "PUT /v1/policy",
            '{"policy":{"thresholds":{"en":{"rude":0.5}}}}',
            422,
            "policy.thresholds.en names the category 'rude'",
        ),
        (
            "POST /v1/policy/preview",
            '{"policy":{"thresholds":{"fi":{"offensive":0.5}}}}',
            422,
            "policy.thresholds names the language 'fi'",
        ),
        ("POST /console/claims", '{"language":"fi"}', 422, "language: unknown language 'fi'"),
        ("GET /v1/flags?after=" + "9" * 30, "", 422, "after:"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_error_names_invalid_field(server, request_line, body, expected_status, expected_prefix):
    response = server.create_client().request(*request_line.split(), content=body, headers=JSON_HEADERS)
    prefix = response.json()["error"][: len(expected_prefix)]
    assert (response.status_code, prefix) == (expected_status, expected_prefix)


def test_body_without_json_content_type_is_rejected(server):
    assert server.create_client().post("/v1/classify", data={"texts": "a"}).status_code == 415


def test_metrics_count_posts_and_backlog(server):
    def sum_samples(name, **labels):
        families = text_string_to_metric_families(server.create_client("worker").get("/metrics").text)
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )

    initial_backlog = sum_samples("flagpost_backlog")
    server.send_posts({"text": "Du bist ein dummes Arschloch"})
    assert sum_samples("flagpost_backlog") == initial_backlog + 1
    assert wait_until(lambda: sum_samples("flagpost_flagged_total", language="de")) == 1


def test_log_contains_no_post_text_and_no_error(server):
    server.send_posts({"text": INSULT})
    server.create_client().get("/queue", params={"search": "worthless"})
    assert "worthless" not in server.process.log
    assert "ERROR" not in server.process.log
