"""Reading platforms' exports, and refusing structured input that has no parser."""

import gzip
import io
import json
import zipfile
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from flagpost.errors import FlagpostError
from flagpost.files import Rejected, Row, read_posts
from flagpost.io import json_document

EXPORTS = {path.name: path.read_text() for path in sorted((Path(__file__).parent / "exports").iterdir())}
MORON = "@member2 you are a moron"


@pytest.fixture(scope="module")
def read_records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("exports")

    def write_and_read(content, name="export", **options):
        content = json.dumps(content) if isinstance(content, dict | list) else content
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [record for batch in read_posts(directory / name, **options) for record in batch]

    return write_and_read


def get_values(rows, *paths):
    return [(row.text, *map(row.get, paths)) for row in rows]


def build_zip(members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(
    ("name", "row_count", "second_post"),
    [
        ("disqus.xml", 4, ("Trottel", "Reader 1", "2026-03-01T10:00:00Z")),
        ("meta-message_1.json", 12, ("Du blöde Kuh", "Member A", "2026-03-01T10:00:00.001000+00:00")),
        ("telegram-account-result.json", 3, (MORON, "user103", "2026-03-01T10:00:00+00:00")),
        ("telegram-result.json", 3, (MORON, "user103", "2026-03-01T10:00:00+00:00")),
        ("whatsapp-chat.txt", 4, ("Trottel", "Ben Muster", "2026-03-01T10:02:00")),
        ("wordpress.xml", 4, ("Trottel", "Reader 1", "2026-03-01T10:00:00+00:00")),
        ("x-archive-tweets.js", 3, ("Was soll das?\nTrottel", None, "2026-03-01T10:00:00+00:00")),
        (
            "youtube-commentThreads.json",
            3,
            ("Shut up, you stupid moron.", "@viewer0", "2026-03-01T10:00:00Z"),
        ),
        ("yt-dlp.info.json", 1, ("you are a moron", "@v", None)),
    ],
)
def test_export_yields_its_posts_under_any_name(read_records, name, row_count, second_post):
    rows = read_records(EXPORTS[name], name)
    assert len(rows) == len({row.id for row in rows if row.id}) == row_count
    assert get_values(rows, "author", "created_at")[:2][-1] == second_post
    assert read_records(gzip.compress(("\ufeff" + EXPORTS[name].replace("\n", "\r\n")).encode())) == rows


@pytest.mark.parametrize("text_column", [None, "snippet.topLevelComment.snippet.textOriginal"])
def test_youtube_replies_are_read_with_their_parent(read_records, text_column):
    rows = read_records(EXPORTS["youtube-commentThreads.json"], text_column=text_column)
    assert rows[1].get("parent_post") == {"id": "Ug1", "text": "Lovely video, thanks.", "author": "@viewer1"}


def build_chat(chat_id, message_count):
    messages = [
        {"id": index, "type": "message", "date": "2026", "from": "A", "text": ["n", {"text": str(index)}]}
        | ({"reply_to_message_id": index - 1} if index > 1 else {})
        for index in range(1, message_count + 1)
    ]
    return {"name": "Bikes", "type": "private_group", "id": chat_id, "messages": messages}


COMMENTS = [
    {"id": str(index), "text": f"n{index}", "parent": index - 1 or "root"} for index in range(1, 9001)
]
METADATA = [{"url": "x" * 100}] * 3000
LARGE_DOCUMENTS = {
    "telegram": {
        "contacts": {"list": METADATA},
        "chats": {"list": [build_chat(1, 2), build_chat(2, 5000), build_chat(3, 2)]},
        "left_chats": {"list": [build_chat(4, 2)]},
    },
    "yt-dlp": {"id": "v", "formats": METADATA, "comments": COMMENTS, "chapters": [{"title": "A"}]},
    "meta": {
        "messages": [{"sender_name": "A", "timestamp_ms": index, "content": "Ã¶"} for index in range(9000)]
    },
    "wrapper": {"message": "ok", "data": COMMENTS, "users": METADATA},
}


@pytest.mark.parametrize("name", LARGE_DOCUMENTS)
def test_streamed_document_equals_document_that_is_read_whole(read_records, monkeypatch, name):
    content = json.dumps(LARGE_DOCUMENTS[name], indent=1)
    expected_rows = read_records(content)
    monkeypatch.setattr(json_document, "MAX_ITEM_CHARS", 100_000)
    rows = read_records(content)
    assert len(rows) > 5000
    assert [(row.text, row.fields) for row in rows] == [(row.text, row.fields) for row in expected_rows]
    assert rows[-1].line > rows[0].line


def test_streamed_list_reports_items_without_text(read_records, monkeypatch):
    monkeypatch.setattr(json_document, "MAX_ITEM_CHARS", 100_000)
    records = read_records(json.dumps({"data": [{"text": None}] * 30_000 + COMMENTS}, indent=1))
    assert any(
        "items from this line on have no text" in record.reason
        for record in records[:9000]
        if type(record) is Rejected
    )
    assert sum(type(record) is Row for record in records) == len(COMMENTS)


@pytest.mark.parametrize(
    "item",
    [
        {"text": "a", "numbers": [0] * 200_000},
        {"numbers": [{}] * 200_000, "text": "a"},
        {"comments": [{"text": "a", "links": METADATA}]},
        {str(index): 0 for index in range(50_000)},
    ],
)
def test_oversized_item_is_refused(read_records, monkeypatch, item):
    monkeypatch.setattr(json_document, "MAX_ITEM_CHARS", 100_000)
    with pytest.raises(FlagpostError, match="line 1 is over the limit of 100,000"):
        read_records(f"[{json.dumps(item, indent=0)}]")


def test_telegram_ids_and_parents_are_per_chat(read_records):
    poll = {"id": 3, "type": "message", "date": "", "from": None, "text": ""}
    chats = [build_chat(1, 2), build_chat(2, 2)]
    chats[1]["messages"] += [poll | {"poll": {"question": "Q", "answers": [{"text": "A"}]}}, poll | {"id": 4}]
    assert get_values(
        read_records({"chats": {"list": chats}}), "id", "parent_post.id", "parent_post.text"
    ) == [
        ("n1", "1/1", None, None),
        ("n2", "1/2", "1/1", "n1"),
        ("n1", "2/1", None, None),
        ("n2", "2/2", "2/1", "n1"),
        ("Q\nA", "2/3", None, None),
    ]


@pytest.mark.parametrize(
    "document",
    [
        {
            "comments_v2": [
                {"timestamp": 10**9, "data": [{"comment": {"comment": "blÃ¶d"}}]},
                {"timestamp": 10**9, "title": "A"},
            ]
        },
        [
            {
                "timestamp": 10**9,
                "data": [{"post": "blÃ¶d"}, {"update_timestamp": 10**9}],
                "title": "A posted.",
            }
        ],
        [{"string_map_data": {"Kommentar": {"value": "blÃ¶d"}, "Zeit": {"timestamp": 10**9}}}],
        [{"media": [{"uri": "a.jpg", "creation_timestamp": 10**9, "title": "blÃ¶d"}]}],
        {"messages": [{"senderName": "A", "timestamp": 10**12, "text": "blöd"}]},
        {
            "messages": [
                {"sender_name": "A", "timestamp_ms": 10**12, "content": content}
                for content in ("blÃ¶d", "Liked a message")
            ]
        },
    ],
)
def test_meta_shapes_are_decoded(read_records, document):
    assert get_values(read_records(document), "created_at") == [("blöd", "2001-09-09T01:46:40+00:00")]


def test_nested_replies_of_any_post_are_read(read_records):
    rows = read_records(
        {"id": 1, "body": "A", "replies": [{"id": 2, "body": "B", "replies": [{"body": "C"}]}]}
    )
    assert get_values(rows, "parent_post.text") == [("A", None), ("B", "A"), ("C", "B")]


def build_archive_file(name, items):
    return f"window.YTD.{name} = {json.dumps(items, indent=2)}"


def build_tweet(tweet_id, text, **fields):
    return {
        "tweet": {"id_str": tweet_id, "full_text": text, "created_at": "Sun Mar 01 10:00:00 +0000 2026"}
        | fields
    }


X_ARCHIVE = {
    "account.js": build_archive_file("account.part0", [{"account": {"accountId": "7"}}]),
    "tweets.js": build_archive_file(
        "tweets.part0",
        [
            build_tweet("2", "@ada A long… https://t.co/a", in_reply_to_status_id_str="1"),
            build_tweet("1", "A"),
        ],
    ),
    "tweets-part1.js": build_archive_file("tweets.part1", [build_tweet("3", "B &amp; C")]) + ";",
    "note-tweet.js": build_archive_file(
        "note_tweet.part0",
        [
            {
                "noteTweet": {
                    "noteTweetId": "9",
                    "createdAt": "2026-03-01T10:00:01Z",
                    "core": {"text": "A long post"},
                }
            }
        ],
    ),
    "like.js": build_archive_file("like.part0", [{"like": {"fullText": "D"}}]),
}


def test_x_archive_is_completed_from_its_other_files(read_records, tmp_path):
    expected_values = [("A long post", "2", "7", "A"), ("A", "1", "7", None), ("B & C", "3", "7", None)]
    for name, text in X_ARCHIVE.items():
        (tmp_path / name).write_text(text)
    (tmp_path / "all.js").write_text(X_ARCHIVE["tweets.js"] + X_ARCHIVE["tweets-part1.js"])
    assert (
        get_values(next(read_posts(tmp_path / "all.js")), "id", "author", "parent_post.text")
        == expected_values
    )
    rows = read_records(build_zip({f"data/{name}": text for name, text in X_ARCHIVE.items()}))
    assert sorted(get_values(rows, "id", "author", "parent_post.text")) == sorted(expected_values)


@pytest.mark.parametrize(
    ("start", "created_at"),
    [
        ("3/21/26, 9:05\u202fPM - ", "2026-03-21T21:05:00"),
        ("21/03/2026, 12:05 a. m. - ", "2026-03-21T00:05:00"),
        ("21/03/2026 à 21:05 - ", "2026-03-21T21:05:00"),
        ("21.03.26,\xa021:05\xa0-\xa0", "2026-03-21T21:05:00"),
        ("21-03-2026 21:05 - ", "2026-03-21T21:05:00"),
        ("21.03.26, 9:05 abends - ", "2026-03-21T21:05:00"),
        ("2026/3/21 下午9:05 - ", "2026-03-21T21:05:00"),
        ("[21.03.26, 21:05:07] ", "2026-03-21T21:05:07"),
        ("\u200e[3/21/26, 9:05:07\u202fPM] ~\u202f", "2026-03-21T21:05:07"),
        ("[21.3.2026 klo 21.05.07] ", "2026-03-21T21:05:07"),
        ("01/02/26, 21:05 - ", "01/02/26, 21:05"),
    ],
)
def test_whatsapp_layouts_and_locales(read_records, start, created_at):
    rows = read_records(f"{start}Ada: note: one\n\ntwo\n")
    assert get_values(rows, "author", "created_at") == [("note: one\n\ntwo", "Ada", created_at)]


def test_whatsapp_date_order_follows_later_message(read_records):
    rows = read_records("1/2/26, 21:05 - Ada: a\n1/13/26, 21:05 - Ada: b\n")
    assert rows[0].get("created_at") == "2026-01-02T21:05:00"


def test_whatsapp_notices_are_skipped_and_repeats_have_distinct_ids(read_records):
    bodies = [
        'Ada changed the group name to "Ride: Sunday"',
        "Bikes: \u200eMessages and calls are end-to-end encrypted.",
        "Ada: <Media omessi>",
        "Ada: This message was deleted",
        "Ada: IMG-20260321-WA0001.jpg (file attached)\ncaption",
        "Ada: caption \u200eimage omitted",
        'Ben "B" M: <you idiot> <Diese Nachricht wurde bearbeitet.>',
        "Ada: said\n[21.03.26, 21:05:07] Ben: pasted",
    ]
    rows = read_records(build_zip({"_chat.txt": "".join(f"21.03.26, 21:05 - {body}\n" for body in bodies)}))
    assert [row.text for row in rows] == [
        "caption",
        "caption",
        "<you idiot>",
        "said\n[21.03.26, 21:05:07] Ben: pasted",
    ]
    assert rows[0].id != rows[1].id


def test_disqus_reads_replies_and_moderated_posts(read_records):
    content = EXPORTS["disqus.xml"].replace("<p>Sei un cretino</p>", "").replace("false", "true")
    content = content.replace('"11">', '"11"><parent dsq:id="10"/><isSpam>true</isSpam>')
    assert get_values(read_records(content), "meta.status", "parent_post.author") == [
        ("Nice article, thanks.", "deleted", None),
        ("Trottel", "spam", "Reader 0"),
        ("idiot", "deleted", None),
    ]


def test_wordpress_tolerates_prefixes_and_control_characters(read_records):
    content = "\n" + EXPORTS["wordpress.xml"].replace("1.2/", "1.0/").replace("Trottel", "a\x0b<b>&amp;</b>")
    content = content.replace(
        ">11</wp:comment_id>", ">11</wp:comment_id><wp:comment_parent>10</wp:comment_parent>"
    )
    content = content.replace(
        ">12</wp:comment_id>", ">12</wp:comment_id><wp:comment_type>pingback</wp:comment_type>"
    )
    first, reply, rejected = read_records(content.replace("wp:", "ns0:").encode().replace(b"idiot", b"\xf6"))
    assert (reply.text, reply.get("parent_post.text")) == ("a &", first.text)
    assert "--encoding" in rejected.reason


REFUSED_INPUTS = {
    "declares entities": '<!DOCTYPE rss [<!ENTITY a "b"><!ENTITY c "&a;&a;">]><rss>&c;</rss>',
    "root <comments>": "<comments>\n<comment>A</comment></comments>",
    "has no comments": "<rss><channel><item><title>A</title></item></channel></rss>",
    "may be truncated": EXPORTS["disqus.xml"][:-12],
    "8,388,608 characters": "<disqus><post><message>" + "a" * 12_000_000,
    "100,000 nested elements": "<disqus><post>" + "<a/>" * 100_001,
    "64 levels": "<disqus>" + "<a>" * 99,
    "it is HTML": "<!DOCTYPE html>\n<html></html>",
    "it is YAML": "- id: 1\n  text: A\n",
    "SQL dump": "-- MySQL dump 10.13\n",
    "SQLite database": "SQLite format 3\0",
    "no 'text' column in 'id,words'": "id,words\n1,hello\n",
    "no message has an author": "01.03.26, 10:00 - started\n",
    "message on line 1 is over": "01.03.26, 10:00 - A: b" + f"\n{'c' * 999}" * 1100,
    "header or a post": "Message;you stupid idiot\nPost;go away now\n",
    "not a valid .xlsx workbook or export": build_zip({"a.txt": "A"}),
}


@pytest.mark.parametrize("cause", REFUSED_INPUTS)
def test_structured_input_is_refused_with_its_cause(read_records, cause):
    with pytest.raises(FlagpostError, match=cause):
        read_records(REFUSED_INPUTS[cause])


@pytest.mark.parametrize(
    "text",
    [
        "Message;you stupid idiot",
        "Message;idiot",
        "<3 you",
        "<b>hi</b>",
        "[1] see [2]",
        "x = [1]",
        "well,hello",
    ],
)
def test_post_that_resembles_structure_is_a_line(read_records, text):
    assert get_values(read_records(f"{text}\n")) == [(text,)]
    assert get_values(read_records(f"{text}\nsecond post\n")) == [(text,), ("second post",)]


@pytest.mark.parametrize(
    "content", ['["a"]', "Title\nid,text\n1,a\n", "id, text\n1, a\n", "Comment;Thread\na;b\n"]
)
def test_unnamed_structured_input_is_detected(read_records, content):
    assert get_values(read_records(content)) == [("a",)]


@settings(derandomize=True, deadline=None, max_examples=150)
@given(
    st.sampled_from(list(EXPORTS.values())),
    st.floats(0, 1),
    st.sampled_from(["null", "[]", "{}", "[1]", "[{}]", "1e999", '"\\ud800"', "\udcff", "<", "&", ""]),
)
def test_corrupt_export_raises_only_flagpost_error(read_records, content, fraction, replacement):
    lines = content.split("\n")
    index = int(fraction * (len(lines) - 1))
    lines[index] = f"{lines[index].partition(':')[0]}: {replacement}{',' * lines[index].endswith(',')}"
    with suppress(FlagpostError):
        read_records("\n".join(lines).encode(errors="surrogateescape"))
