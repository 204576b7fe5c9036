"""Reads the posts that benchmarks run on."""

import argparse
import random
from itertools import filterfalse
from pathlib import Path

from flagpost.io.reader import read_posts
from flagpost.io.records import Row
from flagpost_training.data.corpus import is_in_everyday_feed


def add_feed_argument(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, help="files of everyday posts")


def read_feed(files: list[Path]) -> tuple[list[str], list[str]]:
    """Returns distinct, shuffled texts: the fifth that training holds out, to time, and the warm-up rest."""
    rows = (row for file in files for batch in read_posts(file) for row in batch if isinstance(row, Row))
    texts = sorted({row.text for row in rows})
    random.Random(0).shuffle(texts)
    return list(filter(is_in_everyday_feed, texts)), list(filterfalse(is_in_everyday_feed, texts))
