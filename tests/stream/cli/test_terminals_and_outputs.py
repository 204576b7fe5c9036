import json
import os
import pty
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.harness import wait_until, write_posts
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, write_toy_bundle
from typer.testing import CliRunner

from flagpost_stream.cli import app
from flagpost_stream.evaluation import report

LABELLED_POSTS = [{"text": CLEAN_POSTS["en"], "offensive": 0}]


@pytest.fixture(scope="module")
def model_option(tmp_path_factory):
    return f"--model={write_toy_bundle(tmp_path_factory.mktemp('bundle'))}"


def read_terminal(descriptor):
    chunks = []
    try:
        while chunk := os.read(descriptor, 10_000):
            chunks.append(chunk)
    except OSError:  # Linux signals the end of a terminal's output with EIO.
        pass
    os.close(descriptor)
    return b"".join(chunks).decode("latin-1")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["classify", f"{TRIGGER_WORDS['spam']} é😀", "--explain"], ["é\\U0001f600", "screen (1 of 1)"]),
        (["classify", "é😀", "--json"], ['"\\u00e9\\ud83d\\ude00"']),
        (["evaluate", "posts.jsonl"], ["OFFENSIVE"]),
    ],
    ids=["table", "json", "evaluate"],
)
def test_latin_1_terminal_gets_escapes(flagpost, tmp_path, monkeypatch, model_option, arguments, expected):
    monkeypatch.setenv("PYTHONIOENCODING", "latin-1")
    write_posts(tmp_path / "posts.jsonl", LABELLED_POSTS)
    master_descriptor, terminal_descriptor = pty.openpty()
    process = flagpost.start_process(*arguments, model_option, stdout=terminal_descriptor)
    os.close(terminal_descriptor)
    output = read_terminal(master_descriptor)
    assert (process.popen.wait(120), process.log) == (0, "")
    assert all(text in output for text in expected), output


def test_closed_standard_output_is_one_line(model_option):
    command = [
        "sh",
        "-c",
        '"$@" >&-',
        "sh",
        sys.executable,
        "-m",
        "flagpost_stream",
        "classify",
        "a",
        model_option,
    ]
    result = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (1, "flagpost: standard output is closed\n")


def test_sigterm_during_output_leaves_no_file(flagpost, tmp_path, model_option):
    (directory := tmp_path / "output").mkdir()
    process = flagpost.start_process(
        "classify", "--format=jsonl", "--output=output/scored.jsonl", model_option, stdin=subprocess.PIPE
    )
    with process.popen.stdin as input_pipe:
        input_pipe.write(json.dumps({"text": CLEAN_POSTS["en"]}).encode() + b"\n")
        input_pipe.flush()
        wait_until(lambda: any(path.stat().st_size for path in directory.iterdir()))
        assert process.stop() == 128 + signal.SIGTERM
    assert (list(directory.iterdir()), process.log) == ([], "")


def test_output_through_a_symbolic_link_writes_its_target(tmp_path, model_option):
    (link := tmp_path / "link.csv").symlink_to("target.csv")
    arguments = ["classify", f"--output={link}", model_option]
    assert (
        CliRunner()
        .invoke(app, [*arguments, "--input", str(write_posts(tmp_path / "a.jsonl", LABELLED_POSTS))])
        .exit_code
        == 0
    )
    assert link.is_symlink()
    assert CLEAN_POSTS["en"] in (tmp_path / "target.csv").read_text()


def test_failed_report_keeps_the_old_one(tmp_path, monkeypatch, model_option):
    def write_part_and_fail(path, text, **options):
        path.write_bytes(text[:100].encode())
        raise OSError(28, "No space left on device")

    monkeypatch.chdir(tmp_path)
    write_posts(Path("posts.jsonl"), LABELLED_POSTS)
    Path("report.html").write_text("old")
    monkeypatch.setattr(report, "render_report", lambda *arguments: "new" * 100)
    monkeypatch.setattr(Path, "write_text", write_part_and_fail)
    result = CliRunner().invoke(app, ["evaluate", "posts.jsonl", "--report=report.html", model_option])
    assert isinstance(result.exception, OSError)
    assert (Path("report.html").read_text(), sorted(map(str, Path().iterdir()))) == (
        "old",
        ["posts.jsonl", "report.html"],
    )
