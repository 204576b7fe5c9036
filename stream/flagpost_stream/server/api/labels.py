"""Recording, retracting and exporting labels."""

from collections.abc import AsyncIterator
from typing import Annotated, Literal

from fastapi import Body
from fastapi.exceptions import RequestValidationError
from fastapi.responses import StreamingResponse
from pydantic import BaseModel, ValidationError

from flagpost_stream.messages.label import LabelEvent
from flagpost_stream.messages.post import Id
from flagpost_stream.messages.topics import LABELS
from flagpost_stream.server.api.bodies import RequestBody
from flagpost_stream.server.http.authorization import create_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import activity_log, export, labels

_EXPORT_PAGE_SIZE = 500

moderator_router = create_router("moderator")
admin_router = create_router()
ROUTERS = (moderator_router, admin_router)


class LabelResponse(BaseModel):
    id: str


class DiscardRequest(RequestBody):
    moderator: Id


class DiscardResponse(BaseModel):
    labels: int


@admin_router.post("/v1/discards")
async def discard_labels(body: DiscardRequest, request: ServiceRequest) -> DiscardResponse:
    """Retracts every label whose moderator or token is named `moderator`. The learner unlearns them."""
    label_count = await request.store.write(labels.discard_labels, body.moderator, request.caller.name)
    return DiscardResponse(labels=label_count)


@moderator_router.post("/v1/labels")
async def submit_label(event: Annotated[LabelEvent, Body()], request: ServiceRequest) -> LabelResponse:
    """Records one label or retraction, and responds once it is on disk."""
    _reject_unknown_fields(request.content)
    serving_state = request.serving_state
    serving_state.check_label_event(event)
    label_id = await request.store.write(
        labels.submit_label_event, event, serving_state.categories, request.caller.name
    )
    return LabelResponse(id=label_id)


@admin_router.get("/v1/labels", response_class=StreamingResponse)
async def export_labels(
    request: ServiceRequest, format: Literal["jsonl", "csv"] = "jsonl"
) -> StreamingResponse:
    """Streams every effective label whose post's text is stored, oldest first."""
    store, categories = request.store, request.serving_state.categories
    await store.write(activity_log.log_activity, request.caller.name, "exported labels", format)
    format_page = export.format_csv_rows if format == "csv" else export.format_json_lines

    async def stream_pages() -> AsyncIterator[str]:
        if format == "csv":
            yield export.format_csv_header(categories)
        after_seq = 0
        while page := await store.read(export.list_exported_labels, after_seq, _EXPORT_PAGE_SIZE):
            after_seq = page[-1].seq
            yield format_page(page, categories)

    return StreamingResponse(
        stream_pages(),
        media_type="text/csv" if format == "csv" else "application/x-ndjson",
        headers={"Content-Disposition": f'attachment; filename="labels.{format}"'},
    )


def _reject_unknown_fields(content: bytes) -> None:
    """Raise HTTP 422 for a field of the event in `content` that the `labels` topic would ignore."""
    try:
        LABELS.adapter.validate_json(content, extra="forbid")
    except ValidationError as error:
        details = error.errors(include_input=False)[0]
        raise RequestValidationError([{**details, "loc": ("body", *details["loc"])}]) from error
