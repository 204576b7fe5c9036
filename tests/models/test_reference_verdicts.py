"""Compares the default bundle's verdicts with recorded ones. The posts are model-written.

After replacing the bundle, record them again: `python tests/models/test_reference_verdicts.py`.
"""

import json
from pathlib import Path

import pytest

from flagpost import Classifier
from flagpost.names import EFFORTS

REFERENCE_PATH = Path(__file__).parents[1] / "support/fixtures/reference_verdicts.jsonl"

# Vector instructions differ between CPUs. That can move a float score by a unit of its last decimal,
# and the encoder's dynamic quantisation amplifies the difference.
FLOAT_TOLERANCE = 0.00025
QUANTISED_TOLERANCE = 0.01


def read_reference():
    """Returns the bundle's digest, and one record per post: `text`, `lang`, and a verdict per effort."""
    header, *records = map(json.loads, REFERENCE_PATH.read_text("utf-8").splitlines())
    return header["digest"], records


def classify_records(classifier, records):
    verdicts = classifier.classify(
        [record["text"] for record in records], [record["lang"] for record in records]
    )
    fields = ("status", "language", "scores", "labels", "target")
    return [
        {field: verdict.as_dict()[field] for field in fields} | {"depth": depth}
        for verdict, depth in zip(verdicts, verdicts.depths.tolist(), strict=True)
    ]


def record_reference():
    _, records = read_reference()
    for effort in EFFORTS:
        classifier = Classifier(effort=effort)
        for record, verdict in zip(records, classify_records(classifier, records), strict=True):
            record[effort] = verdict
    lines = [json.dumps(line, ensure_ascii=False) for line in ({"digest": classifier.digest}, *records)]
    REFERENCE_PATH.write_text("\n".join(lines) + "\n", "utf-8")


@pytest.mark.parametrize("effort", EFFORTS)
def test_verdicts_match_the_reference(effort):
    classifier = Classifier(effort=effort)
    digest, records = read_reference()
    assert classifier.digest == digest, f"the bundle has changed: run `python {__file__}`"
    for record, actual in zip(records, classify_records(classifier, records), strict=True):
        expected = record[effort]
        is_quantised = classifier.bundle.manifest.stages[max(expected["depth"] - 1, 0)].kind == "encoder"
        tolerance = QUANTISED_TOLERANCE if is_quantised else FLOAT_TOLERANCE
        expected_scores, actual_scores = expected.pop("scores"), actual.pop("scores")
        assert actual_scores == pytest.approx(expected_scores, abs=tolerance), record["text"]
        crosses_threshold = any(
            (score >= threshold) != (actual_scores[category] >= threshold)
            for category, score in expected_scores.items()
            for threshold in [classifier.thresholds[expected["language"]][category]]
        )
        if crosses_threshold:
            expected |= {"labels": actual["labels"], "target": actual["target"]}
        assert actual == expected, record["text"]


if __name__ == "__main__":
    record_reference()
