import csv
import io
import json

import pytest

from flagpost.manifest import Category
from flagpost_stream.store import export

FIXED_COLUMNS = "seq,id,review,post_id,revision,text,lang,offensive,hate,origin,chance,moderator,labelled_at"


def read_csv_export(store, categories):
    content = export.format_csv_header(categories) + export.format_csv_rows(
        store.list_exported_labels(), categories
    )
    return list(csv.DictReader(io.StringIO(content)))


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1+1"])
def test_csv_export_contains_no_formula(store, text):
    store.record_label(text, hate=True, text=text, moderator=text)
    (row,) = read_csv_export(store, store.categories)
    assert row["text"] == row["post_id"] == row["moderator"] == f"'{text}"


def test_export_appends_one_column_per_other_category(store):
    store.record_label("a", text="words", categories={"threat": True, "spam": False})
    (row,) = read_csv_export(store, store.categories)
    record = json.loads(export.format_json_lines(store.list_exported_labels(), store.categories))

    assert ",".join(row) == f"{FIXED_COLUMNS},insult,threat,profanity,sexual,spam"
    assert record.pop("categories") == {"offensive": True, "threat": True, "spam": False}
    assert [record.pop(name) for name in ("site", "community", "note")] == [None] * 3
    assert list(record) == list(row)
    names = ("offensive", "hate", "insult", "threat", "spam")
    assert [row[name] for name in names] == ["True", "", "", "True", "False"]
    assert [record[name] for name in names] == [True, None, None, True, False]


def test_category_named_like_fixed_column_does_not_replace_it(store):
    store.record_label("a", text="words", categories={"text": True})
    (row,) = read_csv_export(store, [Category(name="offensive"), Category(name="text")])
    assert (row["text"], row["categories.text"]) == ("words", "True")
