import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import ValidationError

from flagpost_stream.messages.parsing import create_post_parser, extract_deletion, extract_posts, parse_object
from flagpost_stream.messages.post import PostFields
from flagpost_stream.messages.topics import POSTS

SOURCE = {"ts_ms": 1700}
ROW = {"pk": 7, "body": "hi"}


def test_site_community_and_parent_are_kept_and_site_is_part_of_key():
    post = {
        "id": "1",
        "text": "hi",
        "site": "a",
        "community": "b",
        "parent_post": {"text": "c", "author": "d"},
    }
    assert extract_posts(post) == [post]
    assert POSTS.get_key(post) == "a/1"


@pytest.mark.parametrize(
    "field", ["id", "site", "community", "parent_post", "lang", "author", "url", "deleted"]
)
@pytest.mark.parametrize("value", [["en"], {"name": "ada"}, "a" * 9000])
def test_malformed_optional_field_is_ignored(field, value):
    assert extract_posts({"text": "hi", field: value}) == [{"text": "hi"}]


def test_byte_order_mark_is_ignored():
    assert parse_object(b'\xef\xbb\xbf{"text": "hi"}') == {"text": "hi"}


@pytest.mark.parametrize("prefix", ["", "after.", "payload.after."])
@pytest.mark.parametrize(
    ("event", "expected_posts"),
    [
        ({"op": "c", "after": ROW}, [{"id": "7", "text": "hi"}]),
        ({"op": "r", "after": json.dumps(ROW)}, [{"id": "7", "text": "hi"}]),
        ({"op": "u", "before": {"pk": 7}, "after": ROW}, [{"id": "7", "text": "hi", "revision": 1700}]),
        ({"op": "u", "before": ROW, "after": ROW | {"likes": 1}}, []),
        ({"op": "u", "after": ROW | {"body": "__debezium_unavailable_value"}}, []),
        ({"op": "d", "before": ROW, "after": None}, [{"id": "7", "site": None, "deleted": True}]),
        ({"op": "t"}, []),
    ],
)
def test_debezium_event_is_post_edit_or_deletion(event, expected_posts, prefix):
    field_paths, event = {"id": f"{prefix}pk", "text": f"{prefix}body"}, event | {"source": SOURCE}
    for record in (event, {"schema": {}, "payload": event}):
        assert extract_posts(record, field_paths) == expected_posts


@pytest.mark.parametrize(
    ("key", "expected_fields"),
    [
        ("7", {}),
        ({"schema": {}, "payload": {"pk": 7}}, {}),
        ({"schema": {}, "payload": 7}, {}),
        ({"tenant": "a", "comment": 7}, {"site": "a"}),
    ],
)
def test_tombstone_key_names_deleted_post(key, expected_fields):
    deletion = extract_deletion(key, {"id": "comment", "site": "tenant"})
    assert deletion == {"id": "7", "deleted": True} | expected_fields


def test_tombstone_with_ambiguous_key_is_rejected():
    with pytest.raises(ValidationError, match="a deletion needs the id"):
        extract_deletion({"thread": 1, "comment": 7}, {})


JSON_VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "7", "true", "hi"]),
    lambda values: (
        st.lists(values, max_size=2) | st.dictionaries(st.sampled_from(["id", "text", "other"]), values)
    ),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=300)
@given(
    st.dictionaries(st.sampled_from([*PostFields.__annotations__, "other"]), JSON_VALUES, max_size=4).filter(
        lambda fields: not {"id", "deleted"} <= fields.keys()
    )
)
def test_single_pass_parser_agrees_with_general_one(fields):
    parse_posts = create_post_parser({})
    parse_posts(b'{"text": "a simple post"}')
    value = json.dumps({"id": "1"} | fields | {"text": "hi"}).encode()
    assert repr(parse_posts(value)) == repr(extract_posts(parse_object(value)))
