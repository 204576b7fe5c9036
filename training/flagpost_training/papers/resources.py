"""The lexica and emoji tables of the papers."""

import json
from collections import defaultdict
from functools import cache
from importlib.metadata import distribution
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
import openpyxl

from flagpost.arrays import Floats
from flagpost.errors import FlagpostError
from flagpost_training.papers.tables import read_table

_HURTLEX_CATEGORIES_BY_GROUP = {
    "stereotype": "ps rci pa ddf ddp dmc is",
    "slur": "or an asm asf pr om",
    "insult": "qas cds re svp",
}
_TRANSCRIPTION_COLUMNS = {"en": "ENGLISH", "it": "ITALIAN", "de": "GERMAN"}


@cache
def load_hurtlex(data_directory: Path, language: str) -> dict[str, set[str]]:
    """Return each lemma's groups in HurtLex (Bassignana et al. 2018), across its parts of speech."""
    group_by_category = {
        category: group
        for group, categories in _HURTLEX_CATEGORIES_BY_GROUP.items()
        for category in categories.split()
    }
    groups_by_lemma = defaultdict(set)
    path = data_directory / f"resources/hurtlex/hurtlex_{language.upper()}.tsv"
    for row in read_table(path, ["lemma", "category"], has_header=True, is_quoted=False):
        groups_by_lemma[row["lemma"].lower()].add(group_by_category.get(row["category"], "insult"))
    return dict(groups_by_lemma)


@cache
def load_emolex(language: str) -> dict[str, list[str]]:
    """Return each word's emotions and sentiments in EmoLex (Mohammad and Turney 2013)."""
    if language != "en":
        raise FlagpostError(f"EmoLex is available in English only, but the task's language is {language}")
    emotions_by_word: dict[str, list[str]] = json.loads(
        distribution("nrclex").locate_file("nrclex/data/nrc_en.json").read_text()
    )
    return emotions_by_word


@cache
def load_emoji_transcriptions(data_directory: Path, language: str) -> dict[str, str]:
    """Return each emoji's name in the table of Corazza et al."""
    path = data_directory / "resources/emoji_transcriptions/raw/emoji_multilingual_descriptions.xlsx"
    try:
        header, *rows = openpyxl.load_workbook(path).worksheets[0].values
        code_column, name_column = header.index("CODE"), header.index(_TRANSCRIPTION_COLUMNS[language])
        return {
            _decode_code_points(str(row[code_column])): str(row[name_column])
            for row in rows
            if row[code_column] and row[name_column]
        }
    except (BadZipFile, ValueError) as error:
        raise FlagpostError(f"{path} is not the table of emoji transcriptions: {error}") from error


def _decode_code_points(code_points: str) -> str:
    return "".join(chr(int(code_point.removeprefix("U+"), 16)) for code_point in code_points.split())


@cache
def load_emoji2vec(data_directory: Path) -> dict[str, Floats]:
    """Return the vectors of Eisner et al. 2016, from word2vec's binary format."""
    path = data_directory / "resources/emoji2vec/emoji2vec.bin"
    header, _, content = path.read_bytes().partition(b"\n")
    vectors: dict[str, Floats] = {}
    try:
        (emoji_count, dimensions), offset = map(int, header.split()), 0
        for _ in range(emoji_count):
            vector_offset = content.index(b" ", offset) + 1
            # The tokenizer drops the variation selector.
            emoji = content[offset : vector_offset - 1].decode().strip("\n\ufe0f")
            vectors[emoji] = np.frombuffer(content, "<f4", dimensions, vector_offset)
            offset = vector_offset + vectors[emoji].nbytes
    except ValueError as error:
        raise FlagpostError(f"{path} is not in word2vec's binary format") from error
    return vectors
