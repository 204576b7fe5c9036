"""`classify` on files: JSON Lines, tables and parallel jobs."""

import csv
import datetime
import json
import os
import subprocess
from pathlib import Path

import pytest
from openpyxl import Workbook, load_workbook
from support.harness import HARMLESS, INSULT, parse_json_lines, wait_until, write_posts
from support.platform_records import URI, build_commit_v1
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle
from typer.testing import CliRunner

from flagpost import Classifier, Policy
from flagpost.errors import FlagpostError
from flagpost.files import Row, read_posts
from flagpost_stream.cli import app
from flagpost_stream.cli.scored_file import list_verdict_columns
from flagpost_stream.cli.verdict_table import VerdictTable
from flagpost_stream.settings import Settings
from flagpost_stream.sources.file import PostFile

RUSSIAN = "Сегодня в городе очень хорошая погода, и мы идём гулять в парк"
TEXTS = [INSULT, HARMLESS, "", RUSSIAN, f"{RUSSIAN} spam", "Du Arschloch", '100% "%b" \0', "buy spam here"]
RELEASED_COLUMNS = [
    f"flagpost_{name}" for name in ("status", "language", "offensive", "hate", "labels", "flagged", "target")
]


@pytest.fixture(scope="module")
def classifier():
    return Classifier(effort="fast", policy=Policy(blocked=["spam"]))


@pytest.fixture
def classify_file(classifier, tmp_path, monkeypatch):
    monkeypatch.setattr(Settings, "load_classifier", lambda settings: classifier)
    monkeypatch.chdir(tmp_path)

    def run_classify(source, *arguments, status=0):
        command = ["classify", "--input", *map(str, (source, *arguments))]
        result = CliRunner().invoke(app, command, catch_exceptions=False)
        assert result.exit_code == status, result.stderr
        return result

    return run_classify


def read_table(name, separator=",", encoding="utf-8"):
    with Path(name).open(encoding=encoding, newline="") as file:
        return list(csv.reader(file, delimiter=separator))


def test_json_lines_equal_library_verdicts(classify_file, classifier):
    write_posts(Path("posts.jsonl"), [{"id": index, "text": text} for index, text in enumerate(TEXTS)])
    expected = [
        {"id": str(index), "text": TEXTS[index], **verdict.as_dict()}
        for index, verdict in enumerate(classifier.classify(TEXTS))
    ]
    assert parse_json_lines(classify_file("posts.jsonl").stdout) == expected
    classify_file("posts.jsonl", "--output", "verdicts.jsonl")
    assert parse_json_lines(Path("verdicts.jsonl").read_text()) == expected


def test_table_output_keeps_dialect_and_rejected_rows_and_appends_scores(classify_file, classifier):
    rows = f'Nr;Comment;offensive\r\n007;{INSULT};ja\r\n8;one;too;many\r\n9;"schön;\nja";\r\n'
    Path("posts.csv").write_bytes(rows.encode("cp1252"))
    classify_file("posts.csv", "--encoding", "cp1252", "--output", "scored.csv", status=3)
    header, insult, rejected, multiline = read_table("scored.csv", ";", "cp1252")
    (verdict,) = classifier.classify([INSULT])
    assert header[:10] == ["Nr", "Comment", "offensive", *RELEASED_COLUMNS]
    assert header[10:] == [f"flagpost_{name}" for name in classifier.categories[2:]]
    assert insult[:5] == ["007", INSULT, "ja", "scored", "en"]
    assert {
        name: float(insult[header.index(f"flagpost_{name}")]) for name in verdict.scores
    } == verdict.scores
    assert rejected == ["8", "one", "too;many", "rejected", *[""] * (len(header) - 4)]
    assert multiline[:3] == ["9", "schön;\nja", ""]


def test_rescoring_replaces_scores_and_keeps_byte_order_mark(classify_file, classifier):
    Path("posts.csv").write_text(f"\ufefftext\n{INSULT}\n")
    classify_file("posts.csv", "--output", "once.csv")
    classify_file("once.csv", "--output", "twice.csv")
    assert Path("twice.csv").read_bytes() == Path("once.csv").read_bytes()
    assert read_table("twice.csv")[0] == ["\ufefftext", *list_verdict_columns(classifier.categories)]


def test_no_cell_becomes_formula(classify_file):
    texts = ["=1+1", "+1+1", "-1+1", "@SUM(1)", " =1", "-1.5", "#N/A", "bell \x07 _x0041_"]
    write_posts(Path("posts.jsonl"), [{"id": "=A1", "text": text} for text in texts])
    classify_file("posts.jsonl", "--output", "scored.tsv")
    classify_file("posts.jsonl", "--output", "scored.xlsx")
    assert [row[:2] for row in read_table("scored.tsv", "\t")[1:]] == [
        ["'=A1", text] for text in [*(f"'{text}" for text in texts[:5]), *texts[5:]]
    ]
    assert {cell.data_type for row in load_workbook("scored.xlsx").active["A:B"] for cell in row} == {"s"}
    assert [row.text for row in next(read_posts("scored.xlsx"))] == texts


def test_workbook_output_keeps_numbers_and_dates(classify_file):
    workbook, day = Workbook(), datetime.datetime(2026, 3, 14)
    for row in (["Posts of March"], [], ["ID", "Tweet", "Day"], [7, INSULT, day]):
        workbook.active.append(row)
    workbook.save("posts.xlsx")
    classify_file("posts.xlsx", "--output", "scored.xlsx")
    header, row = load_workbook("scored.xlsx").active.values
    values = dict(zip(header, row, strict=True))
    assert (values["ID"], values["Day"], values["flagpost_flagged"]) == (7, day, True)
    assert 0 < values["flagpost_offensive"] <= 1


@pytest.mark.parametrize(
    ("content", "output", "cause"),
    [
        (f'[{{"text": "{"a " * 16_384}"}}]', "scored.xlsx", "at most 32,767"),
        ('[{"text": "a"}, {"text"', "scored.csv", "not valid JSON"),
        ("[]", "scored.txt", "ends in .csv"),
        ('{"text": "a"}', "posts.json", "would overwrite"),
    ],
    ids=["long cell", "truncated input", "unknown suffix", "same file"],
)
def test_failure_leaves_files_unchanged(classify_file, content, output, cause):
    Path(output).write_text("earlier")
    Path("posts.json").write_text(content)
    original_files = {path: path.read_bytes() for path in Path().iterdir()}
    with pytest.raises(FlagpostError, match=cause):
        classify_file("posts.json", "--output", output)
    assert {path: path.read_bytes() for path in Path().iterdir()} == original_files


def test_field_options_resolve_paths_and_report_unused_path(classify_file):
    write_posts(Path("posts.jsonl"), [{"Key": 7, "Parts": [{"body": INSULT}]}])
    result = classify_file(
        "posts.jsonl", *("--field", "id=key", "--field", "text=parts.0.body", "--field", "lang=l")
    )
    assert [(line["id"], line["text"]) for line in parse_json_lines(result.stdout)] == [("7", INSULT)]
    assert "no record has a value for the lang at 'l'" in result.stderr


def test_deletion_is_forwarded_and_gets_no_verdict(classify_file):
    events = [build_commit_v1(1, "a"), build_commit_v1(1, None, "delete"), {"id": 2, "deleted": True}]
    write_posts(Path("events.jsonl"), events)
    assert len(parse_json_lines(classify_file("events.jsonl").stdout)) == 1
    (posts,) = PostFile("events.jsonl", print).read_posts(10)
    assert posts[1:] == [
        {"id": URI + "1", "revision": 1724171495793000, "deleted": True},
        {"id": "2", "deleted": True},
    ]


def test_equal_texts_on_one_line_get_distinct_ids(tmp_path):
    (tmp_path / "posts.json").write_text(json.dumps(["same", "same"]))
    (posts,) = PostFile(str(tmp_path / "posts.json"), print).read_posts(10)
    assert len({post["id"] for post in posts}) == 2


def test_parallel_jobs_match_single_job_output_up_to_read_error(classify_file, monkeypatch, capfdbinary):
    monkeypatch.setattr(Settings, "batch_size", 7)
    posts = json.dumps([{"id": index, "text": f"{TEXTS[index % 8]} {index}"} for index in range(100)])
    Path("posts.json").write_text(posts[:-1])
    outputs = []
    for job_count in "13":
        with pytest.raises(FlagpostError, match="never closed"):
            app(["classify", "--input", "posts.json", "--jobs", job_count], standalone_mode=False)
        outputs.append(capfdbinary.readouterr().out)
    assert outputs[0] == outputs[1]
    assert len(outputs[0].splitlines()) == 100


def test_jobs_write_before_end_of_input_and_exit_with_killed_parent(flagpost):
    read_descriptor, write_descriptor = os.pipe()
    process = flagpost.start_process(
        "classify", "--jobs", 2, "--effort", "fast", stdin=subprocess.PIPE, stdout=write_descriptor
    )
    os.close(write_descriptor)
    process.popen.stdin.write(b"hello\n" * 5000)
    process.popen.stdin.flush()
    with os.fdopen(read_descriptor, "rb", buffering=1 << 16) as output:
        assert all(b"hello" in output.readline() for _ in range(5000))
        process.kill()
        os.set_blocking(read_descriptor, False)
        # The jobs inherit the pipe, so it reaches end of file only when all of them have exited.
        wait_until(lambda: output.raw.read(1) == b"")


def test_input_without_records_gets_header_with_every_category(classify_file, classifier):
    Path("posts.csv").write_text("id,text\n")
    classify_file("posts.csv", "--output", "scored.csv")
    assert read_table("scored.csv") == [["id", "text", *list_verdict_columns(classifier.categories)]]


def test_output_columns_and_language_hint_follow_the_bundle(flagpost, tmp_path):
    model = write_toy_bundle(tmp_path / "bundle")
    text = f"{CLEAN_POSTS['es']} {TRIGGER_WORDS['self_harm']}"
    source = write_posts(tmp_path / "posts.jsonl", [{"text": text}, {"text": ""}])
    arguments = ["classify", "--input", source, "--model", model, "--lang", "es"]
    flagpost(*arguments, "--output", tmp_path / "scored.csv")
    header, row, _ = read_table(tmp_path / "scored.csv")
    values = {name.removeprefix("flagpost_"): cell for name, cell in zip(header, row, strict=True)}
    assert " ".join(values) == "id text status language offensive spam labels flagged target self_harm"
    assert (values["language"], values["labels"], values["flagged"]) == ("es", "self_harm", "True")
    assert float(values["self_harm"]) > 0.5 > float(values["spam"])
    assert parse_json_lines(flagpost(*arguments).stdout) == [
        {"id": None, "text": post_text, **verdict.as_dict()}
        for post_text, verdict in zip([text, ""], Classifier(model).classify([text, ""], "es"), strict=True)
    ]


@pytest.mark.parametrize(("terminal_width", "line_count"), [(120, 2), (60, 3)])
def test_terminal_table_has_score_per_category_and_whole_text(
    tmp_path, monkeypatch, capsys, terminal_width, line_count
):
    monkeypatch.setenv("COLUMNS", str(terminal_width))
    text = f"{TRIGGER_WORDS['spam']} {CLEAN_POSTS['en']}"[:40].strip()
    verdicts = Classifier(write_toy_bundle(tmp_path / "bundle")).classify([text], "en")
    VerdictTable().print_batch([Row(1, text, {})], verdicts)
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == line_count
    assert lines[0].split()[:5] == ["verdict", "lang", "offensive", "spam", "self_harm"]
    assert lines[1].split()[:5] == ["spam", "en", *(f"{score:.2f}" for score in verdicts[0].scores.values())]
    assert lines[-1].endswith(text)


def test_table_of_json_posts_ends_with_their_authors_and_dates(classify_file):
    posts = [{"text": INSULT, "author": "ada", "created_at": "2026-03-01"}, {"text": HARMLESS}]
    classify_file(write_posts(Path("posts.jsonl"), posts), "--output", "scored.csv")
    assert [row[-2:] for row in read_table("scored.csv")] == [
        ["author", "created_at"],
        ["ada", "2026-03-01"],
        ["", ""],
    ]
