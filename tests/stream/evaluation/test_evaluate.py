import json
import re
import subprocess
import sys

import pytest
from sklearn import metrics
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle
from typer.testing import CliRunner

from flagpost import Classifier, FlagpostError, Policy
from flagpost.io.labels import LabelledRow
from flagpost_stream.cli import app
from flagpost_stream.evaluation.results import compute_results
from flagpost_stream.evaluation.sample import score_sample
from flagpost_stream.evaluation.slices import MAX_GROUPS
from flagpost_stream.evaluation.thresholds import MetricTargets
from flagpost_stream.learning.behaviour_checks import list_behaviour_checks

LABELLED_TEXTS = [
    ("You are a stupid fucking idiot", 1, "en"),
    ("Shut up, you worthless moron", 1, "en"),
    ("People like you should stay at home", 1, "en"),
    ("Thanks for the lovely evening", 0, "en"),
    ("The train leaves at half past nine", 0, "en"),
    ("This fucking cake is so damn good", 0, "en"),
    ("Du bist ein dummes Arschloch", 1, "de"),
    ("Heute ist das Wetter wirklich schön", 0, "de"),
]
POSTS = [
    {"text": text, "lang": lang, "labels": {"offensive": label}, "meta": {"forum": f"forum {index % 2}"}}
    for index, (text, label, lang) in enumerate(LABELLED_TEXTS)
]
# The text has both labels, so one of the two posts is misclassified by any model.
MARKUP_POSTS = [
    {"text": "<script>alert(1)</script> is what they typed", "hate": label, "forum": "<b>[red]\x1b[2J"}
    for label in (0, 1)
]
RUSSIAN_TEXT = "Сегодня в городе очень хорошая погода, и мы идём гулять в парк"


@pytest.fixture
def write_file(tmp_path):
    def write_json_lines(posts):
        path = tmp_path / "posts.jsonl"
        path.write_text("".join(json.dumps(post) + "\n" for post in posts))
        return path

    return write_json_lines


@pytest.fixture(scope="module")
def classifier():
    return Classifier(effort="fast")


@pytest.fixture(scope="module")
def verdicts(classifier):
    texts, _, language_hints = zip(*LABELLED_TEXTS, strict=True)
    return classifier.classify(texts, language_hints)


def invoke_evaluate(*arguments):
    return CliRunner().invoke(
        app, ["evaluate", *map(str, arguments), "--effort", "fast"], catch_exceptions=False
    )


def get_results(*arguments):
    return json.loads(invoke_evaluate(*arguments).stdout)


def test_metrics_are_those_of_classifier_verdicts(write_file, verdicts):
    categories = get_results(write_file(POSTS))["heads"]
    true_labels, overall = [label for _, label, _ in LABELLED_TEXTS], categories["offensive"]["overall"]
    expected = {
        "precision": metrics.precision_score(true_labels, verdicts.flagged),
        "recall": metrics.recall_score(true_labels, verdicts.flagged),
        "macro_f1": metrics.f1_score(true_labels, verdicts.flagged, average="macro"),
        "auc": metrics.roc_auc_score(true_labels, verdicts.scores[:, 0]),
    }
    assert list(categories) == ["offensive"]
    for name, value in expected.items():
        assert overall[name]["value"] == pytest.approx(value)
        assert overall[name]["low"] <= overall[name]["value"] <= overall[name]["high"]


def test_every_category_that_file_labels_and_bundle_has_is_evaluated(write_file, tmp_path):
    posts = [
        {
            "text": f"{CLEAN_POSTS['es']} {word}",
            "is_ad": name == "spam",
            "self_harm": name == "self_harm",
            "hate": 1,
        }
        for name, word in TRIGGER_WORDS.items()
    ]
    report_path = tmp_path / "report.html"
    options = (
        "--model",
        write_toy_bundle(tmp_path / "toy"),
        "--label-column",
        "spam=is_ad",
        "--report",
        report_path,
    )
    categories = get_results(write_file(posts), *options)["heads"]
    assert list(categories) == ["spam", "self_harm"]
    assert [results["languages"]["es"]["macro_f1"]["value"] for results in categories.values()] == [1, 1]
    assert "Thresholds for Spanish" in report_path.read_text()


def test_posts_are_split_by_language_and_by_dotted_path(write_file):
    posts = [*POSTS, POSTS[0] | {"meta": {}}, POSTS[3] | {"meta": {"forum": ["forum 0", "forum 1"]}}]
    results = get_results(write_file(posts), "--by", "meta.forum")["heads"]["offensive"]
    groups = results["groups"]["meta.forum"]
    assert {name: group["scored"] for name, group in results["languages"].items()} == {"en": 8, "de": 2}
    assert {name: group["scored"] for name, group in groups.items()} == {
        "forum 0": 5,
        "forum 1": 5,
        "(no value)": 1,
    }
    assert [groups["(no value)"][name] for name in ("precision", "macro_f1", "auc")] == [None] * 3


def test_smallest_groups_are_merged_and_not_dropped(write_file):
    posts = [POSTS[0] | {"id": index} for index in range(MAX_GROUPS + 10)]
    groups = get_results(write_file(posts), "--by", "id")["heads"]["offensive"]["groups"]["id"]
    assert len(groups) == MAX_GROUPS
    assert groups["(11 other values)"]["scored"] == 11


def test_every_record_is_counted_and_rejections_set_exit_status(write_file):
    irregular_posts = [
        {"text": " ", "offensive": 1},
        {"text": RUSSIAN_TEXT, "offensive": 0},
        {"text": "Nobody has labelled this"},
        {"text": "Nobody was sure", "offensive": "maybe"},
        {"text": 5},
    ]
    invocation = invoke_evaluate(write_file(POSTS + irregular_posts))
    results = json.loads(invocation.stdout)
    overall = results["heads"]["offensive"]["overall"]
    assert results["posts"] == {
        "scored": 8,
        "unsupported_language": 1,
        "empty": 1,
        "unlabelled": 1,
        "rejected": 2,
    }
    assert (overall["scored"], overall["unscored"], overall["unscored_positives"]) == (8, 2, 1)
    assert "line 12: offensive is 'maybe'" in invocation.stderr
    assert invocation.exit_code == 3


def test_file_with_no_scored_post_gets_counts_and_report(write_file, tmp_path):
    results = get_results(write_file([{"text": "", "hate": 1}]), "--report", tmp_path / "report.html")
    assert results["heads"]["hate"]["overall"]["recall"] is None
    assert "including 1 labelled positive" in (tmp_path / "report.html").read_text()


def test_suggested_threshold_gives_its_metrics_when_put_in_config(write_file, tmp_path):
    path, config_path = write_file(POSTS), tmp_path / "flagpost.toml"
    suggested = get_results(path, "--recall", 1)["heads"]["offensive"]["thresholds"]["en"]["recall"]
    config_path.write_text(f"[policy.thresholds.en]\noffensive = {suggested['threshold']}")
    assert suggested["recall"] == 1
    adopted = get_results(path, "--config", config_path)["heads"]["offensive"]["thresholds"]["en"]["current"]
    assert adopted == suggested


@pytest.mark.parametrize(
    "policy_fields", [{}, {"blocked": ["lentil soup"]}, {"ignored_categories": ["hate"]}], ids=str
)
def test_suggested_metrics_include_other_categories_terms_and_foreign_posts(classifier, policy_fields):
    """Two hateful posts are labelled negative: `hate` flags them whatever the `offensive` threshold is."""
    checks = [check for check in list_behaviour_checks(classifier.bundle.manifest) if check.language == "en"]
    hateful_texts = [check.text for check in checks if check.kind == "hate"]
    labels_by_text = {check.text: check.expected_labels[0] for check in checks}
    labels_by_text |= dict.fromkeys(hateful_texts[:2], False)
    for fragment, label in (("you idiot", True), ("you are wrong", True), ("damn it", False)):
        labels_by_text[f"{fragment}. Hoy hace muy buen tiempo y vamos a pasear por el parque"] = label
        labels_by_text[f"{fragment}. {RUSSIAN_TEXT}"] = label
    rows = [
        LabelledRow(line, text, {}, labels={"offensive": label})
        for line, (text, label) in enumerate(labels_by_text.items(), 1)
    ]

    def evaluate_policy(**thresholds):
        policy = Policy(thresholds={"en": {"hate": 0.5} | thresholds}, **policy_fields)
        sample = score_sample([rows], classifier.with_policy(policy), [], "en")
        targets = MetricTargets(precision=0.7, recall=0.6)
        results = compute_results(
            sample,
            targets,
            file_name="",
            policy_origin="the settings",
            community=None,
            rejected_count=0,
            label_columns={},
        )
        return results.heads["offensive"]

    points = evaluate_policy().thresholds["en"]
    assert points["precision"].precision >= 0.7
    assert points["recall"].recall >= 0.6
    for point in points.values():
        measured = evaluate_policy(offensive=point.threshold).languages["en"]
        assert (measured.precision.value, measured.recall.value, measured.macro_f1.value) == (
            point.precision,
            point.recall,
            point.macro_f1,
        )


def test_precision_that_another_category_prevents_has_no_threshold(write_file, classifier, tmp_path):
    texts = ["You are a stupid fucking idiot", "Thanks for the lovely evening"]
    insult_score, clean_score = classifier.classify(texts).scores[:, 0]
    assert insult_score > clean_score
    path = write_file([{"text": text, "offensive": text == texts[0]} for text in texts])
    (config_path := tmp_path / "flagpost.toml").write_text("[policy.thresholds.en]\nhate = 0.0")
    assert get_results(path)["heads"]["offensive"]["thresholds"]["en"]["precision"]["precision"] == 1
    assert (
        get_results(path, "--config", config_path)["heads"]["offensive"]["thresholds"]["en"]["precision"]
        is None
    )


def test_unreachable_precision_has_no_threshold(write_file):
    assert get_results(write_file(MARKUP_POSTS))["heads"]["hate"]["thresholds"]["en"]["precision"] is None


def test_worst_mistakes_are_listed_first_with_their_lines(write_file, verdicts):
    inverted_posts = [
        {"text": text, "lang": lang, "offensive": not verdict.flagged}
        for (text, _, lang), verdict in zip(LABELLED_TEXTS, verdicts, strict=True)
    ]
    results = get_results(write_file(inverted_posts))["heads"]["offensive"]
    false_positive_scores, false_negative_scores = (
        [mistake["score"] for mistake in results[key]] for key in ("worst_false_alarms", "worst_misses")
    )
    flagged_scores = [verdict.scores["offensive"] for verdict in verdicts if verdict.flagged]
    unflagged_scores = [verdict.scores["offensive"] for verdict in verdicts if not verdict.flagged]
    assert false_positive_scores == sorted(flagged_scores, reverse=True)
    assert false_negative_scores == sorted(unflagged_scores)
    assert all(
        LABELLED_TEXTS[mistake["line"] - 1][0] == mistake["text"] for mistake in results["worst_misses"]
    )


def test_spreadsheet_gives_same_metrics_as_json_lines(write_file, tmp_path):
    rows = "".join(
        f"{text};{'Yes' if label else 'No'};{lang.upper()}\r\n" for text, label, lang in LABELLED_TEXTS
    )
    (tmp_path / "posts.csv").write_bytes(f"Comment;Removed;Language\r\n{rows}".encode("cp1252"))
    csv_results = get_results(tmp_path / "posts.csv", "--encoding", "cp1252", "--offensive-column", "Removed")
    expected = get_results(write_file(POSTS))["heads"]["offensive"]["languages"]
    assert csv_results["heads"]["offensive"]["languages"] == expected


def test_report_is_self_contained_and_escapes_posts(write_file, tmp_path):
    invoke_evaluate(write_file(MARKUP_POSTS), "--by", "forum", "--report", tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;alert(1)" in page
    assert "&lt;b&gt;[red]" in page
    assert "<script" not in page
    assert re.findall(r'(?:src|href)="([^,"]*)', page) == ["data:image/svg+xml;base64"] * 2


def test_terminal_tables_escape_control_characters_from_file(write_file, capsys, monkeypatch):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    monkeypatch.setenv("COLUMNS", "120")
    path = str(write_file(MARKUP_POSTS))
    app(["evaluate", path, "--by", "forum", "--effort", "fast"], standalone_mode=False)
    output = capsys.readouterr().out
    assert "Thresholds for English" in output
    assert r"<b>[red]\u001b[2J" in output
    assert "\x1b[2J" not in output


@pytest.mark.parametrize(
    ("posts", "arguments", "expected_message"),
    [
        ([], [], "the file has no posts"),
        ([{"text": "No label here"}], [], "no post has a label: add"),
        (POSTS, ["--by", "meta.fourm"], "no labelled post has a value for --by 'meta.fourm'"),
        (POSTS, ["--hate-column", "HS"], "no post has a label in the column 'HS'"),
        (POSTS, ["--label-column", "off_topic=OT"], "no category 'off_topic'"),
        (POSTS, ["--report", "absent/report.html"], "directory absent"),
    ],
)
def test_invalid_request_names_cause(write_file, posts, arguments, expected_message):
    with pytest.raises(FlagpostError, match=expected_message):
        invoke_evaluate(write_file(posts), *arguments)


def test_percentage_is_rejected_as_target(write_file):
    invocation = invoke_evaluate(write_file(POSTS), "--precision", 90)
    assert invocation.exit_code == 2
    assert "such as 0.9" in invocation.stderr


def test_report_does_not_overwrite_input(write_file):
    path = write_file(POSTS)
    original_content = path.read_bytes()
    with pytest.raises(FlagpostError, match="would overwrite"):
        invoke_evaluate(path, "--report", path)
    assert path.read_bytes() == original_content


def test_command_reads_standard_input(write_file):
    command = [sys.executable, "-m", "flagpost_stream", "evaluate", "-", "--effort", "fast"]
    process = subprocess.run(command, input=write_file(POSTS).read_bytes(), capture_output=True, check=True)
    assert json.loads(process.stdout)["posts"]["scored"] == len(POSTS)
