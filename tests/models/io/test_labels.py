"""Reading labels from a row, and inferring the labels that they imply."""

import pytest

from flagpost.files import Rejected, Row, labelled
from flagpost.io.labels import read_labels
from flagpost.manifest import Category

CATEGORIES = [
    Category(name="offensive"),
    Category(name="hate", implies_offensive=True),
    Category(name="threat", implies_offensive=True),
    Category(name="spam"),
]


@pytest.mark.parametrize(
    ("fields", "expected_labels"),
    [
        ({"offensive": "Yes", "hate": "FALSE"}, {"offensive": True, "hate": False}),
        ({"offensive": "1.0", "hate": "n/a"}, {"offensive": True}),
        ({"labels": {"Hate": 1, "target": "GRP"}}, {"hate": True}),
        ({"labels.offensive": "0,00E+00"}, {"offensive": False}),
        ({"offensive": None, "hate": float("nan")}, {}),
    ],
)
def test_label_spellings_are_parsed_and_missing_labels_stay_unknown(fields, expected_labels):
    assert labelled(Row(1, "post", fields)).labels == expected_labels


@pytest.mark.parametrize("fields", [{"hate": "maybe"}, {"hate": 0.5}, {"hate": 1, "labels": {"hate": 0}}])
def test_ambiguous_label_is_rejected(fields):
    assert isinstance(labelled(Row(7, "post", fields)), Rejected)


def test_columns_parameter_overrides_label_column():
    assert labelled(Row(1, "post", {"hs": "1", "hate": "0"}), {"hate": "HS"}).labels == {"hate": True}


def test_only_requested_categories_are_read():
    row = Row(1, "post", {"spam": "yes", "hate": "maybe"})
    assert labelled(row, categories=["offensive", "spam"]).labels == {"spam": True}


@pytest.mark.parametrize(
    ("fields", "expected_labels"),
    [
        ({"threat": 1}, (True, None, True, None)),
        ({"offensive": 0}, (False, False, False, None)),
        ({"offensive": 0, "hate": 1}, (True, True, None, None)),
        ({"offensive": 1}, (True, None, None, None)),
        ({"hate": 0}, (None, False, None, None)),
        ({"offensive": 0, "spam": 1}, (False, False, False, True)),
        ({"spam": 1}, (None, None, None, True)),
    ],
)
def test_labels_are_inferred_only_between_offensive_and_categories_that_imply_it(fields, expected_labels):
    row = read_labels(Row(1, "post", fields), [category.name for category in CATEGORIES])
    assert row.infer_labels(CATEGORIES) == expected_labels
