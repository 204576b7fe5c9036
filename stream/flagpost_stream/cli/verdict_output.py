"""Prints verdicts as JSON Lines."""

from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
from pydantic_core import to_json

from flagpost import Verdict, Verdicts
from flagpost.io.records import Record, Row
from flagpost.verdict import SCORE_DECIMALS
from flagpost_stream.cli.terminal import print_json_lines
from flagpost_stream.communities import parse_community

type VerdictWriter = Callable[[Sequence[Record], Verdicts], None]
"""Takes a batch of records, and one verdict for each record that is a `Row`."""


class ClassifierInputs(NamedTuple):
    texts: list[str]
    hints: list[str | None]
    communities: list[str | None]


def extract_inputs(
    records: Sequence[Record], default_lang: str | None, community: str | None
) -> ClassifierInputs:
    """Return the inputs of the rows in `records`. `community`, if given, overrides each row's own."""
    rows = select_rows(records)
    return ClassifierInputs(
        [row.text for row in rows],
        [row.lang or default_lang for row in rows],
        [community] * len(rows)
        if community
        else [
            parse_community(row.fields["community"]) if "community" in row.fields else None for row in rows
        ],
    )


def select_rows(records: Sequence[Record]) -> list[Row]:
    return [record for record in records if type(record) is Row]


def print_verdict_lines(records: Sequence[Record], verdicts: Verdicts, file: BinaryIO | None = None) -> None:
    """Write one JSON line per row to `file` or standard output.

    Building a `Verdict` costs as much as screening a post, so verdicts that differ only in their scores share
    one template.
    """
    if not (rows := select_rows(records)):
        return
    columns = (verdicts.statuses, verdicts.languages, verdicts.targets, verdicts.labels)
    attributes = np.column_stack(columns).astype(np.int8, order="C")
    keys: list[bytes] = attributes.view(f"V{attributes.shape[1]}").ravel().tolist()
    for index, terms in verdicts.matched_terms.items():
        keys[index] += to_json(terms)
    templates = {
        key: _build_template(verdicts[index], len(verdicts.category_names))
        for key, index in dict(zip(keys, range(len(keys)), strict=True)).items()
    }
    score_columns = verdicts.scores.astype(float).round(SCORE_DECIMALS).T.tolist()
    line_values = zip(
        [to_json(row.id) for row in rows],
        [to_json(row.text) for row in rows],
        *(to_json(column)[1:-1].split(b",") for column in score_columns),
        strict=True,
    )
    print_json_lines([templates[key] % values for key, values in zip(keys, line_values, strict=True)], file)


def _build_template(verdict: Verdict, category_count: int) -> bytes:
    """Return `verdict` as JSON, with `%b` placeholders for the id, the text and each score."""
    fields = {"id": "\0", "text": "\0", **verdict.as_dict(), "scores": dict.fromkeys(verdict.scores, "\0")}
    template = to_json(fields).replace(b"%", b"%%").replace(rb'"\u0000"', b"%b")
    # `%.0b` consumes a score and prints nothing.
    return template if verdict.scores else template + b"%.0b" * category_count
