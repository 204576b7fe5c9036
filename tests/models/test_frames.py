import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from support.toy_bundle import CLEAN_POSTS, TOY_CATEGORIES, TRIGGER_WORDS, UNSUPPORTED_POST

from flagpost import Policy

TEXTS = [TRIGGER_WORDS["spam"], None, CLEAN_POSTS["en"], UNSUPPORTED_POST]


@pytest.mark.parametrize(
    "create_column",
    [
        pd.Series,
        lambda values: pd.Series(values, dtype=object),
        lambda values: pd.Series(values, dtype="string"),
        lambda values: pd.Series(values, dtype="category"),
        lambda values: pd.Series(values).to_numpy(),
        pa.array,
        lambda values: pa.chunked_array([values[:1], values[1:]], pa.large_string()),
    ],
    ids=range(7),
)
def test_null_in_a_column_is_an_empty_post(toy_classifier, create_column):
    classifier = toy_classifier.with_policy(Policy(communities={"market": {"ignored_categories": ["spam"]}}))
    hints, communities = ["es", None, None, None], ["market", None, None, None]
    verdicts = classifier.classify(
        create_column(TEXTS), create_column(hints), community=create_column(communities)
    )
    assert verdicts == classifier.classify([text or "" for text in TEXTS], hints, community=communities)
    assert (verdicts[0].language, verdicts[0].flagged, verdicts[1].status) == ("es", False, "empty")


def test_table_is_rejected_and_not_read_as_its_column_names(toy_classifier):
    for table in (pd.DataFrame({"text": TEXTS}), pa.table({"text": TEXTS})):
        with pytest.raises(TypeError, match="expected one column"):
            toy_classifier.classify(table)


def test_arrow_table_has_the_fields_of_every_verdict(toy_classifier):
    verdicts = toy_classifier.with_policy(Policy(blocked=["weather"])).classify(pa.array(TEXTS))
    rows = verdicts.to_arrow().to_pylist()
    assert [row.pop("action") for row in rows] == ["flag", "allow", "flag", "allow"]
    for row, verdict in zip(rows, verdicts, strict=True):
        scores = {name: row.pop(f"{name}_score") for name in TOY_CATEGORIES}
        row["scores"] = {name: score for name, score in scores.items() if score is not None}
        assert row == verdict.as_dict()
    assert toy_classifier.classify([]).to_arrow().schema == verdicts.to_arrow().schema


def test_data_frame_keeps_the_index_of_the_series(toy_classifier):
    posts = pd.DataFrame({"text": TEXTS}, index=[7, 5, 3, 1])
    joined = posts.join(toy_classifier.classify(posts["text"]).to_pandas())
    assert joined["flagged"].to_dict() == {7: True, 5: False, 3: False, 1: False}
    assert np.isnan(joined.loc[5, "spam_score"])
