"""The commands that read or call a desk. They run in this process, beside one `serve` of the toy bundle."""

import json
from contextlib import closing
from pathlib import Path

import pytest
from support.harness import FlagpostCommand, parse_json_lines, write_posts
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle
from typer.testing import CliRunner

from flagpost import Classifier, Correction, FlagpostError
from flagpost.correction import LanguageWeights
from flagpost_stream.cli import app
from flagpost_stream.learning.correction_file import save_correction

POLICY = {"blocked": ["weather"], "communities": {"garden": {"blocked": []}}}
LABELLED_POSTS = [
    {"text": CLEAN_POSTS["en"], "offensive": 1},
    {"text": CLEAN_POSTS["en"], "offensive": 1, "community": "garden"},
    {"text": CLEAN_POSTS["it"], "offensive": 1},
    {"text": "this morning looks lovely", "offensive": 0},
]


def run_command(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return result.stdout


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    directory = tmp_path_factory.mktemp("desk")
    with closing(FlagpostCommand(directory, model=write_toy_bundle(directory / "toy"))) as command:
        server = command.start_server()
        assert server.create_client().put("/v1/policy", json={"policy": POLICY}).status_code == 200
        write_posts(directory / "labelled.jsonl", LABELLED_POSTS)
        yield server


@pytest.fixture(autouse=True)
def environment(desk, monkeypatch):
    monkeypatch.chdir(desk.flagpost.directory)
    monkeypatch.setenv("FLAGPOST_MODEL", str(desk.flagpost.settings["model"]))
    monkeypatch.setenv("FLAGPOST_TOKEN", desk.flagpost.get_token("admin"))


def measure_recall(*arguments):
    category = json.loads(run_command("evaluate", "labelled.jsonl", *arguments))["heads"]["offensive"]
    english_recall = category["languages"]["en"]["recall"]["value"]
    assert category["thresholds"]["en"]["current"]["recall"] == english_recall
    return round(category["overall"]["recall"]["value"], 2)


def test_login_link_has_the_port_that_serve_really_has(desk):
    assert run_command("tokens", "link", "admin").startswith(f"{desk.url}/login#")
    assert run_command("tokens", "link", "admin", "--port=81").startswith("http://127.0.0.1:81/login#")


def test_evaluate_uses_the_policy_and_the_correction_of_the_desk(desk):
    assert measure_recall("--no-desk") == 0
    assert measure_recall() == measure_recall("--url", desk.url) == 0.33
    assert measure_recall("--community=garden") == 0
    Path("threshold.json").write_text('{"thresholds": {"it": {"offensive": 0.05}}}')
    weights = LanguageWeights(bias=[1.5, 0, 0], entries="")
    save_correction(
        Path("flagpost-data"), Correction(bundle=Classifier("toy").digest, languages={"it": weights})
    )
    try:
        results = json.loads(run_command("evaluate", "labelled.jsonl"))
        comparison = json.loads(run_command("compare", "labelled.jsonl", "--candidate-policy=threshold.json"))
    finally:
        save_correction(Path("flagpost-data"), None)
    assert (results["policy_origin"], results["has_correction"]) == ("the desk in flagpost-data", True)
    # The bundle alone scores a clean post 0.018.
    (italian_miss,) = [miss for miss in results["heads"]["offensive"]["worst_misses"] if miss["line"] == 3]
    assert italian_miss["score"] == pytest.approx(0.076, abs=0.001)
    assert comparison["overall"]["flagged"] == {"live": 1, "candidate": 1, "added": 1, "removed": 1}


def test_classify_with_url_gives_the_verdicts_and_explanations_of_the_server(desk, monkeypatch):
    posts = [*LABELLED_POSTS, {"text": TRIGGER_WORDS["spam"], "lang": "es"}, {"text": "", "id": "empty"}]
    arguments = ["classify", "--input", write_posts(Path("posts.jsonl"), posts)]
    remote, explained = (
        parse_json_lines(run_command(*arguments, "--url", desk.url, *flags)) for flags in ([], ["--explain"])
    )
    assert [verdict["matched_terms"] for verdict in remote[:3]] == [["weather"], [], []]
    assert [word["text"] for word in explained[4]["explanation"]["words"]] == [TRIGGER_WORDS["spam"]]
    monkeypatch.setenv("FLAGPOST_POLICY", json.dumps(POLICY))
    assert parse_json_lines(run_command(*arguments)) == remote
    assert parse_json_lines(run_command(*arguments, "--explain")) == explained
    for flags in ([], ["--url", desk.url]):
        assert not json.loads(run_command("classify", CLEAN_POSTS["en"], "--community=garden", *flags))[
            "flagged"
        ]


def test_token_file_with_a_secret_is_refused_and_can_be_adopted(desk):
    secret = "fp_kept-from-an-earlier-store-0123456789"
    Path("secret").write_text(secret + "\n")
    arguments = ["tokens", "create", "kept", "--role=moderator", "--file=secret"]
    with pytest.raises(FlagpostError, match="add --adopt"):
        run_command(*arguments)
    run_command(*arguments, "--adopt")
    run_command(*arguments)
    assert Path("secret").read_text() == secret + "\n"
    assert "live" in run_command("models", "list", "--url", desk.url, "--token", secret)
    run_command("tokens", "revoke", "kept")
    with pytest.raises(FlagpostError, match="was revoked"):
        run_command(*arguments, "--adopt")
    Path("secret").write_text("short")
    with pytest.raises(FlagpostError, match="secret of 20 to 500"):
        run_command(*arguments, "--adopt")


def test_imported_bundle_waits_for_the_gate_and_can_be_promoted_and_rolled_back(desk, tmp_path):
    def get_live_version(*arguments):
        return json.loads(run_command("evaluate", "labelled.jsonl", *arguments))["model"]

    url_option = f"--url={desk.url}"
    directory = write_toy_bundle(tmp_path, version="toy-2")
    assert "imported toy-2, which is waiting" in run_command("models", "import", directory, url_option)
    with pytest.raises(FlagpostError, match="has not passed the gate"):
        run_command("models", "promote", "toy-2", url_option)
    assert run_command("models", "promote", "toy-2", "--force", url_option) == "toy-2 is live\n"
    assert get_live_version() == "toy-2"
    assert get_live_version("--model=toy") == "toy-1"
    remote_arguments = (url_option, "--data-dir", tmp_path)
    assert get_live_version(*remote_arguments) == "toy-2"
    assert run_command("models", "rollback", url_option) == "toy-1 is live\n"
    assert get_live_version() == "toy-1"
