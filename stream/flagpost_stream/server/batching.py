"""Micro-batching of the texts of concurrent requests, and scheduling of interactive ones ahead of bulk."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

from flagpost import Verdict
from flagpost.policy import Communities
from flagpost_stream.server.serving_state import ServingState
from flagpost_stream.worker.snapshot import ScoringSnapshot

MAX_BATCH_SIZE = 64
MAX_BATCH_CHARACTERS = 6400
"""A classifier call cannot be preempted, so this bounds how long one request delays another."""
# A larger request would delay the interactive ones, and is likely to need the encoder anyway.
MAX_INTERACTIVE_TEXTS = 8
MAX_INTERACTIVE_CHARACTERS = 2000


class ClassifierInput(NamedTuple):
    text: str
    lang: str | None = None
    community: str | None = None


class PendingRequest[T](NamedTuple):
    inputs: Sequence[ClassifierInput]
    character_count: int
    future: asyncio.Future[list[T]]


def build_inputs(
    texts: Sequence[str], lang: str | None, community: Communities = None
) -> list[ClassifierInput]:
    """Return an input per text. `community` is one name for all `texts`, or one per text."""
    if community is None or isinstance(community, str):
        return [ClassifierInput(text, lang, community) for text in texts]
    return [ClassifierInput(text, lang, name) for text, name in zip(texts, community, strict=True)]


def is_interactive(inputs: Sequence[ClassifierInput]) -> bool:
    """Return whether a request with `inputs` is small enough to be scheduled ahead of bulk requests."""
    return len(inputs) <= MAX_INTERACTIVE_TEXTS and _count_characters(inputs) <= MAX_INTERACTIVE_CHARACTERS


class MicroBatcher[T]:
    """Runs `process_batch` on a thread called `name`. Requests that arrive during a call share the next one.

    A call has a fixed cost that is far above the cost of one text. `wait_for_turn` is awaited before each.
    """

    def __init__(
        self,
        name: str,
        process_batch: Callable[[list[ClassifierInput]], Sequence[T]],
        wait_for_turn: Callable[[], Awaitable[None]] | None = None,
    ) -> None:
        self.executor = ThreadPoolExecutor(1, name)
        self._process_batch = process_batch
        self._wait_for_turn = wait_for_turn
        self._single_text_requests: deque[PendingRequest[T]] = deque()
        self._other_requests: deque[PendingRequest[T]] = deque()
        self._drain_task: asyncio.Task[None] | None = None

    async def submit_inputs(self, inputs: Sequence[ClassifierInput]) -> list[T]:
        """Return a result per input. Other requests are served between the batches of `inputs`."""
        queue = self._single_text_requests if len(inputs) == 1 else self._other_requests
        results: list[T] = []
        for batch in split_into_batches(inputs):
            future: asyncio.Future[list[T]] = asyncio.get_running_loop().create_future()
            queue.append(PendingRequest(batch, _count_characters(batch), future))
            if not self._drain_task or self._drain_task.done():
                self._drain_task = asyncio.create_task(self._drain_queues())
            results += await asyncio.shield(future)
        return results

    async def _drain_queues(self) -> None:
        loop = asyncio.get_running_loop()
        while self._single_text_requests or self._other_requests:
            if self._wait_for_turn:
                await self._wait_for_turn()
            requests = self._dequeue_batch()
            inputs = [entry for request in requests for entry in request.inputs]
            try:
                results = iter(await loop.run_in_executor(self.executor, self._process_batch, inputs))
            except Exception as error:
                for request in requests:
                    request.future.set_exception(error)
            else:
                for request in requests:
                    request.future.set_result([next(results) for _ in request.inputs])

    def _dequeue_batch(self) -> list[PendingRequest[T]]:
        """Remove and return the requests of one call. Those with a single text have priority."""
        queue = self._single_text_requests or self._other_requests
        requests: list[PendingRequest[T]] = []
        text_count = character_count = 0
        while queue:
            text_count += len(queue[0].inputs)
            character_count += queue[0].character_count
            if requests and (text_count > MAX_BATCH_SIZE or character_count > MAX_BATCH_CHARACTERS):
                break
            requests.append(queue.popleft())
        return requests


class _ClassifierReplica:
    """Follows the classifier of `serving_state`, with its own lock and token cache. For one thread."""

    def __init__(self, serving_state: ServingState) -> None:
        self._serving_state = serving_state
        self._replica: ScoringSnapshot | None = None
        self._original: ScoringSnapshot | None = None

    def get_snapshot(self) -> ScoringSnapshot:
        """Return the live snapshot with the replica as its classifier."""
        original = self._serving_state.scoring_service.snapshot
        if self._replica and original is self._original:
            return self._replica
        live_classifier = original.classifier
        if not self._replica or (classifier := self._replica.classifier).digest != live_classifier.digest:
            classifier = live_classifier.apart()
        if classifier.policy != live_classifier.policy:
            classifier = classifier.with_policy(live_classifier.policy, ignore_unknown=True)
        if classifier.correction is not live_classifier.correction:
            classifier = classifier.with_correction(live_classifier.correction)
        self._replica, self._original = replace(original, classifier=classifier), original
        return self._replica

    def classify_with_all_stages(self, inputs: list[ClassifierInput]) -> list[Verdict]:
        texts, hints, communities = zip(*inputs, strict=True)
        return list(self.get_snapshot().classifier.classify(texts, hints, community=communities))

    def classify_without_encoder(self, inputs: list[ClassifierInput]) -> list[Verdict | None]:
        """Return a verdict per input, or None for one that needs the encoder."""
        texts, hints, communities = zip(*inputs, strict=True)
        verdicts = self.get_snapshot().classifier.classify(texts, hints, community=communities, defer=True)
        return [None if is_deferred else verdicts[row] for row, is_deferred in enumerate(verdicts.deferred)]


class BatchRouter:
    """Classifies texts with the classifier of `serving_state`, on three threads.

    An interactive request runs on the first, and continues on the second only if it needs the encoder. Bulk
    requests run on the third, which starts a batch only after the interactive requests in progress.
    """

    def __init__(self, serving_state: ServingState) -> None:
        self._serving_state = serving_state
        self._encoder_replica = _ClassifierReplica(serving_state)
        self._bulk_replica = _ClassifierReplica(serving_state)
        self._interactive_batcher = MicroBatcher(
            "classify-interactive", _ClassifierReplica(serving_state).classify_without_encoder
        )
        self._encoder_batcher = MicroBatcher(
            "classify-encoder", self._encoder_replica.classify_with_all_stages
        )
        self._bulk_batcher = MicroBatcher(
            "classify-bulk", self._bulk_replica.classify_with_all_stages, self._wait_for_interactive_requests
        )
        self._interactive_completions: set[asyncio.Future[None]] = set()

    async def classify_inputs(self, inputs: Sequence[ClassifierInput]) -> list[Verdict]:
        """Return the verdicts of `inputs`, in order."""
        if not is_interactive(inputs):
            return await self._bulk_batcher.submit_inputs(inputs)
        completion: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._interactive_completions.add(completion)
        try:
            return await self._classify_interactively(inputs)
        finally:
            self._interactive_completions.remove(completion)
            completion.set_result(None)

    async def map_inputs[T](
        self, function: Callable[[ScoringSnapshot, ClassifierInput], T], inputs: Sequence[ClassifierInput]
    ) -> list[T]:
        """Call `function` with the live snapshot and each of `inputs`, at the priority of their size."""
        if not is_interactive(inputs):
            return [await self.run_bulk_call(function, entry) for entry in inputs]
        return [
            await _run_call(self._encoder_batcher, self._encoder_replica, function, entry) for entry in inputs
        ]

    async def run_bulk_call[A, T](self, function: Callable[[ScoringSnapshot, A], T], argument: A) -> T:
        """Call `function` with the live snapshot and `argument`, in place of one batch of a bulk request."""
        await self._wait_for_interactive_requests()
        return await _run_call(self._bulk_batcher, self._bulk_replica, function, argument)

    async def _classify_interactively(self, inputs: Sequence[ClassifierInput]) -> list[Verdict]:
        if self._serving_state.classifier.effort == "thorough":
            return await self._encoder_batcher.submit_inputs(inputs)
        verdicts = await self._interactive_batcher.submit_inputs(inputs)
        deferred_inputs = [entry for entry, verdict in zip(inputs, verdicts, strict=True) if not verdict]
        deferred_verdicts = iter(await self._encoder_batcher.submit_inputs(deferred_inputs))
        return [verdict or next(deferred_verdicts) for verdict in verdicts]

    async def _wait_for_interactive_requests(self) -> None:
        # Later arrivals are not awaited, so that continuous interactive traffic cannot starve bulk requests.
        if self._interactive_completions:
            await asyncio.wait(self._interactive_completions)


async def _run_call[A, T](
    batcher: MicroBatcher[Verdict],
    replica: _ClassifierReplica,
    function: Callable[[ScoringSnapshot, A], T],
    argument: A,
) -> T:
    loop = asyncio.get_running_loop()
    return await loop.run_in_executor(batcher.executor, lambda: function(replica.get_snapshot(), argument))


def _count_characters(inputs: Sequence[ClassifierInput]) -> int:
    return sum(len(entry.text) for entry in inputs)


def split_into_batches(inputs: Sequence[ClassifierInput]) -> Iterator[Sequence[ClassifierInput]]:
    """Yield slices of `inputs` within both batch limits. A longer text is a batch of its own."""
    start = character_count = 0
    for index, entry in enumerate(inputs):
        character_count += len(entry.text)
        if index > start and (index - start == MAX_BATCH_SIZE or character_count > MAX_BATCH_CHARACTERS):
            yield inputs[start:index]
            start, character_count = index, len(entry.text)
    if inputs:
        yield inputs[start:]
