"""The bundle registry, the learner and drift."""

from typing import Annotated

from fastapi import Response
from fastapi.responses import FileResponse
from pydantic import AfterValidator, AwareDatetime, Field

from flagpost_stream.messages.post import Post, Revision
from flagpost_stream.messages.state import State
from flagpost_stream.server import bundle_import, rescoring
from flagpost_stream.server.api.bodies import MAX_POSTS_PER_REQUEST, RequestBody
from flagpost_stream.server.http.authorization import create_router, create_upload_router
from flagpost_stream.server.http.limits import stream_body
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.overview import Overview, get_overview
from flagpost_stream.store.registry import BundleRecord

moderator_router = create_router("moderator")
worker_router = create_router("worker")
admin_router = create_router()
upload_router = create_upload_router()
ROUTERS = (moderator_router, worker_router, admin_router, upload_router)

_UPLOAD_TIMEOUT_SECONDS = 1800


def _require_id(post: Post) -> Post:
    if "id" not in post:
        raise ValueError("must have an id")
    return post


class RescoreRecord(RequestBody):
    post: Annotated[Post, AfterValidator(_require_id)]
    received_at: AwareDatetime = Field(description="When it was first sent. A later erasure covers it.")
    offset: Revision = Field(default=0, description="Orders two texts of one post and revision.")


class RescoreRequest(RequestBody):
    records: Annotated[list[RescoreRecord], Field(max_length=MAX_POSTS_PER_REQUEST, fail_fast=True)]


class PromotionRequest(RequestBody):
    version: Annotated[str, Field(max_length=200)]
    force: bool = Field(default=False, description="Promote the bundle even if it has not passed the gate.")


class RollbackRequest(RequestBody):
    version: str | None = Field(
        default=None, description="If given, it must be the previous bundle's version."
    )


@worker_router.get("/v1/state")
async def get_state(request: ServiceRequest) -> State:
    """Returns the live bundle's digest, the correction and the policy, as on the `state` topic."""
    return request.serving_state.state


@moderator_router.get("/v1/models")
async def get_models(request: ServiceRequest) -> Overview:
    """Returns the learner's progress, the bundles, the drifts and the history of changes."""
    return await get_overview(request.service)


@admin_router.post("/v1/models/promote")
async def promote_bundle(body: PromotionRequest, request: ServiceRequest) -> BundleRecord:
    """Responds once the bundle `version` is live in `serve`. Workers load it within seconds."""
    return await request.service.promote_bundle(body.version, body.force, request.caller.name)


@admin_router.post("/v1/models/rollback")
async def roll_back_bundle(request: ServiceRequest, body: RollbackRequest | None = None) -> BundleRecord:
    """Makes the previous bundle live again."""
    return await request.service.roll_back_bundle(request.caller.name, body.version if body else None)


@admin_router.post("/v1/models/retrain")
async def request_retrain(request: ServiceRequest) -> dict[str, str]:
    """Schedules a retrain and responds immediately. `/v1/models` shows the result."""
    await request.service.deployer.request_retrain(request.caller.name)
    return {"status": "requested"}


@upload_router.put("/v1/models/import")
async def import_bundle(request: ServiceRequest) -> BundleRecord:
    """Takes a bundle's files as an uncompressed tar archive. The gate then tests it, as after a retrain."""
    chunks = stream_body(request, bundle_import.MAX_ARCHIVE_BYTES, _UPLOAD_TIMEOUT_SECONDS)
    with request.limiter.reserve_capacity("imports"):
        return await bundle_import.import_bundle(request.service, chunks, request.caller.name)


@admin_router.post("/v1/rescore")
async def rescore_posts(body: RescoreRequest, request: ServiceRequest) -> rescoring.RescoreResult:
    """Applies the live model to earlier posts. No person's decision changes, and nothing is counted."""
    posts = [
        rescoring.ReceivedPost(record.post, record.received_at, record.offset) for record in body.records
    ]
    with request.limiter.reserve_capacity("posts", len(posts)):
        return await rescoring.rescore_posts(request.service, posts)


@worker_router.get("/v1/bundles/{digest}/{name:path}", response_class=FileResponse)
async def get_bundle_file(digest: str, name: str, request: ServiceRequest) -> Response:
    """Returns `manifest.json`, or a file that it lists, of the bundle whose SHA-256 is `digest`."""
    if (content := await request.service.read_base_bundle_file(digest, name)) is not None:
        return Response(content, media_type="application/octet-stream")
    path = await request.service.trainer.find_bundle_file(digest, name)
    return FileResponse(path, media_type="application/octet-stream")
