"""The route that takes a platform's webhooks. Its credential is the platform's signature of the body."""

from collections import Counter
from contextlib import ExitStack
from typing import NoReturn, override

from fastapi import HTTPException, Response
from pydantic import ValidationError

from flagpost.errors import FlagpostError
from flagpost_stream.errors import describe_error
from flagpost_stream.server.http.authorization import RouteAuthorizer, RouteHandler
from flagpost_stream.server.http.errors import RETRY_AFTER_HEADER
from flagpost_stream.server.http.limits import MAX_BODY_BYTES, ConcurrencyLimiter, ResourceUsage, read_body
from flagpost_stream.server.http.request import ServiceRequest
from flagpost_stream.server.webhooks.http_client import TransientError
from flagpost_stream.server.webhooks.incoming import ingest_events
from flagpost_stream.server.webhooks.site import Site


class _SignatureAuthorizer(RouteAuthorizer):
    def __init__(self) -> None:
        super().__init__()
        # Apart from the tokens' capacity, because a body has to be read before it can be verified.
        self._resource_usage: ResourceUsage = Counter()

    @override
    async def handle_request(self, request: ServiceRequest, handler: RouteHandler) -> Response:
        site: Site | None = request.app.state.sites.get(request.path_params["site"])
        if not site or not site.settings.secret_file:
            self._reject_request(request, "no site of that name has a secret_file")
        if site.SIGNATURE_HEADER not in request.headers:
            self._reject_request(request, f"the header {site.SIGNATURE_HEADER} is missing")
        reserve_capacity = ConcurrencyLimiter(self._resource_usage, site.name).reserve_capacity
        with reserve_capacity("requests"), ExitStack() as reservations:
            request.content = await read_body(
                request,
                MAX_BODY_BYTES,
                lambda size: reservations.enter_context(reserve_capacity("bytes", size)),
            )
            if not site.verify_signature(request.headers, request.content):
                self._reject_request(request, f"the signature does not match sites.{site.name}.secret_file")
            return await handler(request)

    def _reject_request(self, request: ServiceRequest, reason: str) -> NoReturn:
        self.log_rejection(request, reason)
        # Mastodon repeats a webhook after 401, but not after 403 or 404, so a wrong setting loses nothing.
        raise HTTPException(401, "signature: missing or invalid for this site")


router = _SignatureAuthorizer().create_router(include_in_schema=False)
ROUTERS = (router,)


@router.post("/v1/webhooks/{site}")
async def receive_webhook(site: str, request: ServiceRequest) -> dict[str, bool]:
    """Responds once Kafka has acknowledged the webhook's post or, without Kafka, once its flag is stored."""
    if not isinstance(body := await request.json(), dict):
        raise HTTPException(422, "body: must be a JSON object")
    try:
        events = await request.app.state.sites[site].parse_webhook(request.headers, body)
    except TransientError as error:
        raise HTTPException(503, f"sites.{site}: {error}", RETRY_AFTER_HEADER) from error
    except FlagpostError as error:
        raise HTTPException(422, f"body: {error}") from error
    try:
        await ingest_events(request.service, site, events)
    except ValidationError as error:
        raise HTTPException(422, describe_error(error)) from error
    return {"ok": True}
