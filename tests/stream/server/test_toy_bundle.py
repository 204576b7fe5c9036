"""A bundle with other categories and a fourth language, from the worker to the export."""

import csv
import re

import pytest
from support.harness import wait_until
from support.toy_bundle import CLEAN_POSTS, TOY_CATEGORIES, TOY_LANGUAGES, TRIGGER_WORDS, write_toy_bundle

SPANISH_POST = CLEAN_POSTS["es"]
SPANISH_SPAM = f"{SPANISH_POST} {TRIGGER_WORDS['spam']}"
NEW_SPAM_WORD = "plimbrax"


@pytest.fixture(scope="module")
def toy_bundle(tmp_path_factory):
    return write_toy_bundle(tmp_path_factory.mktemp("toy-bundle"))


@pytest.fixture
def in_process_server(flagpost, toy_bundle):
    return flagpost.start_server(model=toy_bundle)


@pytest.fixture
def kafka_server(on_kafka, toy_bundle):
    """A server on Kafka, whose posts are scored by a separate worker process."""
    on_kafka.start_worker(model=toy_bundle)
    return on_kafka.start_server(model=toy_bundle)


def find_flag(server, post_id_prefix):
    flags = server.read_feed("flags")
    return next((flag for flag in flags if flag["post"]["id"].startswith(post_id_prefix)), None)


@pytest.mark.parametrize("server_fixture", ["in_process_server", "kafka_server"])
def test_toy_bundle_goes_through_worker_queue_label_learner_and_export(request, server_fixture):
    server = request.getfixturevalue(server_fixture)
    client = server.create_client()
    held_out_text = f"{NEW_SPAM_WORD} {SPANISH_POST}"

    # Worker
    server.send_posts({"id": "before", "text": held_out_text}, {"id": "spam", "text": SPANISH_SPAM})
    flag = wait_until(lambda: find_flag(server, "spam"))
    assert (flag["language"], flag["labels"], flag["model"]) == ("es", ["spam"], "toy-1")
    assert tuple(flag["scores"]) == TOY_CATEGORIES
    assert not client.post("/v1/classify", json={"texts": [held_out_text]}).json()["verdicts"][0]["flagged"]

    # Queue
    assert SPANISH_SPAM in client.get("/queue", params={"language": "es"}).text
    assert SPANISH_SPAM not in client.get("/queue", params={"language": "de"}).text
    claim_html = client.post("/console/claims", json={"language": "es", "origin": "flag"}).text
    claim_token, item_id = re.search(r'data-claim-token="(\w+)"\s+data-item-id="(\d+)"', claim_html).groups()

    # Label
    judgement = {"item_id": int(item_id), "choice": "spam"}
    client.post(f"/console/claims/{claim_token}/judge", json=judgement).raise_for_status()
    (decision,) = server.read_feed("decisions")
    assert (decision["post_id"], decision["outcome"]) == ("spam", "violation")
    assert decision["categories"] == {"spam": True}

    # Learner
    words = SPANISH_POST.split()
    training_texts = [
        " ".join([*ordering[:index], NEW_SPAM_WORD, *ordering[index:]])
        for ordering in (words, words[::-1])
        for index in range(1, len(words) + 1)
    ]
    for index, text in enumerate(training_texts):
        label = {"post_id": f"training-{index}", "text": text, "categories": {"spam": True}}
        client.post("/v1/labels", json=label).raise_for_status()
    wait_until(lambda: client.get("/v1/models").json()["labels"] == len(training_texts) + 1)
    label_counts = {
        (progress["language"], progress["head"]): progress["labels"]
        for progress in client.get("/v1/models").json()["progress"]
    }
    assert label_counts["es", "spam"] == sum(label_counts.values()) == len(training_texts) + 1

    def send_held_out_post():
        server.send_posts({"id": "after", "text": held_out_text})
        return find_flag(server, "after")

    learned_flag = wait_until(send_held_out_post)
    assert (learned_flag["language"], learned_flag["labels"]) == ("es", ["spam"])
    assert learned_flag["learner"]
    assert not find_flag(server, "before")
    assert not client.post("/v1/classify", json={"texts": [SPANISH_POST]}).json()["verdicts"][0]["flagged"]

    # Export
    labels = server.export_labels()
    assert [label["text"] for label in labels] == [SPANISH_SPAM, *training_texts]
    assert (labels[0]["lang"], labels[0]["categories"], labels[0]["offensive"]) == (
        "es",
        {"spam": True},
        None,
    )
    rows = list(csv.DictReader(client.get("/v1/labels", params={"format": "csv"}).text.splitlines()))
    assert (len(rows), rows[0]["spam"], rows[0]["self_harm"]) == (len(labels), "True", "")
    assert "ERROR" not in server.process.log


def test_api_takes_names_from_live_manifest(in_process_server):
    server = in_process_server
    client = server.create_client()

    response = client.post("/v1/labels", json={"post_id": "a", "hate": True})
    assert response.status_code == 422
    assert (
        response.json()["error"] == "hate: unknown category 'hate'; the bundle has offensive, spam, self_harm"
    )
    assert client.put("/v1/policy", json={"policy": {"thresholds": {"es": {"hate": 0.5}}}}).status_code == 422
    assert client.put("/v1/policy", json={"policy": {"thresholds": {"es": {"spam": 0.6}}}}).status_code == 200

    preview = client.post("/v1/policy/preview", json={"policy": {}}).json()
    assert tuple(preview["languages"]) == TOY_LANGUAGES
    assert tuple(preview["languages"]["es"]["categories"]) == TOY_CATEGORIES

    schemas = client.get("/openapi.json").json()["components"]["schemas"]
    assert tuple(schemas["Label"]["properties"]["categories"]["propertyNames"]["enum"]) == TOY_CATEGORIES
    policy_schema = schemas.get("Policy") or schemas["Policy-Input"]
    assert tuple(policy_schema["properties"]["thresholds"]["propertyNames"]["enum"]) == TOY_LANGUAGES

    server.send_posts({"text": SPANISH_SPAM})
    wait_until(lambda: 'flagpost_flagged_total{language="es"} 1' in client.get("/metrics").text)
    assert 'flagpost_drifts_total{language="es"' in client.get("/metrics").text

    def analyze_comment(attribute):
        body = {
            "comment": {"text": SPANISH_POST},
            "languages": ["es"],
            "requestedAttributes": {attribute: {}},
        }
        query = {"key": server.flagpost.get_token("admin")}
        return client.post("/v1alpha1/comments:analyze", params=query, json=body).json()

    assert analyze_comment("TOXICITY")["detectedLanguages"] == ["es"]
    for attribute in ("IDENTITY_ATTACK", "THREAT"):
        assert analyze_comment(attribute)["error"]["message"] == f"Unknown requested attribute: {attribute}"


def test_label_with_unknown_category_on_topic_becomes_dead_letter(kafka_server):
    on_kafka = kafka_server.flagpost
    label = {"id": "1", "post_id": "a", "text": SPANISH_SPAM, "categories": {"spam": True}}
    unknown_category, conflicting_id = {"post_id": "b", "hate": True}, label | {"post_id": "c"}
    on_kafka.send_records("labels", [unknown_category, label, conflicting_id])
    on_kafka.wait_until_consumed("labels")
    letters = {letter["offset"]: letter for letter in on_kafka.read_topic("dead-letters")}
    assert letters.keys() == {"0", "2"}
    assert "unknown category 'hate'" in str(letters["0"])
    assert kafka_server.get_outcomes() == {"a": "violation"}
