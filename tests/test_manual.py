"""Runs the commands of the README and the getting-started page in a shell, in a fresh copy of the project.

`make install` runs unchanged, from the cache that uv filled for this environment. `make test` reuses this
environment and runs one fast test. Documented ports are replaced with free ones.
"""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from broker import find_free_port, find_missing_tools

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TIMEOUT_SECONDS = 240

# `set -m` gives each job its own process group, as in an interactive shell.
PREAMBLE = """
set -em -o pipefail
trap 'for job in $(jobs -p); do kill -- -$job; done; wait' EXIT
trap exit TERM
wait_for_output() { until grep -qF -- "$1" "$TRANSCRIPT"; do kill -0 $!; sleep 0.2; done; }
"""


def extract_code_blocks(markdown, language):
    return re.findall(rf"^```{language}\n(.*?)^```", markdown, re.MULTILINE | re.DOTALL)


def build_script(markdown, setup_command):
    """Return a shell script that runs `setup_command`, then the `sh` and `python` blocks of `markdown`.

    Quoted text in a command's comment is output to wait for. "Ctrl-C" in the comment then sends SIGINT.
    """
    lines = [PREAMBLE, setup_command]
    for line in "".join(extract_code_blocks(markdown, "sh")).replace("\\\n", "").splitlines():
        command, _, comment = line.partition("  # ")
        waits = [f"wait_for_output {shlex.quote(text)}" for text in re.findall(r'"(.*?)"', comment)]
        if "Ctrl-C" in comment:
            lines += [f"{command} &", *waits, "kill -INT -- -$!; wait $! || [ $? = 130 ]"]
        else:
            lines += [command, *waits]
    lines += [f"python -c {shlex.quote(code)}" for code in extract_code_blocks(markdown, "python")]
    return "\n".join([*lines, "wait"])


@pytest.fixture
def run_page(tmp_path, require):
    """A function that runs the commands of a page in the copy, and returns their output."""
    require([*find_missing_tools(), *(tool for tool in ("make", "curl") if not shutil.which(tool))])
    clone = tmp_path / "clone"
    for directory in ("models", "stream", "training", "deploy", "docs"):
        shutil.copytree(ROOT / directory, clone / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ("README.md", "LICENSE", "Makefile", "pyproject.toml", ".python-version"):
        shutil.copy2(ROOT / file, clone)
    (clone / ".venv-dev").mkdir()
    (clone / ".venv-dev" / "bin").symlink_to(Path(sys.executable).parent)
    (clone / ".venv-dev" / "installed").touch()
    ports = {"8400": str(find_free_port()), "9092": str(find_free_port())}
    excluded_prefixes = ("FLAGPOST_", "PYTHONPATH", "PYTEST_", "MAKE", "VIRTUAL_ENV")
    environment = {
        name: value for name, value in os.environ.items() if not name.startswith(excluded_prefixes)
    }
    environment |= {
        "TESTS": "--numprocesses=0 stream/flagpost_stream/cli/label_columns.py",
        "FLAGPOST_PORT": ports["8400"],
        "no_proxy": ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
    }

    def run_commands(page_path, setup_command=""):
        markdown = re.sub("|".join(ports), lambda match: ports[match[0]], (ROOT / page_path).read_text())
        transcript_path = tmp_path / f"{Path(page_path).stem}.txt"
        with (
            transcript_path.open("a") as output,
            subprocess.Popen(
                ["bash", "-c", build_script(markdown, setup_command)],
                cwd=clone,
                env=environment | {"TRANSCRIPT": str(transcript_path)},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            ) as shell,
        ):
            try:
                assert shell.wait(TIMEOUT_SECONDS) == 0, transcript_path.read_text()
            finally:
                shell.terminate()
        transcript = transcript_path.read_text()
        assert all(block in transcript for block in extract_code_blocks(markdown, "text")), transcript
        return transcript

    return run_commands


def test_readme_and_getting_started_commands_succeed(run_page):
    readme_output = run_page("README.md")
    for expected in ("touch .venv/installed", '"flagged_at"', "('offensive',", "/login#", " passed"):
        assert expected in readme_output
    tutorial_output = run_page("docs/getting-started.md", setup_command=". .venv/bin/activate")
    assert re.search(r"^'p1' \['offensive'.*\] 'You are a stupid idiot'$", tutorial_output, re.MULTILINE)
    for expected in ('"post_id":"p1","revision":0,"outcome":"offensive"', '{"verdicts":[{"status":"scored"'):
        assert expected in tutorial_output
    assert "Traceback" not in readme_output + tutorial_output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_and_anchors_resolve(page):
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            anchors = {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}
            assert anchor in anchors, path
