"""Routes that take posts: for the stream, or as a user's report; and a stored post's history."""

import asyncio
import uuid
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self

from fastapi import HTTPException
from pydantic import BaseModel, Field, SkipValidation, ValidationError, model_validator

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_validation_error
from flagpost_stream.messages.parsing import extract_posts
from flagpost_stream.messages.post import Id, Post
from flagpost_stream.server.api.bodies import MAX_POSTS_PER_REQUEST, OneOfBody, RequestBody
from flagpost_stream.server.http.authorization import create_router
from flagpost_stream.server.http.limits import MAX_UNRESERVED_BODY_BYTES
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import history, intake
from flagpost_stream.store.items import ItemStatus

producer_router = create_router("producer")
reporter_router = create_router("producer", "moderator")
moderator_router = create_router("moderator")
ROUTERS = (producer_router, reporter_router, moderator_router)


class PostsRequest(RequestBody):
    """Each entry is read as a record of the `posts` topic. The body may also be one record, or an array."""

    posts: Annotated[list[SkipValidation[Post]], Field(max_length=MAX_POSTS_PER_REQUEST)]

    @model_validator(mode="before")
    @classmethod
    def _wrap_records(cls, body: object) -> object:
        if isinstance(body, list):
            return {"posts": body}
        return {"posts": [body]} if isinstance(body, dict) and body and "posts" not in body else body


class PostsResponse(BaseModel):
    ids: list[str] = Field(description="In the order of `posts`. A post without an id has been assigned one.")


class ReportRequest(OneOfBody):
    """`post` is the complete post, with its id. `post_id` is sufficient for a post that has been queued."""

    ONE_OF = ("post", "post_id")

    post: Post | None = None
    post_id: Id | None = None
    site: Id | None = Field(default=None, description="The site of `post_id`.")
    reporter: Id | None = Field(default=None, description="Stored as a hash, to count each reporter once.")
    reason: Annotated[str, Field(max_length=500)] | None = None

    @model_validator(mode="after")
    def _check_post(self) -> Self:
        if self.post and ("id" not in self.post or self.post.get("deleted")):
            raise ValueError("post: must have an id, and must not be a deletion")
        if self.post and self.site not in (None, self.post.get("site")):
            raise ValueError("site: differs from post.site")
        return self


class ReportResponse(BaseModel):
    status: ItemStatus = Field(description="`open`, or the judgement that a moderator has already given.")


@producer_router.post("/v1/posts")
async def submit_posts(body: PostsRequest, request: ServiceRequest) -> PostsResponse:
    """Responds once Kafka has acknowledged the posts or, without Kafka, once their flags are stored."""
    if len(request.content) > MAX_UNRESERVED_BODY_BYTES:
        posts = await asyncio.to_thread(_parse_records, body.posts, request.settings.fields)
    else:
        posts = _parse_records(body.posts, request.settings.fields)
    with request.limiter.reserve_capacity("posts", len(posts)):
        await request.service.submit_posts(posts)
    return PostsResponse(ids=[post["id"] for post in posts])


@reporter_router.post("/v1/reports")
async def report_post(body: ReportRequest, request: ServiceRequest) -> ReportResponse:
    """Queues a post for review regardless of its scores."""
    if body.post:
        item = await request.service.report_post(body.post, body.reporter, body.reason)
    else:
        item = await request.store.write(
            intake.report_stored_post, body.post_id or "", body.site, body.reporter, body.reason
        )
    return ReportResponse(status=item.status)


@moderator_router.get("/v1/posts/{post_id:path}")
async def get_post_history(
    post_id: Id, request: ServiceRequest, site: Id | None = None
) -> history.PostHistory:
    """Returns the verdict, reports, labels and decisions of a post that has been queued or labelled."""
    return await request.store.read(history.get_post_history, post_id, site)


def _parse_records(records: Sequence[object], field_paths: Mapping[Any, str]) -> list[Post]:
    """Return the posts in `records`, each with an id, or raise HTTP 422."""
    posts: list[Post] = []
    for index, record in enumerate(records):
        if not isinstance(record, dict):
            raise HTTPException(422, f"posts[{index}]: Input should be an object")
        try:
            posts += extract_posts(record, field_paths)
        except ValidationError as error:
            details = error.errors(include_input=False, include_url=False)[0]
            message = describe_validation_error({**details, "loc": ("posts", index, *details["loc"])})
            raise HTTPException(422, message) from error
        except FlagpostError as error:
            raise HTTPException(422, f"posts[{index}]: {error}") from error
        if len(posts) > MAX_POSTS_PER_REQUEST:
            raise HTTPException(422, f"posts: the records hold more than {MAX_POSTS_PER_REQUEST:,} posts")
    for post in posts:
        if "id" not in post:
            post["id"] = uuid.uuid4().hex
    return posts
