"""The commands, run as subprocesses."""

import gzip
import os
import pty
import shutil
import signal
import socket
import subprocess
import sys
from importlib.metadata import version
from importlib.resources import files

import pytest
from broker import find_free_port
from support.harness import HARMLESS, INSULT, parse_json_lines, write_posts


def test_classify_prints_one_verdict_per_text_in_order(flagpost):
    verdicts = parse_json_lines(flagpost("classify", INSULT, HARMLESS, "").stdout)
    assert [(verdict["text"], verdict["status"], verdict["flagged"]) for verdict in verdicts] == [
        (INSULT, "scored", True),
        (HARMLESS, "scored", False),
        ("", "empty", False),
    ]


def test_classify_reads_standard_input(flagpost):
    verdicts = parse_json_lines(flagpost("classify", input=f"{HARMLESS}\n{INSULT}\n").stdout)
    assert [verdict["flagged"] for verdict in verdicts] == [False, True]


def test_terminal_gets_table_with_control_characters_escaped(flagpost):
    master_descriptor, terminal_descriptor = pty.openpty()
    process = flagpost.start_process(
        "classify", f"{INSULT} \x1b]0;title\x07 [blink]", stdout=terminal_descriptor
    )
    assert process.popen.wait(60) == 0
    output = os.read(master_descriptor, 10_000).decode()
    assert "verdict" in output
    assert "\\u001b]0;" in output
    assert "\x1b]" not in output


def test_json_lines_contain_no_raw_control_characters(flagpost):
    text = f"{INSULT} \x9b2J \u202e \u2028 \x7f"
    output = flagpost("classify", text).stdout
    assert output.isascii()
    assert parse_json_lines(output)[0]["text"] == text


@pytest.mark.parametrize("arguments", [["--help"], ["classify", "hello"]])
def test_help_and_classify_import_no_server_or_broker_library(arguments):
    command = [sys.executable, "-X", "importtime", "-m", "flagpost_stream", *arguments]
    report = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported_modules = {line.split("|")[-1].strip() for line in report.splitlines()}
    assert "typer" in imported_modules
    assert not imported_modules & {"faust", "kafka", "aiokafka", "fastapi", "torch"}
    for library in ("numpy", "pydantic"):
        assert any(name.partition(".")[0] == library for name in imported_modules) == (
            arguments != ["--help"]
        )


def test_version_option_prints_installed_version(flagpost):
    assert flagpost("--version").stdout == f"flagpost {version('flagpost')}\n"


def test_run_prints_only_flags_and_summary(flagpost, tmp_path):
    source = tmp_path / "posts.csv.gz"
    source.write_bytes(
        gzip.compress(f"id,text,author,deleted\n1,{HARMLESS},ada,no\n2,{INSULT},bo,yes\n".encode())
    )
    result = flagpost("run", source)
    (flag,) = parse_json_lines(result.stdout)
    assert flag["post"] == {"id": "2", "text": INSULT, "author": "bo"}
    assert (flag["language"], flag["reason"], flag["labels"][0]) == ("en", "model", "offensive")
    assert "2 posts" in result.stderr
    assert "1 flagged" in result.stderr


def test_posts_without_ids_get_distinct_deterministic_ids(flagpost, tmp_path):
    source = write_posts(tmp_path / "posts.jsonl", [{"text": INSULT}, {"text": INSULT, "id": None}])
    first_ids, second_ids = (
        [flag["post"]["id"] for flag in parse_json_lines(flagpost("run", source).stdout)] for _ in range(2)
    )
    assert first_ids == second_ids
    assert len(set(first_ids)) == 2


@pytest.mark.parametrize("command", [["run"], ["classify", "--input"]])
def test_invalid_records_are_reported_by_line_and_others_are_scored(flagpost, tmp_path, command):
    source = tmp_path / "posts.jsonl"
    valid_line = f'{{"text": "{INSULT}"}}'
    source.write_text("\n".join([valid_line, '{"text":', f'{{"text": "{"a" * 65_537}"}}', valid_line]))
    result = flagpost(*command, source, status=3)
    assert len(parse_json_lines(result.stdout)) == 2
    assert "line 2: not valid JSON" in result.stderr
    assert "line 3: the text is 65,537 bytes" in result.stderr


def test_run_flags_post_before_end_of_input_and_stops_on_sigint(flagpost):
    process = flagpost.start_process("run", "-", stdin=subprocess.PIPE)
    process.popen.stdin.write(f"{INSULT}\n".encode())
    process.popen.stdin.flush()
    process.wait_for_log(INSULT)
    process.popen.send_signal(signal.SIGINT)
    assert process.popen.wait(30) == 130
    assert "Traceback" not in process.log


@pytest.mark.parametrize("command", [["run"], ["classify", "--input"]])
def test_closed_output_pipe_ends_command_without_message(flagpost, tmp_path, command):
    source = write_posts(tmp_path / "posts.jsonl", [{"text": INSULT}])
    process = flagpost.start_process(*command, source, stdout=subprocess.PIPE)
    process.popen.stdout.close()
    process.popen.wait(60)
    assert process.log == ""


def test_missing_file_error_is_one_line(flagpost):
    assert "nowhere.csv: No such file" in flagpost.run_failing("run", "nowhere.csv")


def test_corrupt_bundle_error_is_one_line(flagpost, tmp_path):
    bundle = shutil.copytree(files("flagpost") / "bundled", tmp_path / "bundle")
    graph_file = next(bundle.rglob("*.onnx"))
    graph_file.write_bytes(graph_file.read_bytes()[:100])
    assert graph_file.name in flagpost.run_failing(
        "classify", INSULT, "--model", bundle, "--effort", "thorough"
    )


@pytest.mark.parametrize("command", [["worker"], ["topics"], ["produce", "-"], ["tail", "flagged"]])
def test_unreachable_broker_error_is_one_line(flagpost, command):
    address = f"127.0.0.1:{find_free_port()}"
    assert flagpost.run_failing(*command, "--kafka", address).endswith(f"{address}: Connection refused")


def test_unresponsive_broker_error_is_one_line(flagpost):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        assert address in flagpost.run_failing("topics", "--kafka", address)
