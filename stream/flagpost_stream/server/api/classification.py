"""Verdicts and their explanations, for texts that are not stored."""

from typing import Annotated, Any, Self

from fastapi import Response
from pydantic import BaseModel, Field, model_validator
from pydantic_core import to_json

from flagpost import Verdict
from flagpost_stream.messages.post import Id, LanguageHint, Text
from flagpost_stream.server.api.bodies import MAX_POSTS_PER_REQUEST, RequestBody
from flagpost_stream.server.batching import ClassifierInput, build_inputs
from flagpost_stream.server.http.authorization import API_ROLES, create_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.worker.snapshot import ScoringSnapshot

MAX_EXPLAINED_TEXTS = 100

any_role_router = create_router(*API_ROLES)
ROUTERS = (any_role_router,)


class ClassifyRequest(RequestBody):
    texts: Annotated[list[Text], Field(max_length=MAX_POSTS_PER_REQUEST, fail_fast=True)]
    lang: LanguageHint | None = None
    community: Id | list[Id | None] | None = Field(
        default=None, description="Selects a community's policy: one name for all texts, or one per text."
    )
    explain: bool = Field(default=False, description="Add `explanation` to each verdict. At most 100 texts.")

    @model_validator(mode="after")
    def _check_lengths(self) -> Self:
        text_count = len(self.texts)
        if isinstance(self.community, list) and len(self.community) != text_count:
            raise ValueError(f"community: has {len(self.community)} entries for {text_count} texts")
        if self.explain and text_count > MAX_EXPLAINED_TEXTS:
            raise ValueError(
                f"texts: {text_count} entries, over the limit of {MAX_EXPLAINED_TEXTS} with explain"
            )
        return self


class ClassifyResponse(BaseModel):
    verdicts: list[Verdict]


@any_role_router.post("/v1/classify", response_model=ClassifyResponse)
async def classify_texts(body: ClassifyRequest, request: ServiceRequest) -> Response:
    """Returns verdicts under the live correction and policy. Nothing is stored or counted."""
    if body.explain:
        inputs = build_inputs(body.texts, body.lang, body.community)
        with request.reserve_inputs(inputs):
            verdicts = await request.service.batch_router.map_inputs(_build_explained_verdict, inputs)
    else:
        verdicts = [
            verdict.as_dict()
            for verdict in await request.classify_texts(body.texts, body.lang, body.community)
        ]
    return Response(to_json({"verdicts": verdicts}), media_type="application/json")


def _build_explained_verdict(snapshot: ScoringSnapshot, entry: ClassifierInput) -> dict[str, Any]:
    classifier, (text, lang, community) = snapshot.classifier, entry
    verdict = classifier.classify([text], lang, community=community)[0]
    return verdict.as_dict() | {
        "explanation": classifier.explain_verdict(text, lang, community=community).as_dict()
    }
