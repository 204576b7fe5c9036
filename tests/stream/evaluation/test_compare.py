import json
from pathlib import Path

import pytest
from support.harness import parse_json_lines, write_posts
from support.toy_bundle import (
    CLEAN_POSTS,
    TRIGGER_WORDS,
    UNSUPPORTED_POST,
    write_toy_bundle,
)
from typer.testing import CliRunner

from flagpost import Classifier, FlagpostError, Policy
from flagpost_stream.cli import app
from flagpost_stream.cli.comparison_output import print_comparison
from flagpost_stream.evaluation.compare.comparator import MAX_EXAMPLES, Comparator

MARKUP_TEXT = "the weather <script>alert(1)</script> [red] \x1b[2J"
POSTS = [
    {"id": "spam", "text": f"{CLEAN_POSTS['es']} {TRIGGER_WORDS['spam']}"},
    {"id": "market", "text": f"{CLEAN_POSTS['es']} {TRIGGER_WORDS['spam']}", "community": "market"},
    {"id": "insult", "text": f"{CLEAN_POSTS['de']} {TRIGGER_WORDS['offensive']}"},
    {"id": "markup", "text": MARKUP_TEXT, "lang": "en"},
    {"id": "clean", "text": CLEAN_POSTS["it"]},
    {"id": "foreign", "text": UNSUPPORTED_POST},
]
POLICY_TOML = """
[policy]
blocked = ["weather"]
auto_hide_thresholds.offensive = 0.9
communities.market.ignored_categories = ["spam"]
"""


@pytest.fixture(scope="module")
def bundle_directory(tmp_path_factory):
    return write_toy_bundle(tmp_path_factory.mktemp("bundle"))


@pytest.fixture
def run_compare(bundle_directory, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_posts(Path("posts.jsonl"), POSTS)
    Path("policy.toml").write_text(POLICY_TOML)

    def invoke_command(*arguments):
        command = ["compare", "--model", *map(str, (bundle_directory, *arguments))]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == 0, result.stderr
        return json.loads(result.stdout)

    return invoke_command


def test_candidate_policy_gives_rates_and_every_changed_verdict(run_compare, tmp_path):
    results = run_compare(
        "posts.jsonl", "--candidate-policy=policy.toml", "--changes=changes.jsonl", "--report=report.html"
    )
    assert results["overall"]["posts"] == len(POSTS)
    assert results["overall"]["flagged"] == {"live": 3, "candidate": 3, "added": 1, "removed": 1}
    assert results["languages"]["es"]["categories"]["spam"] == {
        "live": 2, "candidate": 1, "added": 0, "removed": 1,
    }  # fmt: skip
    assert results["languages"]["unscored"]["posts"] == results["live"]["unsupported_language"] == 1
    assert (results["live"]["hidden"], results["candidate"]["hidden"]) == (0, 1)
    assert results["live"]["posts_per_cpu_second"] > 0
    changes = parse_json_lines(Path("changes.jsonl").read_text())
    assert [(change["id"], change["kind"]) for change in changes] == [
        ("market", "no_longer_flagged"),
        ("insult", "relabelled"),
        ("markup", "newly_flagged"),
    ]
    assert results["changes"]["newly_flagged"] == {"count": 1, "examples": changes[2:]}
    assert changes[2]["candidate"]["matched_terms"] == ["weather"]
    report = Path("report.html").read_text()
    assert "&lt;script&gt;alert(1)" in report
    assert "<script" not in report
    assert not (tmp_path / "flagpost-data").exists()


def test_live_bundle_as_the_candidate_changes_nothing(run_compare, bundle_directory):
    results = run_compare("posts.jsonl", "--candidate-model", bundle_directory)
    assert [summary["count"] for summary in results["changes"].values()] == [0, 0, 0]


def test_category_that_a_bundle_lacks_has_no_rate(bundle_directory):
    candidate = Classifier(effort="fast")
    comparator = Comparator(Classifier(bundle_directory), candidate)
    comparator.compare_posts([*POSTS, {"id": "spam", "deleted": True}])
    results = comparator.build_results("posts", "the settings", 0)
    categories = results.overall.categories
    assert results.overall.posts == sum(counts.posts for counts in results.languages.values()) == len(POSTS)
    assert (categories["spam"].live, categories["spam"].candidate) == (2, None)
    assert categories[candidate.categories[-1]].live is None


def test_examples_are_limited_and_printed_without_control_characters(bundle_directory, capsys):
    live = Classifier(bundle_directory)
    comparator = Comparator(live, live.with_policy(Policy(blocked=["weather"])))
    for _ in range(3):
        comparator.compare_posts(POSTS * 10)
    results = comparator.build_results("posts", "the settings", 0)
    summary = results.changes["newly_flagged"]
    assert (summary.count, len(summary.examples)) == (30, MAX_EXAMPLES)
    print_comparison(results)
    output = capsys.readouterr().out
    assert "Newly flagged: 30" in output
    assert "[red] \\u001b[2J" in output


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["posts.jsonl"], "name a candidate"),
        (["--candidate-effort=fast"], "either a file of posts, or a time range"),
        (["posts.jsonl", "--candidate-effort=fast", "--since=1h"], "either a file of posts, or a time range"),
        (["--candidate-effort=fast", "--since=yesterday"], "--since: 'yesterday' is neither"),
        (["--candidate-effort=fast", "--since=1h", "--until=2h"], "--until 2h is not after --since 1h"),
        (["posts.jsonl", "--candidate-policy=missing.toml"], "cannot read the policy in missing.toml"),
        (["posts.jsonl", "--candidate-policy=invalid.json"], "Blocked terms: 'a, b' has a comma"),
        (["empty.jsonl", "--candidate-effort=fast", "--changes=changes.jsonl"], "empty.jsonl has no posts"),
        (["posts.jsonl", "--candidate-effort=fast", "--report=posts.jsonl"], "would overwrite the input"),
    ],
)
def test_invalid_arguments_name_their_cause(run_compare, arguments, message):
    Path("invalid.json").write_text('{"number": 3, "policy": {"blocked": ["a, b"]}}')
    Path("empty.jsonl").touch()
    with pytest.raises(FlagpostError, match=message):
        run_compare(*arguments)
    assert not Path("changes.jsonl").exists()
