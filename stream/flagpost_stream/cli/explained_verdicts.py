"""Gets verdicts with their explanations, from a local classifier or from `serve`, and prints them."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from flagpost import Classifier, Explanation, FlagpostError, Verdict
from flagpost.io.records import Row
from flagpost_stream.cli.request_batches import MAX_ITEMS_PER_REQUEST, split_into_requests
from flagpost_stream.cli.terminal import print_json_lines
from flagpost_stream.cli.verdict_output import ClassifierInputs
from flagpost_stream.client import call_api
from flagpost_stream.settings import Settings

_MAX_EXPLAINED_TEXTS = 100
_VERDICT_ADAPTER = TypeAdapter(Verdict)
_EXPLANATION_ADAPTER = TypeAdapter[Explanation | None](Explanation | None)


class ExplainedVerdicts(NamedTuple):
    verdicts: Sequence[Verdict]
    explanations: Sequence[Explanation | None]


def explain_locally(classifier: Classifier, inputs: ClassifierInputs) -> ExplainedVerdicts:
    return ExplainedVerdicts(
        classifier.classify(inputs.texts, inputs.hints, community=inputs.communities),
        [
            classifier.explain_verdict(text, hint, community=community)
            for text, hint, community in zip(*inputs, strict=True)
        ],
    )


def request_verdicts(settings: Settings, inputs: ClassifierInputs, *, explain: bool) -> ExplainedVerdicts:
    """Return the verdicts of the `serve` at `settings.url`, which stores nothing."""
    # A request has one language hint.
    items_by_hint: dict[str | None, list[tuple[int, str, str | None]]] = defaultdict(list)
    for index, (text, hint, community) in enumerate(zip(*inputs, strict=True)):
        items_by_hint[hint].append((index, text, community))
    reply_by_index: dict[int, dict[str, Any]] = {}
    for hint, items in items_by_hint.items():
        for batch in split_into_requests(items, _MAX_EXPLAINED_TEXTS if explain else MAX_ITEMS_PER_REQUEST):
            indices, texts, communities = zip(*batch, strict=True)
            body = {"texts": texts, "lang": hint, "community": communities, "explain": explain}
            reply = call_api(settings, "POST", "/v1/classify", body)
            reply_by_index.update(zip(indices, reply["verdicts"], strict=True))
    replies = [reply_by_index[index] for index in range(len(inputs.texts))]
    try:
        return ExplainedVerdicts(
            [_VERDICT_ADAPTER.validate_python(reply) for reply in replies],
            [_EXPLANATION_ADAPTER.validate_python(reply.get("explanation")) for reply in replies],
        )
    except ValidationError as error:
        raise FlagpostError(f"cannot read the verdicts of {settings.get_console_url()}") from error


def print_explained_lines(rows: Sequence[Row], results: ExplainedVerdicts) -> None:
    """Print one JSON line per row, with the key `explanation` if it has one."""
    print_json_lines(
        to_json(
            {"id": row.id, "text": row.text, **verdict.as_dict()}
            | ({"explanation": explanation.as_dict()} if explanation else {})
        )
        for row, verdict, explanation in zip(rows, *results, strict=True)
    )
