"""Reading posts from files in each format."""

import csv
import gzip
import io
import json
import os
import sys
import tracemalloc
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from openpyxl import Workbook
from support.platform_records import build_status

from flagpost.errors import FlagpostError
from flagpost.files import Rejected, Row, labelled, read_posts
from flagpost.io import json_document, workbook
from flagpost.io.lines import MAX_RECORD_CHARS
from flagpost.io.reader import PostReader
from flagpost.names import MAX_TEXT_BYTES

EXPECTED_POSTS = [("Schönes Wetter", {"id": "1", "lang": "de"}), ("well, hello", {"id": "2", "lang": "en"})]
CSV = 'id,text,lang\n1,Schönes Wetter,de\n2,"well, hello",en\n'
JSONL = '{"id":"1","text":"Schönes Wetter","lang":"de"}\n{"id":"2","text":"well, hello","lang":"en"}\n'


@pytest.fixture(scope="module")
def read_records(tmp_path_factory):
    directory = tmp_path_factory.mktemp("files")

    def write_and_read(name, content, **options):
        (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [record for batch in read_posts(directory / name, **options) for record in batch]

    return write_and_read


def summarise_records(records):
    """Return the text of each row and the line number of each rejection in `records`."""
    return [record.text if isinstance(record, Row) else record.line for record in records]


def build_workbook(**sheets):
    book, content = Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


def rewrite_workbook(content, transform):
    """Return the workbook `content` with `transform` applied to each zip member."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(output, "w") as destination:
        for name in source.namelist():
            destination.writestr(name, transform(source.read(name)))
    return output.getvalue()


OBJECTS = [json.loads(line) for line in JSONL.splitlines()]
CELLS = [["ID", "Tweet", "Language"], [1, "Schönes Wetter", "de"], [], [2.0, "well, hello", "en"]]
FILE_VARIANTS = {
    "array.json": json.dumps(OBJECTS),
    "indented-array-without-a-name": "\ufeff" + json.dumps(OBJECTS, indent=2).replace("\n", "\r\n"),
    "array.jsonl": json.dumps(OBJECTS),
    "lines.json": JSONL,
    "indented-objects.json": "".join(json.dumps(post, indent=1) for post in OBJECTS),
    "wrapped.json": json.dumps({"count": 2, "comments": OBJECTS, "users": [{"name": "ada"}]}),
    "wrapped-and-indented.json": json.dumps({"data": OBJECTS}, indent=2),
    "clean.xlsx": build_workbook(Posts=CELLS),
    "titled-beside-notes.xlsx": build_workbook(
        Notes=[["Exported by", "Support"]], Posts=[["Posts of March"], [], *CELLS]
    ),
    "wrong-size.xlsx": rewrite_workbook(
        build_workbook(Posts=CELLS), lambda member: member.replace(b'"A1:C4"', b'"A1"')
    ),
    "clean.csv": CSV,
    "clean.jsonl": JSONL,
    "clean.tsv": "id\ttext\tlang\n1\tSchönes Wetter\tde\n2\twell, hello\ten",
    "compressed.csv.gz": gzip.compress(CSV.encode()),
    "compressed-without-a-name": gzip.compress(JSONL.encode()),
    "table-without-a-name": CSV,
    "windows.CSV": "\ufeff" + CSV.replace("\n", "\r\n"),
    "windows.jsonl": "\ufeff" + JSONL.replace("\n", "\r\n\r\n"),
    "carriage-returns.csv": CSV.replace("\n", "\r"),
    "semicolons.csv": "sep=;\nID;Comment ;Language;\n1;Schönes Wetter;de;\n;;;\n\n2;well, hello;en;\n",
    "titled.csv": "Posts of March,,\nExported by,Support\n\n" + CSV,
    "padded.csv": 'id, text, lang\n1, Schönes Wetter, de\n2, "well, hello", en\n',
    "quoted.tsv": '"id"\t"text"\t"lang"\n"1"\t"Schönes Wetter"\t"de"\n"2"\t"well, hello"\t"en"\n',
    "ids-with-a-point.csv": CSV.replace("1,", "1.0,"),
    "numeric-ids.jsonl": JSONL.replace('"1"', "1").replace('"2"', "2.0").replace("text", "Text"),
}


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variants_yield_the_same_posts(read_records, name):
    assert [(row.text, row.fields) for row in read_records(name, FILE_VARIANTS[name])] == EXPECTED_POSTS


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encoding_option_decodes_other_encodings(read_records, encoding):
    assert read_records("posts.csv", CSV.encode(encoding), encoding=encoding) == read_records(
        "posts.csv", CSV
    )


def test_undecodable_multiline_record_is_rejected_once(read_records):
    records = read_records("posts.csv", 'text\n"schön\nwar es"\nfine\n'.encode("cp1252"))
    assert summarise_records(records) == [2, "fine"]
    assert "--encoding" in records[0].reason


def test_plain_text_rows_keep_their_line_numbers(read_records):
    rows = read_records("posts.txt", 'Comment, please\n\n"quoted"\none\u2028post\n')
    assert rows == [Row(1, "Comment, please", {}), Row(3, '"quoted"', {}), Row(4, "one\u2028post", {})]


def test_format_and_text_column_options_override_detection(read_records):
    assert summarise_records(read_records("posts.csv", "id,text\n", format="lines")) == ["id,text"]
    assert summarise_records(
        read_records("posts.csv", "text,Reply Body\na,b\n", text_column="reply body")
    ) == ["b"]


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        pytest.param('{"text": "cut', "not valid JSON", id="truncated"),
        pytest.param('{"text": "a", "id": 1.23457e+17}', "has been rounded", id="rounded id"),
        pytest.param("[1]", "not a JSON object", id="array"),
        pytest.param('{"id": 1}', "no 'text' field", id="no text"),
        pytest.param('{"text": null}', "not a string", id="null"),
        pytest.param(r'{"text": "\ud83d"}', "lone surrogate", id="leading surrogate"),
        pytest.param(r'{"text": "a", "id": "\ude00"}', "lone surrogate", id="trailing surrogate"),
        pytest.param('{"text": "a", "meta": ' + "[" * 5000, "not valid JSON", id="deep"),
        pytest.param(json.dumps({"text": "é" * (MAX_TEXT_BYTES // 2 + 1)}), "65,538 bytes", id="long text"),
        pytest.param(json.dumps({"text": "a", "meta": "a" * 2 * MAX_RECORD_CHARS}), "limit", id="long line"),
    ],
)
def test_reading_continues_after_invalid_record(read_records, line, reason):
    records = read_records("posts.jsonl", f'{{"text": "before"}}\n{line}\n{{"text": "after"}}\n')
    assert summarise_records(records) == ["before", 2, "after"]
    assert reason in records[1].reason


def test_text_of_maximum_length_is_accepted(read_records):
    text = "\x01" * MAX_TEXT_BYTES
    assert summarise_records(read_records("posts.jsonl", json.dumps({"text": text}))) == [text]


def test_literal_quotes_in_tsv_are_text(read_records):
    texts = ['"never closed', "plain", 'closes it"', '"Yes" she said', '"whole"', '"', '"last']
    content = "id\ttext\n" + "".join(f"{number}\t{text}\n" for number, text in enumerate(texts))
    assert summarise_records(read_records("posts.tsv", content)) == texts


def test_literal_quotes_do_not_join_rows_across_blank_line(read_records):
    assert summarise_records(read_records("posts.tsv", 'id\ttext\n1\t"a\n\n2\tb"\n')) == ['"a', 'b"']


def test_quoted_tsv_cells_are_unquoted(read_records):
    content = 'id\ttext\n1\t"say ""hi"""\n2\t"two\nlines"\n3\t"a\ttab"\t\n'
    assert summarise_records(read_records("posts.tsv", content)) == ['say "hi"', "two\nlines", "a\ttab"]


@pytest.mark.parametrize(
    ("remaining_lines", "texts"), [("2,b\n3,c\n", ["b", "c"]), ('2,b\n3,"c\nd"\n4,e\n', ["b", "c\nd", "e"])]
)
def test_unclosed_quote_rejects_only_its_row(read_records, remaining_lines, texts):
    records = read_records("posts.csv", 'id,text\n1,"open\n' + remaining_lines)
    assert records[0] == Rejected(2, "a quote mark is never closed")
    assert summarise_records(records[1:]) == texts


def test_unclosed_quote_is_rejected_at_record_limit(read_records):
    text = "a" * 1000
    records = read_records("posts.csv", 'id,text\n1,"open\n' + f"2,{text}\n" * 1500 + '3,5"\n')
    assert summarise_records(records) == [2, *[text] * 1500, '5"']


def test_oversized_quoted_text_is_rejected_once(read_records):
    assert summarise_records(read_records("posts.csv", 'text\n"' + "line\n" * 30_000 + '"\nafter\n')) == [
        2,
        "after",
    ]


def test_row_with_wrong_cell_count_is_rejected(read_records):
    assert summarise_records(read_records("posts.csv", "id,text\n1,well, hello\n2\n3,fine\n")) == [
        2,
        3,
        "fine",
    ]


def test_single_column_needs_no_quoting(read_records):
    assert summarise_records(read_records("posts.csv", 'text\nwell, hello\n"a, b"\n')) == [
        "well, hello",
        "a, b",
    ]


def test_full_width_row_above_header_is_rejected(read_records):
    assert summarise_records(read_records("posts.csv", "1,first\nid,text\n2,second\n")) == [1, "second"]


@settings(derandomize=True, deadline=None)
@given(st.lists(st.text('a ,;"\t\né', max_size=8), max_size=5), st.sampled_from(",;|"))
def test_csv_writer_output_round_trips(read_records, texts, separator):
    content = io.StringIO()
    csv.writer(content, delimiter=separator).writerows([("id", "text"), *enumerate(texts)])
    assert summarise_records(read_records("posts.csv", content.getvalue())) == texts


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("posts.csv", "id,words\n1,hello\n", "no 'text' column in 'id,words'"),
        ("posts.csv", "comment,body\na,b\n", "comment or body; choose with --text-column"),
        ("posts.csv", "text,Text\na,b\n", "two columns are called 'text'"),
        ("posts.txt", "hello\n".encode("utf-16"), "--encoding"),
        ("posts.json", '[{"text": "hello"}', "never closed"),
        ("posts.csv.gz", gzip.compress(CSV.encode())[:-8] + bytes(8), "damaged"),
        ("posts.json", '[\n{"text": "a"\n"id": 1}]' + " " * 99, "line 3 is not valid JSON"),
        ("posts.json", '[{"a":' * 100_000, "nested too deeply"),
        ("posts.xlsx", CSV, "not an Excel workbook"),
        ("posts.xlsx", build_workbook(Posts=CELLS)[:-99], "not a valid .xlsx workbook"),
        ("posts.xlsx", build_workbook(May=CELLS, June=CELLS), "choose with --sheet: 'May', 'June'"),
        ("posts.xlsx", build_workbook(Posts=[["id", "words"]]), "no 'text' column in 'id,words'"),
        ("posts.xls", bytes.fromhex("d0cf11e0a1b11ae1"), "save it as a plain .xlsx"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_unreadable_file_error_names_the_cause(read_records, name, content, cause):
    with pytest.raises(FlagpostError, match=f"^cannot read .*{name}: .*{cause}"):
        read_records(name, content)


def test_sheet_option_selects_sheet_by_title(read_records):
    assert summarise_records(
        read_records("posts.xlsx", build_workbook(May=CELLS, June=[["text"], ["a"]]), sheet="june")
    ) == ["a"]


def test_workbook_cells_are_unescaped_and_rounded_ids_rejected(read_records):
    texts = ["=) nice", "a_x000D_\nb _xD83D__xDE00_", None, 42, "rounded", "rounded"]
    ids = [1, 2, 3, 10**15 - 1, 1.23456789012346e17, 1234567890123450]
    records = read_records(
        "posts.xlsx", build_workbook(Posts=[["id", "text"], *zip(ids, texts, strict=True)])
    )
    assert summarise_records(records) == ["=) nice", "a\nb 😀", "", "42", 6, 7]
    assert records[3].id == "999999999999999"


def test_formula_yields_cached_value_and_empty_result_is_skipped(read_records):
    def add_cached_values(member):
        member = member.replace(b'"><f>UPPER(C2)</f><v />', b'" t="str"><f>UPPER(C2)</f><v>A</v>')
        member = member.replace(b'"><f>UPPER(C3)</f><v />', b'" t="str"><f>UPPER(C3)</f><v />')
        return member.replace(b"<f>1+1</f><v />", b"<f>1+1</f><v>2</v>")

    rows = [["text", "id"], ["=UPPER(C2)", "=1+1"], ["=UPPER(C3)"], ["=D so funny"]]
    records = read_records("posts.xlsx", rewrite_workbook(build_workbook(Posts=rows), add_cached_values))
    assert [(row.id, row.text) for row in records] == [("2", "A"), (None, "=D so funny")]


def test_workbook_over_uncompressed_limit_is_rejected(read_records, monkeypatch):
    monkeypatch.setattr(workbook, "MAX_UNCOMPRESSED_BYTES", 1000)
    with pytest.raises(FlagpostError, match="unpacks to over 1,000 bytes"):
        read_records("posts.xlsx", FILE_VARIANTS["clean.xlsx"])


def test_invalid_array_item_is_numbered_and_reading_continues(read_records):
    records = read_records("posts.json", '["a", {"id": 1},\n{"text": "b"}]')
    assert [record.line for record in records] == [1, 1, 2]
    assert summarise_records(records) == ["a", 1, "b"]
    assert records[1].reason.startswith("item 2: no 'text' field")


def test_array_is_streamed_and_oversized_item_raises(tmp_path, monkeypatch):
    monkeypatch.setattr(json_document, "MAX_ITEM_CHARS", MAX_RECORD_CHARS)
    item = json.dumps({"text": "a" * 1000}) + ","
    (tmp_path / "posts.json").write_text(f'[{item * 3000}{{"text": "{"a" * 3 * MAX_RECORD_CHARS}')
    batches = read_posts(tmp_path / "posts.json", batch_size=1000)
    assert [len(next(batches)) for _ in range(3)] == [1000] * 3
    with pytest.raises(FlagpostError, match="line 1 is over the limit"):
        next(batches)


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.lists(st.text('a"\\]},😀', max_size=20), max_size=4), st.integers(1, 9))
def test_array_parsing_is_independent_of_chunk_size(texts, chunk_size):
    content = json.dumps([{"text": text, "n": [-1.5e-7, True, None]} for text in texts], indent=1)
    chunks = (content[start : start + chunk_size] for start in range(0, len(content), chunk_size))
    assert (
        summarise_records(
            record for records in json_document.parse_document(chunks, None) for record in records
        )
        == texts
    )


def test_platform_record_keeps_labels_and_text_column_disables_adapter(read_records):
    content = json.dumps(build_status(1, "a &amp; b", Offensive="yes"))
    (row,) = read_records("posts.jsonl", content)
    assert (row.id, row.text, row.lang, labelled(row).labels) == ("1", "a & b", "en", {"offensive": True})
    assert summarise_records(read_records("posts.jsonl", content, text_column="account.acct")) == [
        "ada@example.org"
    ]


SPECIAL_BYTES = st.sampled_from(
    [*(bytes([byte]) for byte in b'\0\xff\n\r"[]{},;\t\\<'), b'"text"', b"1e999", b"PK\3\4"]
)
MUTATIONS = st.lists(
    st.tuples(st.floats(0, 1), st.integers(0, 9), SPECIAL_BYTES | st.binary(max_size=4)), max_size=4
)


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    st.sampled_from(list(FILE_VARIANTS)), MUTATIONS, st.sampled_from(["utf-8", "utf-8", "utf-16", "cp1252"])
)
def test_corrupt_file_raises_only_flagpost_error(read_records, name, mutations, encoding):
    def corrupt_bytes(content):
        for fraction, length, replacement in mutations:
            offset = int(fraction * len(content))
            content = content[:offset] + replacement + content[offset + length :]
        return content

    content = FILE_VARIANTS[name].encode() if isinstance(FILE_VARIANTS[name], str) else FILE_VARIANTS[name]
    if name.endswith(".xlsx"):
        content = rewrite_workbook(
            content, lambda member: corrupt_bytes(member) if b"<sheetData" in member else member
        )
    with suppress(FlagpostError):
        records = read_records(
            name, content if name.endswith(".xlsx") else corrupt_bytes(content), encoding=encoding
        )
        assert all(len(row.text.encode()) <= MAX_TEXT_BYTES for row in records if isinstance(row, Row))


def test_missing_file_and_unknown_encoding_errors_name_the_value(read_records, tmp_path):
    with pytest.raises(FlagpostError, match=r"absent\.csv: No such file"):
        next(read_posts(tmp_path / "absent.csv"))
    with pytest.raises(FlagpostError, match="'base64' is not a known text encoding"):
        read_records("posts.csv", CSV, encoding="base64")


def test_truncated_gzip_yields_complete_lines_then_raises(tmp_path):
    (tmp_path / "posts.gz").write_bytes(gzip.compress(b"one\ntwo\nthree\n", compresslevel=0)[:-11])
    batches = read_posts(tmp_path / "posts.gz")
    assert summarise_records(next(batches)) == ["one", "two"]
    with pytest.raises(FlagpostError, match="truncated"):
        next(batches)


def test_pipe_yields_available_records_without_blocking(monkeypatch):
    read_descriptor, write_descriptor = os.pipe()
    # A read that would block returns end of input, so a regression fails the test instead of hanging it.
    os.set_blocking(read_descriptor, False)
    with os.fdopen(read_descriptor) as stdin, os.fdopen(write_descriptor, "wb", buffering=0) as pipe:
        monkeypatch.setattr(sys, "stdin", stdin)
        batches = read_posts("-")
        pipe.write(b'id,text\n1,first\n2,"sec\n')
        assert summarise_records(next(batches)) == ["first"]
        pipe.write(b'ond"\n')
        assert summarise_records(next(batches)) == ["sec\nond"]


def test_oversized_line_uses_bounded_memory(read_records):
    content = gzip.compress(b"a" * 30 * MAX_RECORD_CHARS + b"\nafter\n", compresslevel=1)
    tracemalloc.start()
    records = read_records("posts.txt.gz", content)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert summarise_records(records) == [1, "after"]
    assert peak < 15 * MAX_RECORD_CHARS


def test_batches_do_not_exceed_batch_size(tmp_path):
    (tmp_path / "posts.txt").write_text("post\n" * 5)
    assert [len(batch) for batch in read_posts(tmp_path / "posts.txt", batch_size=2)] == [2, 2, 1]


def test_string_ids_are_kept_and_numeric_ids_match_their_deletions(tmp_path):
    records = [{"id": post_id, "text": "a"} for post_id in ("7.0", "7", 12.0)] + [
        {"id": 12.0, "deleted": True}
    ]
    (tmp_path / "posts.json").write_text(json.dumps(records))
    (batch,) = PostReader(tmp_path / "posts.json").read_batches(9)
    assert [record.id for record in batch] == ["7.0", "7", "12", "12"]


def test_workbook_string_ids_are_kept(read_records):
    content = build_workbook(Posts=[["id", "text"], ["7.0", "a"], [7.0, "b"]])
    assert [row.id for row in read_records("posts.xlsx", content)] == ["7.0", "7"]


def test_workbook_with_oversized_row_is_refused(read_records):
    content = rewrite_workbook(
        FILE_VARIANTS["clean.xlsx"],
        lambda member: member.replace(b"</row>", b"<c/>" * 400_000 + b"</row>", 1),
    )
    with pytest.raises(FlagpostError, match="a row or cell is over the limit"):
        read_records("posts.xlsx", content)
