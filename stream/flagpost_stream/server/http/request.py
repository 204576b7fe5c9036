"""The request object that every route receives."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from fastapi import HTTPException, Request
from pydantic_core import from_json

from flagpost import Verdict
from flagpost.policy import Communities
from flagpost_stream.server.batching import ClassifierInput, build_inputs, is_interactive
from flagpost_stream.server.http.limits import ConcurrencyLimiter
from flagpost_stream.server.review_service import ReviewService
from flagpost_stream.server.serving_state import ServingState
from flagpost_stream.settings import Settings
from flagpost_stream.store.access import Caller
from flagpost_stream.store.database import Store


class ServiceRequest(Request):
    """A request whose `caller` and `content` (the body) have been set by a `RouteAuthorizer`."""

    caller: Caller
    content = b""

    @property
    def service(self) -> ReviewService:
        service: ReviewService = self.app.state.service
        return service

    @property
    def limiter(self) -> ConcurrencyLimiter:
        return ConcurrencyLimiter(self.app.state.resource_usage, self.caller.name)

    @property
    def settings(self) -> Settings:
        return self.service.settings

    @property
    def store(self) -> Store:
        return self.service.store

    @property
    def serving_state(self) -> ServingState:
        return self.service.serving_state

    @property
    def is_read_only(self) -> bool:
        return self.method in ("GET", "HEAD")

    def reserve_inputs(self, inputs: Sequence[ClassifierInput]) -> AbstractContextManager[None]:
        """Count `inputs` against the limit on posts. An interactive request counts only as a request."""
        return self.limiter.reserve_capacity("posts", 0 if is_interactive(inputs) else len(inputs))

    async def classify_texts(
        self, texts: Sequence[str], lang: str | None, community: Communities = None
    ) -> list[Verdict]:
        """Return the live verdicts of `texts`. `community` is one name for all of them, or one per text."""
        inputs = build_inputs(texts, lang, community)
        with self.reserve_inputs(inputs):
            return await self.service.batch_router.classify_inputs(inputs)

    async def body(self) -> bytes:
        return self.content

    async def json(self) -> Any:
        """Parse the body. Unlike the `json` module, this rejects NaN and lone surrogates."""
        try:
            return from_json(self.content, allow_inf_nan=False)
        except ValueError as error:
            raise HTTPException(400, f"body: not valid JSON: {error}") from error
