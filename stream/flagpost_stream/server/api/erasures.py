"""Erasure of posts from the store."""

from pydantic import Field

from flagpost_stream.messages.post import Id
from flagpost_stream.server.api.bodies import OneOfBody
from flagpost_stream.server.http.authorization import create_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import erasure

admin_router = create_router()
ROUTERS = (admin_router,)


class ErasureRequest(OneOfBody):
    ONE_OF = ("post_id", "author")

    post_id: Id | None = None
    author: Id | None = None
    site: Id | None = Field(default=None, description="Without it, `author` is erased on every site.")


@admin_router.post("/v1/erasures")
async def erase_posts(body: ErasureRequest, request: ServiceRequest) -> erasure.ErasureResult:
    """Removes the post `post_id`, or all posts of `author`, from the queue and the labels."""
    result = await request.store.write(
        erasure.erase_posts, body.post_id, body.author, request.caller.name, body.site
    )
    await request.store.truncate_wal()
    return result
