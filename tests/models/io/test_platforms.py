"""Adapters from platforms' JSON records to posts."""

import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support.platform_records import (
    DID,
    URI,
    build_commit_v1,
    build_commit_v2,
    build_status,
    build_stream_event,
)

from flagpost.errors import FlagpostError
from flagpost.io.platforms import MARKER_KEYS, adapt_record
from flagpost.names import MAX_TEXT_BYTES

IMAGES = {"$type": "app.bsky.embed.images", "images": [{"alt": "a fox"}, {"alt": ""}]}
LINK = {"external": {"title": "News", "description": "of today"}}
X_EDIT = {"id": "12", "text": "Fish &amp; ch…", "edit_history_tweet_ids": ["11", "12"], "author_id": "7"}
TWEET = {"id": 2**60, "id_str": "13", "text": "The st…", "user": {"id_str": "7"}}
LONG_TWEET = TWEET | {"truncated": True, "extended_tweet": {"full_text": "The start &lt;3"}}
COMMENT = {"id": "c1", "body": "&gt; so\n\nno", "subreddit": "a", "author": "ada", "edited": False}
SUBMISSION = {"id": "c1", "title": "Title", "selftext": "More", "url": "https://elsewhere.example"}


def build_listing(*things):
    return {"kind": "Listing", "data": {"children": [{"kind": kind, "data": data} for kind, data in things]}}


def expect_post(post_id, text, revision=None):
    return post_id, text, revision


def expect_deletion(post_id, revision=None):
    return post_id, None, revision


CASES = {
    "bluesky v1": (build_commit_v1(1, "Più sole"), [expect_post(URI + "1", "Più sole")]),
    "bluesky v2": (build_commit_v2(1, "Più sole"), [expect_post(URI + "1", "Più sole")]),
    "bluesky edit": (build_commit_v2(1, "New", "update"), [expect_post(URI + "1", "New", 1724171495793000)]),
    "bluesky deletion": (build_commit_v1(1, None, "delete"), [expect_deletion(URI + "1", 1724171495793000)]),
    "bluesky images": (build_commit_v1(1, "", embed=IMAGES), [expect_post(URI + "1", "a fox")]),
    "bluesky gallery": (
        build_commit_v1(1, "A", embed={"items": [{"alt": "B"}]}),
        [expect_post(URI + "1", "A\nB")],
    ),
    "bluesky video": (
        build_commit_v1(1, "A", embed={"alt": "B"}, tags=["c"]),
        [expect_post(URI + "1", "A\nB\n#c")],
    ),
    "bluesky quote": (
        build_commit_v1(1, "A", embed={"media": LINK}),
        [expect_post(URI + "1", "A\nNews\nof today")],
    ),
    "bluesky like": ({"did": DID, "time_us": 1, "commit": {"collection": "app.bsky.feed.like"}}, []),
    "bluesky identity": ({"did": DID, "time_us": 1, "kind": "identity", "identity": {"seq": 5}}, []),
    "bluesky error": ({"$type": "error", "error": "ConsumerTooSlow"}, []),
    "bluesky reused key": (
        build_commit_v1(1, "A", key="3k25zusnsfck2"),
        [expect_post(URI + "3k25zusnsfck2", "A", 1724171495793000)],
    ),
    "bluesky new key": (
        build_commit_v1(1, "A", key="3l25zusnsaaa2"),
        [expect_post(URI + "3l25zusnsaaa2", "A")],
    ),
    "bluesky deleted account": (
        {"did": DID, "time_us": 1, "kind": "account", "account": {"status": "deleted"}},
        [expect_deletion(f"at://{DID}")],
    ),
    "bluesky deactivated account": ({"did": DID, "time_us": 1, "account": {"status": "deactivated"}}, []),
    "mastodon webhook": (
        {"event": "status.created", "object": build_status(1, "A")},
        [expect_post("1", "A")],
    ),
    "mastodon direct webhook": (
        {"event": "status.updated", "object": build_status(1, "A", visibility="direct")},
        [],
    ),
    "mastodon account webhook": ({"event": "account.created", "created_at": "", "object": {}}, []),
    "mastodon mention": (
        build_stream_event("notification", {"type": "mention", "status": build_status(1, "A")}),
        [expect_post("1", "A")],
    ),
    "mastodon favourite": (
        build_stream_event("notification", {"type": "favourite", "status": build_status(1, "A")}),
        [],
    ),
    "x twarc": (
        {"id": "1", "text": "A", "author_id": "7", "author": {"id": "7"}}
        | {"referenced_tweets": [{"type": "retweeted", "id": "2", "text": "Whole"}]},
        [expect_post("1", "Whole")],
    ),
    "x empty page": ({"meta": {"result_count": 0}}, []),
    "x limit": ({"limit": {"track": 5}}, []),
    "x compliance deletion": ({"data": {"delete": {"tweet": {"id": "13"}}}}, [expect_deletion("13")]),
    "x compliance notice": ({"data": {"user_protect": {"user": {"id": "7"}}}}, []),
    "x batch compliance": (
        {"id": "13", "action": "delete", "created_at": "2026-01-01", "reason": "deleted"},
        [expect_deletion("13")],
    ),
    "x v1.1 search": ({"statuses": [LONG_TWEET]}, [expect_post("13", "The start <3")]),
    "reddit morechildren": (
        {"json": {"errors": [], "data": {"things": [{"kind": "t1", "data": {"id": "c1", "body": "A"}}]}}},
        [expect_post("t1_c1", "A")],
    ),
    "youtube comment": ({"id": "U1", "snippet": {"textDisplay": "A<br>&amp;"}}, [expect_post("U1", "A\n&")]),
    "youtube empty page": ({"kind": "youtube#commentThreadListResponse", "items": []}, []),
    "mastodon status": (
        build_status(1, "Tea &amp; <span>ca</span>ke<br>&lt;b&gt;"),
        [expect_post("1", "Tea & cake\n<b>")],
    ),
    "mastodon warning": (build_status(1, "B", spoiler_text="A & <"), [expect_post("1", "A & <\nB")]),
    "mastodon attachments": (
        build_status(
            1, "A", poll={"options": [{"title": "B"}]}, media_attachments=[{}, {"description": "C"}]
        ),
        [expect_post("1", "A\nB\nC")],
    ),
    "mastodon numeric id": (build_status(1, "A", id=1), [expect_post("1", "A")]),
    "mastodon boost": (build_status(2, "", reblog=build_status(1, "A")), [expect_post("2", "A")]),
    "mastodon edit": (
        build_stream_event("status.update", build_status(1, "A", edited_at="2026-09-21T14:13:20.5Z")),
        [expect_post("1", "A", 1790000000500)],
    ),
    "mastodon deletion": (build_stream_event("delete", "1"), [expect_deletion("1")]),
    "mastodon other event": ({"stream": ["user"], "event": "filters_changed"}, []),
    "x edit": ({"data": X_EDIT}, [expect_post("11", "Fish & ch…", 1)]),
    "x note": (X_EDIT | {"note_tweet": {"text": "Whole"}}, [expect_post("11", "Whole", 1)]),
    "x names of 2026": (
        {"data": {"id": "2", "text": "Wh…", "edit_history_post_ids": ["2"], "note_post": {"text": "Whole"}}},
        [expect_post("2", "Whole")],
    ),
    "x retweet": (
        {
            "data": {"id": "2", "text": "RT Wh…", "referenced_tweets": [{"type": "retweeted", "id": "1"}]},
            "includes": {"tweets": [{"id": "1", "text": "Whole"}]},
            "matching_rules": [],
        },
        [expect_post("2", "Whole")],
    ),
    "x page": (
        {"data": [X_EDIT, {"id": "3", "text": "B"}]},
        [expect_post("11", "Fish & ch…", 1), expect_post("3", "B")],
    ),
    "x disconnection": ({"errors": [{"title": "operational-disconnect"}]}, []),
    "x v1.1": (LONG_TWEET, [expect_post("13", "The start <3")]),
    "x v1.1 retweet": (
        TWEET | {"id_str": "14", "retweeted_status": LONG_TWEET},
        [expect_post("14", "The start <3")],
    ),
    "x archive": ({"tweet": {"id_str": "13", "full_text": "A"}}, [expect_post("13", "A")]),
    "x deletion": ({"delete": {"status": {"id_str": "13"}}}, [expect_deletion("13")]),
    "reddit dump": (COMMENT | {"created_utc": "1790000000"}, [expect_post("t1_c1", "> so\n\nno")]),
    "reddit edit": (COMMENT | {"body": "A", "edited": 1790000000.0}, [expect_post("t1_c1", "A", 1790000000)]),
    "reddit removal": (COMMENT | {"body": "[removed]"}, [expect_deletion("t1_c1")]),
    "reddit title with deleted body": (
        SUBMISSION | {"selftext": "[deleted]"},
        [expect_post("t3_c1", "Title")],
    ),
    "reddit thread": (
        build_listing(
            ("t3", SUBMISSION),
            ("t1", {"id": "c1", "body": "A", "replies": build_listing(("t1", {"id": "c2", "body": "B"}))}),
            ("more", {"id": "c3"}),
        ),
        [expect_post("t3_c1", "Title\nMore"), expect_post("t1_c1", "A"), expect_post("t1_c2", "B")],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_platform_record_yields_expected_posts(name):
    record, expected_posts = CASES[name]
    assert not MARKER_KEYS.isdisjoint(record)
    assert [
        (post["id"], post.get("text"), post.get("revision")) for post in adapt_record(record)
    ] == expected_posts


@pytest.mark.parametrize(
    ("record", "expected_metadata"),
    [
        (build_commit_v1(1, "A", langs=["it", "en"]), ("it", DID, f"https://bsky.app/profile/{DID}/post/1")),
        (build_status(1, "A"), ("en", "ada@example.org", "https://example.org/@ada/1")),
        (X_EDIT | {"lang": "de"}, ("de", "7", "https://x.com/i/status/12")),
        (COMMENT | {"permalink": "/r/a/c1/"}, (None, "ada", "https://www.reddit.com/r/a/c1/")),
        (SUBMISSION | {"author": "[deleted]"}, (None, None, None)),
    ],
)
def test_post_keeps_language_author_and_url(record, expected_metadata):
    (post,) = adapt_record(record)
    assert (post["lang"], post["author"], post["url"]) == expected_metadata


@pytest.mark.parametrize(
    "record",
    [
        {"id": "1", "text": "A &amp; B", "subreddit": "a", "body": "B", "kind": "t1", "event": "delete"},
        {"id": "1", "id_str": "one", "text": "A", "author": "ada"},
        {"event": "comment.created", "payload": {"body": "A"}},
        {"event": "delete", "payload": "1"},
        {"data": {"id": "1", "text": "A"}},
        {"id": "1", "body": "A"},
        {"id": "1", "subreddit": "a", "title": "The thread", "comment": "A"},
        {"id": "1", "deleted": True, "account": "a"},
    ],
)
def test_other_record_is_not_adapted(record):
    assert adapt_record(record) is None


def test_invalid_optional_fields_do_not_reject_post():
    record = build_commit_v1(1, "Abuse", langs=["x" * 99], createdAt={}, tags=7, embed={"alt": "é" * 99_999})
    (post,) = adapt_record(record)
    assert post["text"].startswith("Abuse\néé")
    assert len(post["text"].encode()) == MAX_TEXT_BYTES
    assert (post["lang"], post["created_at"]) == (None, None)


def test_record_without_required_text_raises():
    with pytest.raises(FlagpostError, match="Bluesky JSON, but has no string 'text'"):
        adapt_record(build_commit_v1(1, 5))


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=9),
    lambda children: (
        st.lists(children, max_size=2) | st.dictionaries(st.sampled_from(["id", "text"]), children)
    ),
    max_leaves=3,
)


def walk_entries(value):
    for key in range(len(value)) if isinstance(value, list) else value if isinstance(value, dict) else ():
        yield value, key
        yield from walk_entries(value[key])


@settings(derandomize=True, deadline=None, max_examples=15)
@given(ANY_JSON)
def test_arbitrary_nested_value_raises_only_flagpost_error(value):
    for record, _ in CASES.values():
        record = json.loads(json.dumps(record))
        for container, key in list(walk_entries(record)):
            original_value, container[key] = container[key], value
            with suppress(FlagpostError):
                assert all(isinstance(post["id"], str) for post in adapt_record(record) or ())
            container[key] = original_value
