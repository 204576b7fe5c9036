"""Routes that the scripts of the review and history pages call."""

from collections.abc import Sequence
from typing import Annotated

from fastapi import Path, Query, Response
from pydantic import BaseModel, Field

from flagpost.manifest import MAX_NAME_COUNT, Category
from flagpost_stream.messages.label import Note, expand_choices
from flagpost_stream.messages.post import MAX_REVISION
from flagpost_stream.server.console.formatting import highlight_spans
from flagpost_stream.server.console.rendering import render_page, render_template
from flagpost_stream.server.http.authorization import create_console_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.serving_state import UnknownNameError
from flagpost_stream.store import claims, items, reviews
from flagpost_stream.store.errors import ConflictError, NotFoundError
from flagpost_stream.store.queue import MAX_RAID_SIZE, QueueFilter

router = create_console_router("moderator")
ROUTERS = (router,)

RowId = Annotated[int, Field(ge=0, le=MAX_REVISION)]
PathRowId = Annotated[int, Path(ge=0, le=MAX_REVISION)]
QueryRowId = Annotated[int, Query(ge=0, le=MAX_REVISION)]


class ClaimBody(QueueFilter):
    item_id: RowId | None = Field(default=None, description="Claimed instead of the next item.")
    tab_id: str = Field(default="", max_length=64, description="Each tab of a session has its own claim.")


class DecisionBody(BaseModel):
    choice: str = Field(description='"fine" or a category of the live bundle.')
    other_categories: list[str] = Field(default=[], max_length=MAX_NAME_COUNT, description="Also confirmed.")
    note: Note | None = None


class ResolutionBody(DecisionBody):
    item_id: RowId
    excluded_text_hashes: frozenset[int] = Field(
        default=frozenset(), max_length=MAX_RAID_SIZE, description="The raid's variants that stay open."
    )


@router.post("/console/claims")
async def claim_item(body: ClaimBody, request: ServiceRequest) -> Response:
    """Claims an item and returns it as an HTML fragment, or a notice if `body.item_id` is unavailable."""
    try:
        claim = await request.service.claim_item(request.caller, body, body.item_id, body.tab_id)
    except ConflictError as error:
        return await render_page(request, "unavailable_item", reason=str(error))
    if not claim:
        return await render_page(request, "empty_queue")
    return await render_page(request, "claim", claim=claim)


@router.get("/console/claims/{claim_token}")
async def get_claim_status(claim_token: str, item_id: QueryRowId, request: ServiceRequest) -> dict[str, str]:
    return {"status": await request.store.read(claims.get_claim_status, claim_token, item_id)}


@router.post("/console/claims/{claim_token}/judge")
async def resolve_claim(claim_token: str, body: ResolutionBody, request: ServiceRequest) -> dict[str, int]:
    categories = request.serving_state.categories
    review_id, post_count = await request.store.write(
        claims.resolve_claim,
        request.caller,
        claim_token,
        body.item_id,
        _parse_decision(body, categories),
        categories,
        body.excluded_text_hashes,
        body.note,
    )
    return {"review_id": review_id, "post_count": post_count}


@router.post("/console/claims/{claim_token}/skip", status_code=204)
async def skip_claim(claim_token: str, request: ServiceRequest) -> None:
    await request.store.write(claims.skip_claim, request.caller, claim_token)


@router.delete("/console/claims/{claim_token}", status_code=204)
async def release_claim(claim_token: str, request: ServiceRequest) -> None:
    await request.store.write(claims.release_claim, claim_token)


@router.delete("/console/skips", status_code=204)
async def clear_skips(request: ServiceRequest) -> None:
    await request.store.write(claims.clear_skips, request.caller)


@router.get("/console/items/{item_id}/text")
async def get_highlighted_text(item_id: PathRowId, request: ServiceRequest) -> Response:
    """Returns the text with its explanation highlighted. Separate so that a claim never awaits inference."""
    if not (item := await request.store.read(items.get_item, item_id)):
        raise NotFoundError(f"item_id: item {item_id} was edited or withdrawn")
    language_hint = item.parse_scored_post()["post"].get("lang")
    spans = await request.service.explain_text(item.text, language_hint, item.community or None)
    return render_template("highlighted_text", segments=highlight_spans(item.text, spans))


@router.post("/console/reviews/{review_id}/undo")
async def undo_review(review_id: PathRowId, request: ServiceRequest) -> dict[str, int | None]:
    return {"item_id": await request.store.write(reviews.undo_review, review_id, request.caller.name)}


@router.post("/console/reviews/{review_id}/change", status_code=204)
async def change_review(review_id: PathRowId, body: DecisionBody, request: ServiceRequest) -> None:
    categories = request.serving_state.categories
    category_values = _parse_decision(body, categories)
    await request.store.write(
        reviews.change_review, review_id, category_values, categories, request.caller.name, body.note
    )


def _parse_decision(body: DecisionBody, categories: Sequence[Category]) -> dict[str, bool]:
    """Returns the category values of `body`, or raises `UnknownNameError` if `categories` lacks a name."""
    try:
        return expand_choices([body.choice, *body.other_categories], categories)
    except ValueError as error:
        raise UnknownNameError(str(error)) from error
