"""Writing scores back to and from Parquet with `flagpost classify`."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
from openpyxl import load_workbook
from support.harness import HARMLESS, INSULT
from typer.testing import CliRunner

from flagpost_stream.cli import app


def classify_file(source, output):
    result = CliRunner().invoke(app, ["classify", "--input", str(source), "--output", str(output)])
    assert result.exit_code == 0, result.output


def test_parquet_keeps_its_types_and_converts_to_workbook(tmp_path):
    columns = {"id": [1, 2, 3], "text": [INSULT, HARMLESS, None], "tags": [["a"], [], None]}
    table = pa.table(columns | {"created_at": [datetime(2026, 3, 1, tzinfo=UTC)] * 3})
    pq.write_table(table, tmp_path / "posts.parquet")
    classify_file(tmp_path / "posts.parquet", tmp_path / "scored.parquet")
    scored = pq.read_table(tmp_path / "scored.parquet")
    assert scored.select(table.column_names).equals(table)
    assert scored["flagpost_flagged"].to_pylist() == [True, False, False]
    assert scored["flagpost_offensive"].type == pa.float64()
    classify_file(tmp_path / "scored.parquet", tmp_path / "scored.xlsx")
    _, first_row, *_ = load_workbook(tmp_path / "scored.xlsx").active.values
    assert first_row[:4] == (1, INSULT, '["a"]', "2026-03-01T00:00:00+00:00")
