"""Sites, communities, context, automatic decisions and history through the `/v1` routes, without Kafka."""

import json
from contextlib import closing
from hashlib import sha256

import pytest
from support.harness import FlagpostCommand, wait_until
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle

CLEAN_TEXT = CLEAN_POSTS["en"]
OFFENSIVE_TEXT, SPAM_TEXT = (f"{CLEAN_TEXT} {TRIGGER_WORDS[name]}" for name in ("offensive", "spam"))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("communities")
    with closing(FlagpostCommand(directory, model=write_toy_bundle(directory / "toy"))) as flagpost:
        fields = json.dumps({"id": "key", "text": "comment.body"})
        yield flagpost.start_server(learn=False, audit_per_hour=0, fields=fields)


@pytest.fixture
def admin(server):
    client = server.create_client()
    save_policy(client, {})
    return client


def post_json(client, path, **body):
    response = client.post(path, json=body)
    assert response.status_code == 200, response.text
    return response.json()


def save_policy(client, policy):
    return client.put("/v1/policy", json={"policy": policy}).raise_for_status().json()["number"]


def list_decisions(client, post_id, **parameters):
    return client.get("/v1/decisions", params={"post_id": post_id, **parameters}).json()["decisions"]


def test_preview_of_each_community_equals_what_saved_policy_flags(server, admin):
    def preview_policy(**body):
        return post_json(admin, "/v1/policy/preview", policy=policy, **body)

    policy = {
        "thresholds": {"en": {"offensive": 1}},
        "communities": {
            "market": {"ignored_categories": ["spam"]},
            "kids": {"thresholds": {"en": {"offensive": 0}}},
        },
    }
    texts, communities = [CLEAN_TEXT, SPAM_TEXT, SPAM_TEXT, OFFENSIVE_TEXT], ("market", "kids", "unlisted")
    server.send_posts(*({"text": text, "community": name} for name in communities for text in texts))
    wait_until(lambda: preview_policy(community="unlisted")["sample_size"] == len(texts))
    previews, overall_preview = (
        {name: preview_policy(community=name) for name in communities},
        preview_policy(),
    )
    save_policy(admin, policy)
    for name, preview in previews.items():
        verdicts = post_json(admin, "/v1/classify", texts=texts, community=name)["verdicts"]
        share = sum(verdict["flagged"] for verdict in verdicts) / len(texts)
        assert preview["share"] == overall_preview["communities"][name]["share"] == share
        assert preview["saved_share"] == 0.75
    assert len({preview["share"] for preview in previews.values()}) == len(communities)
    assert previews["kids"]["languages"]["en"]["categories"]["offensive"]["threshold"] == 0


def test_classify_applies_community_of_each_text_and_explains(admin):
    save_policy(admin, {"communities": {"market": {"ignored_categories": ["spam"], "blocked": ["quimple"]}}})
    body = {"texts": [SPAM_TEXT] * 2 + ["quimple"] * 2, "community": ["market", None] * 2}
    verdicts = post_json(admin, "/v1/classify", **body)["verdicts"]
    assert [verdict["flagged"] for verdict in verdicts] == [False, True, True, False]
    explained_verdicts = post_json(admin, "/v1/classify", **body, explain=True)["verdicts"]
    explanations = [verdict.pop("explanation") for verdict in explained_verdicts]
    assert explained_verdicts == verdicts
    assert [word["text"] for word in explanations[1]["words"]] == [TRIGGER_WORDS["spam"]]
    assert (explanations[1]["stage"], explanations[1]["learner_share"]["spam"]) == ("screen", 0)


def test_context_and_note_reach_flag_decision_export_and_history(server, admin):
    context = {"site": "forum", "community": "cooking", "parent_post": {"id": "1", "text": "A recipe"}}
    post = {"id": "at://kim/post/7", "text": SPAM_TEXT, "author": "kim"} | context
    server.send_posts(post, post | {"site": "blog"})
    key = {"post_id": post["id"], "site": "forum"}
    (flag,) = admin.get("/v1/flags", params=key).json()["flags"]
    assert (flag["post"], flag["text_sha256"]) == (post, sha256(SPAM_TEXT.encode()).hexdigest())
    assert post_json(admin, "/v1/reports", **key, reason="Advert") == {"status": "open"}
    label = key | {"categories": {"spam": True}, "note": "Sells pans"}
    assert admin.post("/v1/labels", json=label | {"text_sha256": "0" * 64}).status_code == 409
    post_json(admin, "/v1/labels", **label, text_sha256=flag["text_sha256"])

    (decision,) = list_decisions(admin, post["id"])
    assert (
        decision.items()
        >= (label | {"community": "cooking", "author": "kim", "outcome": "violation"}).items()
    )
    assert list_decisions(admin, post["id"], site="blog") == []
    assert server.export_labels()[-1].items() >= {"site": "forum", "note": "Sells pans"}.items()
    history = admin.get("/v1/posts/at%3A%2F%2Fkim%2Fpost%2F7?site=forum").json()
    assert (history["decisions"], history["item"]["report_reasons"]) == ([decision], ["Advert"])
    assert history["item"]["verdict"]["thresholds"]["spam"] == 0.5

    assert post_json(admin, "/v1/erasures", **key) == {"items": 1, "labels": 1}
    assert [
        flag["post"]["site"]
        for flag in admin.get("/v1/flags", params={"post_id": post["id"]}).json()["flags"]
    ] == ["blog"]
    assert admin.get("/v1/posts/never-sent").status_code == 404


def test_edit_to_clean_text_without_revision_refuses_judgement_of_old_text(server, admin):
    server.send_posts({"id": "edited", "text": OFFENSIVE_TEXT})
    (flag,) = admin.get("/v1/flags?post_id=edited").json()["flags"]
    server.send_posts({"id": "edited", "text": CLEAN_TEXT})
    label = {"post_id": "edited", "offensive": True, "text_sha256": flag["text_sha256"]}
    assert admin.post("/v1/labels", json=label).status_code == 409
    assert list_decisions(admin, "edited") == []


def test_automatic_decision_precedes_response_and_preview_counts_wrong_ones(server, admin):
    server.send_posts({"id": "shown", "community": "pets", "text": OFFENSIVE_TEXT})
    assert list_decisions(admin, "shown") == []
    policy = {"communities": {"pets": {"auto_hide_thresholds": {"offensive": 0.5, "spam": 0.5}}}}
    save_policy(admin, policy)
    server.send_posts({"id": "hidden", "community": "pets", "text": f"Look, {OFFENSIVE_TEXT}"})
    assert [(entry["outcome"], entry["is_automatic"]) for entry in list_decisions(admin, "hidden")] == [
        ("offensive", True)
    ]
    post_json(admin, "/v1/labels", post_id="hidden", offensive=False)
    post_json(admin, "/v1/labels", post_id="shown", offensive=True)
    assert list_decisions(admin, "hidden")[-1]["outcome"] == "fine"
    preview = post_json(admin, "/v1/policy/preview", policy=policy, community="pets")
    counts = {
        name: (entry["hidden_count"], entry["wrong_count"]) for name, entry in preview["auto_hide"].items()
    }
    assert (preview["reviewed_count"], counts["offensive"], counts["spam"]) == (2, (2, 1), (0, 0))


def test_earlier_policy_is_listed_restored_and_logged(server, admin):
    earlier_number, live_number = (save_policy(admin, {"blocked": [term]}) for term in ("quimple", "snorf"))
    history = admin.get("/v1/policy/history?limit=2").json()["policies"]
    assert [(entry["number"], entry["actor"]) for entry in history] == [
        (live_number, "admin"),
        (earlier_number, "admin"),
    ]
    stale_body = {"restore": earlier_number, "number": earlier_number}
    assert admin.post("/v1/policy/restore", json=stale_body).status_code == 409
    assert admin.post("/v1/policy/restore", json={"restore": 9999}).status_code == 404
    restored = post_json(admin, "/v1/policy/restore", restore=earlier_number, number=live_number)
    assert (restored["number"], restored["policy"]["blocked"]) == (live_number + 1, ["quimple"])
    assert post_json(admin, "/v1/classify", texts=["quimple"])["verdicts"][0]["flagged"]
    assert f"policy {live_number + 1} is live, saved by 'admin'" in server.process.log


@pytest.mark.parametrize(
    ("body", "expected_id"),
    [
        ({"posts": [{"key": 7, "comment": {"body": SPAM_TEXT}}]}, "7"),
        ([{"id": "array", "text": SPAM_TEXT}], "array"),
        ({"id": "malformed", "text": SPAM_TEXT, "lang": ["en"], "community": {}}, "malformed"),
        ({"id_str": "99", "full_text": SPAM_TEXT, "user": {"screen_name": "kim"}}, "99"),
        ({"op": "c", "before": None, "after": {"id": "row", "text": SPAM_TEXT}, "source": {}}, "row"),
    ],
    ids=["fields", "array", "malformed", "tweet", "debezium"],
)
def test_posts_route_reads_records_as_workers_do(admin, body, expected_id):
    assert admin.post("/v1/posts", json=body).json() == {"ids": [expected_id]}
    assert admin.get("/v1/flags", params={"post_id": expected_id}).json()["flags"][0]["labels"] == ["spam"]


def test_feedback_key_opens_neither_api_nor_console(server):
    client = server.create_client("feedback")
    routes = ("POST /v1/classify", "POST /v1/labels", "GET /v1/flags", "GET /metrics", "GET /queue")
    assert {client.request(*route.split()).status_code for route in routes} == {403}
    body, headers = {"secret": server.flagpost.get_token("feedback")}, {"X-Flagpost-Console": "1"}
    assert server.create_anonymous_client().post("/login", json=body, headers=headers).status_code == 401
    assert "the token 'feedback' is a feedback" in server.process.log


def test_rejected_token_is_logged_without_its_value(server):
    server.create_anonymous_client().get("/v1/posts/private-id", headers={"Authorization": "Bearer fp_guess"})
    assert "rejected a credential for /v1/posts/{post_id:path} from 127.0.0.1" in server.process.log
    assert not any(text in server.process.log for text in ("fp_", "private-id"))
