import json
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError
from support.platform_records import build_commit_v1, build_commit_v2, build_status, build_stream_event
from support.store_fixture import CATEGORIES, build_statistics

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.messages.label import Label, expand_choice
from flagpost_stream.messages.post import derive_id
from flagpost_stream.messages.schemas import generate_schemas
from flagpost_stream.messages.topics import LABELS, POSTS, REVIEW, create_record_parser


def build_nested_object(depth):
    return {"in": build_nested_object(depth - 1)} if depth else 0


def test_published_schemas_are_current():
    directory = Path(__file__).parents[3] / "docs" / "schemas"
    assert {path.name: path.read_text() for path in directory.iterdir()} == generate_schemas(), (
        "run `make schemas`"
    )


LARGEST_POST = {"text": "é" * 32_768, "meta": build_nested_object(32)}


@pytest.mark.parametrize(
    ("record", "expected_post"),
    [
        ({"id": 7, "text": "hi", "likes": 3}, {"id": "7", "text": "hi"}),
        ({"id": None, "text": "hi"}, {"text": "hi"}),
        ({"id": "a", "deleted": True}, {"id": "a", "deleted": True}),
        (LARGEST_POST, LARGEST_POST),
        ({"text": "hi", "revision": 2**63}, {"text": "hi"}),
        ({"text": "hi", "meta": build_nested_object(33)}, {"text": "hi"}),
        ({"text": "hi", "meta": {"a": "b" * 70_000}}, {"text": "hi"}),
    ],
)
def test_valid_post_is_parsed(record, expected_post):
    assert create_record_parser(POSTS, {})(json.dumps(record)) == [expected_post]


@pytest.mark.parametrize(
    ("record", "expected_error"),
    [
        ({"id": "a"}, "text: Field required"),
        ({"text": None}, "text: Field required"),
        ({"text": 5}, "text: Input should be a valid string"),
        ({"text": "é" * 32_769}, "text: 65,538 bytes long"),
        ({"deleted": True}, "id: a deletion needs"),
    ],
)
def test_error_for_invalid_post_names_field(record, expected_error):
    with pytest.raises(ValidationError) as raised:
        create_record_parser(POSTS, {})(json.dumps(record))
    assert describe_error(raised.value).startswith(expected_error)


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"categories": {}},
        {"offensive": False, "hate": True},
        {"offensive": False, "categories": {"hate": True}},
        {"offensive": False, "categories": {"offensive": True}},
    ],
)
def test_empty_or_contradictory_label_is_rejected(fields):
    with pytest.raises(ValidationError, match="offensive"):
        LABELS.adapter.validate_python({"post_id": "a", **fields})


def test_derived_label_id_ignores_empty_categories():
    content = (
        '{"id":null,"post_id":"a","revision":null,"offensive":true,"hate":null,"moderator":null,'
        '"text":null,"lang":null,"author":null,"labelled_at":null}'
    )
    assert LABELS.assign_id(Label(post_id="a", offensive=True), "0:1").id == derive_id("0:1", content)


@pytest.mark.parametrize(
    ("choice", "expected_values"),
    [
        ("fine", {category.name: False for category in CATEGORIES}),
        ("offensive", {"offensive": True, "hate": False}),
        ("hate", {"offensive": True, "hate": True}),
        ("threat", {"offensive": True, "threat": True}),
        ("spam", {"spam": True}),
    ],
)
def test_choice_expands_to_category_values(choice, expected_values):
    assert expand_choice(choice, CATEGORIES) == expected_values


def test_unknown_choice_is_rejected():
    with pytest.raises(ValueError, match="must be one of fine, offensive"):
        expand_choice("rude", CATEGORIES)


def test_statistics_with_histograms_are_parsed_without_them():
    record = {
        "kind": "tally",
        "worker": "w",
        "sequence": 1,
        "at": "2027-01-02T10:00:00Z",
        "bundle": "a" * 64,
        "posts": {"en": 3},
        "flagged": {"en": 1},
        "histograms": {"en": {"offensive": [0] * 100}},
        "glimpses": {"en": [[True, 0.1]]},
    }
    (statistics,) = create_record_parser(REVIEW, {})(json.dumps(record))
    assert (statistics.posts, statistics.samples) == ({"en": 3}, [])


def test_score_vector_of_wrong_length_is_rejected():
    sample = {"language": "en", "scores": [0.1, 0.2], "uncorrected_scores": [0.1], "unknown_word_share": 0}
    with pytest.raises(ValidationError, match="needs 2 values"):
        build_statistics(1, 0, categories=("offensive", "spam"), samples=[sample])


FIELD_PATHS = {"id": "event.key", "text": "event.parts.0", "deleted": "event.gone"}


@pytest.mark.parametrize(
    ("record", "expected_post"),
    [
        ({"id": "e1", "event": {"key": 7, "parts": ["hi"]}}, {"id": "7", "text": "hi"}),
        ({"event": {"key": 7, "gone": True}}, {"id": "7", "deleted": True}),
        ({"id": "own", "text": "hi"}, {"id": "own", "text": "hi"}),
        (build_stream_event("delete", "7"), {"id": "7", "deleted": True}),
    ],
)
def test_field_paths_parse_custom_shape_and_built_in_shapes(record, expected_post):
    assert create_record_parser(POSTS, FIELD_PATHS)(json.dumps(record)) == [expected_post]


RECORDS = [
    build_commit_v1(1, "a"),
    build_commit_v2(1, "a", "update"),
    build_stream_event("update", build_status(1, "&#9;")),
    {"text": "a"},
]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.sampled_from(RECORDS), st.integers(0, 400), st.integers(0, 400), st.binary(max_size=6))
def test_corrupted_record_does_not_crash_post_parser(record, start, length, replacement):
    value = json.dumps(record).encode()
    corrupted_value = value[:start] + replacement + value[start + length :]
    with suppress(FlagpostError, ValidationError):
        for post in create_record_parser(POSTS, FIELD_PATHS)(corrupted_value):
            assert POSTS.adapter.validate_json(POSTS.adapter.dump_json(post)) == post
