import pytest

from flagpost.text.subword_tokenizer import END_ID, START_ID, SubwordTokenizer

SUBWORDS = [
    "<s>",
    "<pad>",
    "</s>",
    "<unk>",
    "▁",
    "▁house",
    "▁House",
    "▁Haus",
    "▁h",
    "aus",
    "'",
    "s",
    "▁@",
    "!",
]


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["house", "haus"], ["▁house", "▁Haus"]),
        (["<user>", "'", "s", "!"], ["▁@", "'", "s", "!"]),
        (["公园"], ["▁", "<unk>"]),
        (["s" * 20], ["▁", *["s"] * 7]),
        (["house"] * 600, ["▁house"] * 510),
    ],
)
def test_words_are_encoded_as_subword_ids(words, expected):
    tokenizer = SubwordTokenizer([(subword, -1.0) for subword in SUBWORDS])
    assert tokenizer.encode(words) == [START_ID, *map(SUBWORDS.index, expected), END_ID]
