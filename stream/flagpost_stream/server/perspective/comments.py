"""The two methods: `analyze` scores a comment, and `suggestscore` records labels."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from flagpost import Verdict
from flagpost.manifest import Category
from flagpost.names import OFFENSIVE
from flagpost_stream.messages.label import Label
from flagpost_stream.messages.post import derive_id
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.perspective import attributes, spans
from flagpost_stream.server.perspective.errors import JsonObject, PerspectiveError, UnsupportedLanguageError
from flagpost_stream.server.perspective.requests import AnalyzeRequest, CommentRequest, SuggestScoreRequest
from flagpost_stream.store import labels
from flagpost_stream.store.database import Db

_UNDETERMINED_LANGUAGE = "und"
"""Reported for a text in none of the bundle's languages, which the classifier does not identify further."""
_MIN_POSITIVE_SCORE = 0.5


class _UnsupportedLanguages(NamedTuple):
    languages: list[str]
    field_name: str


class _ClassifiedComment(NamedTuple):
    text: str
    verdict: Verdict
    unsupported_languages: _UnsupportedLanguages | None

    @property
    def detected_languages(self) -> list[str]:
        return [self.verdict.language or _UNDETERMINED_LANGUAGE]


async def analyze_comment(request: ServiceRequest, content: bytes) -> JsonObject:
    """Return the response to the `comments:analyze` body `content`."""
    body = AnalyzeRequest.model_validate_json(content)
    if not body.requested_attributes:
        raise PerspectiveError("Missing requested_attributes", "NO_REQUESTED_ATTRIBUTES")
    categories = request.serving_state.classifier.categories
    category_by_attribute = {
        attribute: attributes.get_attribute_category(attribute, parameters.score_type, categories)
        for attribute, parameters in body.requested_attributes.items()
        if not (
            body.drop_unsupported_attributes and attributes.is_unsupported_attribute(attribute, categories)
        )
    }
    comment = await _classify_comment(request, body)
    if comment.unsupported_languages:
        # A blocked term needs no language, and on an error clients accept the comment.
        term_attributes = {
            attribute: category
            for attribute, category in category_by_attribute.items()
            if category == OFFENSIVE and comment.verdict.matched_terms
        }
        if not (term_attributes or body.drop_unsupported_attributes):
            raise UnsupportedLanguageError(next(iter(category_by_attribute)), *comment.unsupported_languages)
        category_by_attribute = term_attributes
    attribute_scores = await _score_attributes(request, body, category_by_attribute, comment)
    return _drop_empty_fields(
        attributeScores=attribute_scores,
        languages=body.languages or comment.detected_languages,
        detectedLanguages=comment.detected_languages,
        clientToken=body.client_token,
    )


async def _score_attributes(
    request: ServiceRequest,
    body: AnalyzeRequest,
    category_by_attribute: dict[str, str],
    comment: _ClassifiedComment,
) -> JsonObject:
    text, verdict = comment.text, comment.verdict
    comment_spans = spans.split_sentences(text) if body.span_annotations else [spans.build_full_span(text)]
    span_verdicts = [verdict]
    if len(comment_spans) > 1 and category_by_attribute:
        span_texts = [span.text for span in comment_spans]
        span_verdicts = await request.classify_texts(span_texts, verdict.language, body.community_id or None)
    attribute_scores = {}
    for attribute, category in category_by_attribute.items():
        min_score = body.requested_attributes[attribute].score_threshold
        if (summary_score := _get_score(verdict, category)) is not None and summary_score >= min_score:
            attribute_scores[attribute] = _drop_empty_fields(
                spanScores=[
                    {"begin": span.begin, "end": span.end, "score": _format_score(score)}
                    for span, span_verdict in zip(comment_spans, span_verdicts, strict=True)
                    if (score := _get_score(span_verdict, category)) is not None and score >= min_score
                ],
                summaryScore=_format_score(summary_score),
            )
    return attribute_scores


async def suggest_score(request: ServiceRequest, content: bytes) -> JsonObject:
    """Record the labels in the `comments:suggestscore` body `content`, and return the response."""
    body = SuggestScoreRequest.model_validate_json(content)
    categories = request.serving_state.categories
    values_by_text = _extract_category_values(body, [category.name for category in categories])
    for category_values in values_by_text.values():
        _check_implications(category_values, categories)
    comment = await _classify_comment(request, body)
    if comment.unsupported_languages:
        raise UnsupportedLanguageError(next(iter(body.attribute_scores)), *comment.unsupported_languages)
    new_labels = [
        Label(
            # Not derived from `clientToken`, which a client may reuse for another comment.
            post_id=f"perspective-{derive_id(body.community_id, text)}",
            text=text,
            lang=comment.verdict.language,
            author=body.session_id or None,
            categories=category_values,
        )
        for text, category_values in values_by_text.items()
    ]
    await request.store.write(_record_labels, new_labels, categories, request.caller.name)
    return _drop_empty_fields(
        requestedLanguages=body.languages,
        detectedLanguages=comment.detected_languages,
        clientToken=body.client_token,
    )


def _extract_category_values(
    body: SuggestScoreRequest, category_names: Sequence[str]
) -> dict[str, dict[str, bool]]:
    """Return the category values that `body` suggests, keyed by the text of the comment or of a span."""
    if not body.attribute_scores:
        raise PerspectiveError("Missing attribute_scores")
    comment_text = body.comment.get_plain_text()
    values_by_text: dict[str, dict[str, bool]] = defaultdict(dict)
    for attribute, scores in body.attribute_scores.items():
        scored_texts = [
            (spans.extract_span_text(comment_text, span.begin, span.end), span.score)
            for span in scores.span_scores
        ]
        if scores.summary_score:
            scored_texts.append((comment_text, scores.summary_score))
        if not scored_texts:
            raise PerspectiveError(f"Attribute {attribute} has neither a summary score nor span scores")
        for text, score in scored_texts:
            category = attributes.get_attribute_category(attribute, score.type, category_names)
            values_by_text[text][category] = score.value >= _MIN_POSITIVE_SCORE
    return values_by_text


def _check_implications(category_values: dict[str, bool], categories: Sequence[Category]) -> None:
    """Raise `PerspectiveError` if `category_values` denies `offensive` and confirms what implies it."""
    if category_values.get(OFFENSIVE) is not False:
        return
    for category in categories:
        if category.implies_offensive and category_values.get(category.name):
            raise PerspectiveError(
                f"{attributes.get_category_attribute(OFFENSIVE)} cannot be under {_MIN_POSITIVE_SCORE} when "
                f"{attributes.get_category_attribute(category.name)} is {_MIN_POSITIVE_SCORE} or more"
            )


def _record_labels(db: Db, new_labels: Sequence[Label], categories: Sequence[Category], source: str) -> None:
    for label in new_labels:
        labels.record_label(db, label, categories, source)


async def _classify_comment(request: ServiceRequest, body: CommentRequest) -> _ClassifiedComment:
    text = body.comment.get_plain_text()
    lang = body.languages[0] if len(body.languages) == 1 else None
    (verdict,) = await request.classify_texts([text], lang, body.community_id or None)
    if verdict.status == "empty" and not verdict.matched_terms:
        raise PerspectiveError("Comment must be non-empty.", "COMMENT_EMPTY")
    supported_languages = request.serving_state.classifier.languages
    if tags := [tag for tag in body.languages if _get_primary_subtag(tag) not in supported_languages]:
        return _ClassifiedComment(text, verdict, _UnsupportedLanguages(tags, "requestedLanguages"))
    if not verdict.scores:
        return _ClassifiedComment(
            text, verdict, _UnsupportedLanguages([_UNDETERMINED_LANGUAGE], "detectedLanguages")
        )
    return _ClassifiedComment(text, verdict, None)


def _get_primary_subtag(language_tag: str) -> str:
    return language_tag.lower().replace("_", "-").partition("-")[0]


def _get_score(verdict: Verdict, category: str) -> float | None:
    """Return the score of `category`. A blocked term counts as certain, because clients see only scores."""
    return 1.0 if category == OFFENSIVE and verdict.matched_terms else verdict.scores.get(category)


def _format_score(score: float) -> JsonObject:
    return {"value": score, "type": "PROBABILITY"}


def _drop_empty_fields(**fields: object) -> JsonObject:
    return {name: value for name, value in fields.items() if value}
