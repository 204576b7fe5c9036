"""A moderator's queue filter, which is stored so that it outlasts the page and the session."""

from flagpost_stream.server.http.authorization import create_console_router
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.store import queue
from flagpost_stream.store.queue import QueueFilter

router = create_console_router("moderator")
ROUTERS = (router,)


@router.put("/console/filter", status_code=204)
async def save_filter(body: QueueFilter, request: ServiceRequest) -> None:
    request.serving_state.check_language(body.language)
    await request.store.write(queue.save_filter, request.caller.name, body)


async def resolve_filter(request: ServiceRequest, url_filter: QueueFilter) -> QueueFilter:
    """Returns the caller's saved filter, overridden by the fields of `url_filter` that the URL names."""
    request.serving_state.check_language(url_filter.language)
    saved_filter = await request.store.read(queue.get_saved_filter, request.caller.name)
    # A saved filter can outlast the bundle that had its language.
    is_known_language = saved_filter.language in request.serving_state.classifier.languages
    overrides = url_filter.model_dump(include=set(request.query_params))
    return saved_filter.model_copy(update=({} if is_known_language else {"language": ""}) | overrides)


async def list_community_names(request: ServiceRequest) -> list[str]:
    """Returns the sorted names of the communities that have open items or an entry in the policy."""
    names = await request.store.read(queue.list_communities)
    return sorted({*names, *request.serving_state.state.policy.communities}, key=str.casefold)
