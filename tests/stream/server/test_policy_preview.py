"""The policy preview, compared with what the policy flags once it is saved."""

import pytest
from support.harness import HARMLESS, INSULT, wait_until

from flagpost_stream.sources.demo import load_demo_posts
from flagpost_stream.worker.statistics import SAMPLE_SIZE

# No more posts than the reservoir holds, so the stored sample has all of them.
TEXTS = [INSULT, HARMLESS, *(post["text"] for post in load_demo_posts())][:SAMPLE_SIZE]


def preview_policy(server, policy):
    response = server.create_client("moderator").post("/v1/policy/preview", json={"policy": policy})
    return response.raise_for_status().json()


def list_scored_verdicts(server):
    verdicts = server.create_client().post("/v1/classify", json={"texts": TEXTS}).json()["verdicts"]
    return [verdict for verdict in verdicts if verdict["status"] == "scored"]


def compute_share(values):
    return sum(values) / len(values)


@pytest.fixture(scope="module")
def empty_preview(server):
    return preview_policy(server, {})


@pytest.fixture(scope="module")
def default_verdicts(server, empty_preview):
    """The verdicts of the scored `TEXTS` under the default policy, once their scores are in the store."""
    server.send_posts(*({"id": f"post-{index}", "text": text} for index, text in enumerate(TEXTS)))
    verdicts = list_scored_verdicts(server)
    wait_until(lambda: preview_policy(server, {})["sample_size"] == len(verdicts))
    return verdicts


def test_preview_of_empty_sample_has_no_share_and_says_that_terms_are_left_out(empty_preview):
    assert (empty_preview["sample_size"], empty_preview["share"]) == (0, None)
    assert "terms are left out" in empty_preview["note"]


def test_previewed_shares_equal_what_saved_policy_flags(server, default_verdicts):
    languages = sorted({verdict["language"] for verdict in default_verdicts})
    scores = sorted(verdict["scores"]["offensive"] for verdict in default_verdicts)
    # Thresholds at an exact score and just above it, which a histogram's bins could not tell apart.
    boundary_score = scores[len(scores) // 3]
    policies = [
        {"thresholds": {language: {"offensive": threshold} for language in languages}}
        for threshold in (boundary_score, boundary_score + 0.00005, 0.9, 1)
    ]
    policies.append({"ignored_categories": list(default_verdicts[0]["scores"])[1:]})
    shares = [compute_share([verdict["flagged"] for verdict in default_verdicts])]
    for policy in policies:
        preview = preview_policy(server, policy)
        server.create_client().put("/v1/policy", json={"policy": policy}).raise_for_status()
        verdicts = list_scored_verdicts(server)
        shares.append(compute_share([verdict["flagged"] for verdict in verdicts]))
        assert (preview["saved_share"], preview["share"]) == (shares[-2], shares[-1])
        for language in languages:
            language_preview = preview["languages"][language]
            language_verdicts = [verdict for verdict in verdicts if verdict["language"] == language]
            assert language_preview["share"] == compute_share([v["flagged"] for v in language_verdicts])
            for category, category_preview in language_preview["categories"].items():
                assert category_preview["share"] == compute_share(
                    [category in v["labels"] for v in language_verdicts]
                )
                assert sum(category_preview["histogram"]) == len(language_verdicts)
    assert shares[1] > shares[2]


def test_preview_ignores_terms_and_saves_nothing(server, default_verdicts):
    admin = server.create_client()
    saved_policy = admin.get("/v1/policy").json()
    assert preview_policy(server, {"blocked": ["weather"]}) == preview_policy(server, {})
    assert admin.get("/v1/policy").json() == saved_policy


def test_preview_counts_reviewed_posts_that_policy_would_label(flagpost):
    def get_review_counts(policy):
        category_preview = preview_policy(server, policy)["languages"]["en"]["categories"]["offensive"]
        return category_preview["confirmed"], category_preview["cleared"]

    server = flagpost.start_server(learn=False)
    client = server.create_client()
    server.send_posts({"id": "insult", "text": INSULT})
    client.post("/v1/reports", json={"post": {"id": "harmless", "text": HARMLESS}}).raise_for_status()
    for post_id, is_offensive in (("insult", True), ("harmless", False)):
        client.post("/v1/labels", json={"post_id": post_id, "offensive": is_offensive}).raise_for_status()
    labelled, unlabelled = {"count": 1, "labelled_count": 1}, {"count": 1, "labelled_count": 0}
    assert get_review_counts({}) == (labelled, unlabelled)
    assert get_review_counts({"thresholds": {"en": {"offensive": 0}}}) == (labelled, labelled)
