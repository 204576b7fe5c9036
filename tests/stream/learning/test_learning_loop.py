"""The learning loop through real processes."""

import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

from support.harness import HARMLESS, INSULT, wait_until
from support.training_labels import (
    CLEAN_LABELS,
    HELD_OUT_TEMPLATES,
    NEUTRAL_NOUNS,
    OFFENSIVE_LABELS,
    TRAINING_TEMPLATES,
    build_labels,
    fill_templates,
    generate_slang_labels,
)


def build_label_messages(id_prefix, labels, **fields):
    return [
        {
            "post_id": f"{id_prefix}-{label.seq}",
            "text": label.text,
            "lang": "en",
            "offensive": label.category_values["offensive"],
            **fields,
        }
        for label in labels
    ]


def test_labels_lead_to_drift_retrain_promotion_and_rollback_on_kafka(on_kafka, tmp_path):
    server = on_kafka.start_server(effort="fast")
    admin, login = server.create_client(), {"url": server.url, "token": on_kafka.get_token("admin")}
    worker_directory = tmp_path / "worker"
    worker = on_kafka.start_worker(
        effort="fast", data_dir=worker_directory, url=server.url, token=on_kafka.get_token("worker")
    )
    post_numbers = count()

    def get_models():
        return admin.get("/v1/models").json()

    def get_flags():
        return {flag["post"]["id"]: flag for flag in server.read_feed("flags")}

    def score_text(text):
        """Returns the flag for `text` or None. A flagged sentinel follows it on the same partition."""
        post_id, sentinel_id = f"post-{next(post_numbers)}", f"post-{next(post_numbers)}"
        on_kafka.send_records("posts", [{"id": post_id, "text": text}, {"id": sentinel_id, "text": INSULT}])
        wait_until(lambda: sentinel_id in get_flags())
        return get_flags().get(post_id)

    base_version = get_models()["model"]
    coded_text = HELD_OUT_TEMPLATES[0].format("quimple")
    assert score_text(coded_text) is None
    coded_labels = build_labels(fill_templates(TRAINING_TEMPLATES, "quimple"), OFFENSIVE_LABELS)
    for message in build_label_messages("coded", coded_labels):
        admin.post("/v1/labels", json=message).raise_for_status()
    wait_until(lambda: get_models()["labels"] == 10)
    wait_until(
        lambda: (
            (flag := score_text(coded_text))
            and (flag["model"], flag["learner"]) == (base_version, get_models()["learner"])
        )
    )

    load_post_ids, stop_event = [], threading.Event()

    def generate_load():
        with on_kafka.open_producer() as producer:
            while not stop_event.wait(0.05):
                post_id = f"load-{len(load_post_ids)}"
                value = json.dumps({"id": post_id, "text": INSULT}).encode()
                producer.send(on_kafka.qualify_topic("posts"), value, post_id.encode()).get(30)
                load_post_ids.append(post_id)

    with ThreadPoolExecutor() as executor:
        load_future = executor.submit(generate_load)
        try:
            neutral_texts = [
                text for noun in NEUTRAL_NOUNS for text in fill_templates(HELD_OUT_TEMPLATES, noun)
            ]
            on_kafka.send_records(
                "labels",
                build_label_messages("steady", build_labels(neutral_texts * 5, CLEAN_LABELS))
                + build_label_messages("slang", generate_slang_labels(200)),
            )
            (drift,) = wait_until(
                lambda: [drift for drift in get_models()["drifts"] if drift["signal"] == "disagreement"]
            )
            assert drift["after"] > drift["before"]
            assert (
                'flagpost_drifts_total{language="en",signal="disagreement"} 1' in admin.get("/metrics").text
            )

            on_kafka.send_records("labels", build_label_messages("more", generate_slang_labels(450, seed=1)))
            wait_until(
                lambda: (
                    (bundle := get_models()["bundles"][0])["cause"] != "base"
                    and bundle["status"] not in ("training", "waiting")
                )
            )
            retrained = get_models()["bundles"][0]
            assert (retrained["status"], retrained["cause"]) == ("live", "drift"), retrained
            assert get_models()["history"]
            worker.wait_for_log(f"now using model {retrained['version']}")
            assert score_text(TRAINING_TEMPLATES[1].format("zorblatzgaben"))["model"] == retrained["version"]
            assert score_text(TRAINING_TEMPLATES[1].format("quimple"))
            assert score_text(coded_text)

            assert on_kafka("models", "rollback", **login).stdout == f"{base_version} is live\n"
            worker.wait_for_log(f"now using model {base_version}\n")
            assert score_text(INSULT)["model"] == base_version
        finally:
            stop_event.set()
        load_future.result()
    wait_until(lambda: get_flags().keys() >= set(load_post_ids))
    assert not list((worker_directory / "fetched").iterdir())

    (tmp_path / "flagpost-data" / "bundles" / retrained["digest"] / "vocabulary.json").write_bytes(b"damaged")
    assert "the live model stays" in on_kafka.run_failing("models", "promote", retrained["version"], **login)
    assert score_text(INSULT)["model"] == base_version
    listing = on_kafka("models", "list", **login).stdout
    assert [line.split()[1] for line in listing.splitlines()] == ["failed", "live"]


def test_retrain_on_wrong_labels_is_rejected_and_their_moderator_can_be_discarded(flagpost):
    server = flagpost.start_server(effort="fast", retrain_hours=0)
    admin, login = server.create_client(), {"url": server.url, "token": flagpost.get_token("admin")}
    assert "at least 400 labels" in flagpost.run_failing("models", "retrain", **login)
    insult_words = ("idiot", "moron", "asshole", "bastard")
    insults = [text for word in insult_words for text in fill_templates(TRAINING_TEMPLATES, word)]
    harmless = [text for noun in NEUTRAL_NOUNS for text in fill_templates(TRAINING_TEMPLATES, noun)]
    wrong_messages = [
        *build_label_messages("a", build_labels(insults * 3, CLEAN_LABELS), moderator="mallory"),
        *build_label_messages("b", build_labels(harmless, OFFENSIVE_LABELS), moderator="mallory"),
    ]
    correct_messages = [
        *build_label_messages("c", build_labels(insults * 2, OFFENSIVE_LABELS)),
        *build_label_messages("d", build_labels(harmless * 2, CLEAN_LABELS)),
    ]
    for message in wrong_messages + correct_messages[:200]:
        admin.post("/v1/labels", json=message).raise_for_status()
    flagpost("models", "retrain", **login)
    wait_until(lambda: len(admin.get("/v1/models").json()["history"]) > 1)
    bundles = admin.get("/v1/models").json()["bundles"]
    assert [bundle["status"] for bundle in bundles] == ["rejected", "live"], bundles

    assert flagpost("discard", "mallory", **login).stdout == f"retracted {len(wrong_messages)} labels\n"
    wait_until(lambda: admin.get("/v1/models").json()["labels"] == 200)
    assert admin.get("/v1/models").json()["bundles"][0]["status"] == "barred"
    wait_until(lambda: not list((flagpost.directory / "flagpost-data" / "bundles").iterdir()))


def test_server_without_train_extra_learns_and_explains_how_to_enable_retraining(flagpost, monkeypatch):
    (flagpost.directory / "sitecustomize.py").write_text("import sys; sys.modules['onnx'] = None")
    monkeypatch.setenv("PYTHONPATH", str(flagpost.directory), prepend=os.pathsep)
    admin = flagpost.start_server(effort="fast").create_client()
    assert ".[train]" in admin.get("/models").text
    assert ".[train]" in admin.post("/v1/models/retrain").json()["error"]
    admin.post("/v1/labels", json={"post_id": "a", "text": HARMLESS, "offensive": True})
    assert wait_until(lambda: admin.get("/v1/models").json()["learner"])
