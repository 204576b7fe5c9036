import json

from support.harness import HARMLESS, write_posts
from support.toy_bundle import CLEAN_POSTS, write_toy_bundle
from support.training_labels import NEUTRAL_NOUNS, TRAINING_TEMPLATES, fill_templates


def test_replay_reports_and_plots_gain_of_learner(flagpost):
    rows = [
        {"text": text, "offensive": word == "zorblat"}
        for _ in range(10)
        for word in ("zorblat", *NEUTRAL_NOUNS[:3])
        for text in fill_templates(TRAINING_TEMPLATES, word)
    ]
    path = write_posts(flagpost.directory / "stream.jsonl", rows)
    process = flagpost(
        "replay", path, "--audit", 0.3, "--delay", 5, "--effort", "fast", "--plot", "replay.svg"
    )
    models = json.loads(process.stdout)["models"]
    assert list(models) == ["frozen", "threshold only", "learner", "learner and retrain"]
    assert models["frozen"]["macro_f1"]["offensive"] < 0.6 < 0.9 < models["learner"]["macro_f1"]["offensive"]
    assert 0.3 * len(rows) < models["learner"]["labels"] < len(rows)
    assert "<svg" in (flagpost.directory / "replay.svg").read_text()
    assert "labelled 1 and 0" in flagpost.run_failing("replay", write_posts(path, [{"text": HARMLESS}]))


def test_replay_covers_categories_and_languages_of_bundle(flagpost):
    rows = [
        {"text": CLEAN_POSTS["es"] + " flarnish" * is_spam, "spam": is_spam, "threat": is_spam}
        for is_spam in (0, 1) * 100
    ]
    path = write_posts(flagpost.directory / "stream.jsonl", rows)
    bundle_directory = write_toy_bundle(flagpost.directory / "toy")
    options = "--model", bundle_directory, "--audit", 1, "--delay", 0, "--retrain-every", 0
    models = json.loads(flagpost("replay", path, *options).stdout)["models"]
    assert models["frozen"]["macro_f1"]["spam"] < 0.5
    assert models["learner"]["macro_f1"] == {"spam": 1}
