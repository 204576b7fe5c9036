"""Reading and writing Parquet."""

from datetime import UTC, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from flagpost.errors import FlagpostError
from flagpost.files import read_posts


def read_table(tmp_path, columns, **options):
    pq.write_table(pa.table(columns), tmp_path / "posts", row_group_size=2, compression="zstd")
    return [record for batch in read_posts(tmp_path / "posts", **options) for record in batch]


def test_typed_columns_and_nulls_are_read(tmp_path):
    created_at = datetime(2026, 3, 1, tzinfo=UTC)
    columns = {"ID": [1.0, float("nan"), 3.0], "Comment": ["a", None, "c"], "created_at": [created_at] * 3}
    rows = read_table(tmp_path, columns)
    assert [(row.line, row.id, row.text) for row in rows] == [(1, "1", "a"), (2, None, ""), (3, "3", "c")]
    assert rows[0].get("created_at") == "2026-03-01T00:00:00+00:00"


def test_text_column_may_be_a_path_into_a_struct(tmp_path):
    assert read_table(tmp_path, {"item": [{"words": "a"}]}, text_column="item.words")[0].text == "a"


@pytest.mark.parametrize(
    ("columns", "cause"),
    [
        ({"id": [1], "words": ["a"]}, "no 'text' column in 'id,words'"),
        ({"text": ["a" * 20_000_000]}, "over the limit"),
        ({"text": ["a"], "numbers": [[None] * 200_000]}, "over the limit"),
    ],
    ids=["no text", "long text", "long list"],
)
def test_unreadable_table_is_refused(tmp_path, columns, cause):
    with pytest.raises(FlagpostError, match=cause):
        read_table(tmp_path, columns)


def test_truncated_file_is_refused(tmp_path):
    read_table(tmp_path, {"text": ["a"]})
    (tmp_path / "posts").write_bytes((tmp_path / "posts").read_bytes()[:-20])
    with pytest.raises(FlagpostError, match="not valid Parquet"):
        next(read_posts(tmp_path / "posts"))
