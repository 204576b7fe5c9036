"""The options that name a label's column."""

import json

import pytest
from support.harness import HARMLESS, INSULT
from typer.testing import CliRunner

from flagpost.errors import FlagpostError
from flagpost_stream.cli import app


@pytest.fixture
def run_evaluate(tmp_path):
    source = tmp_path / "posts.csv"
    source.write_text(f"words,abuse,HS\n{INSULT},1,1\n{HARMLESS},0,0\n")
    command = ["evaluate", str(source), "--text-column", "words", "--effort", "fast"]
    return lambda *arguments: CliRunner().invoke(app, [*command, *arguments], catch_exceptions=False)


@pytest.mark.parametrize(
    "arguments",
    [
        ["--offensive-column", "abuse", "--hate-column", "HS"],
        ["--offensive-column=abuse", "--hate-column=HS"],
        ["--label-column", "offensive=abuse", "--label-column=hate=HS"],
    ],
)
def test_each_option_form_selects_label_columns(run_evaluate, arguments):
    assert list(json.loads(run_evaluate(*arguments).stdout)["heads"]) == ["offensive", "hate"]


def test_category_option_without_value_is_usage_error(run_evaluate):
    result = run_evaluate("--hate-column")
    assert result.exit_code == 2
    assert "--hate-column" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--hat-column", "HS"], "'hat'"), (["--label-column", "HS"], "CATEGORY=COLUMN.*not 'HS'")],
)
def test_invalid_label_column_error_names_the_value(run_evaluate, arguments, message):
    with pytest.raises(FlagpostError, match=message):
        run_evaluate(*arguments)
