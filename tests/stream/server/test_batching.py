"""Micro-batching of concurrent classification requests."""

import asyncio
import threading
from contextlib import closing

import pytest

from flagpost import Classifier, Policy
from flagpost.stages.encoder import Encoder
from flagpost_stream.server.batching import MAX_BATCH_CHARACTERS, BatchRouter, MicroBatcher, build_inputs
from flagpost_stream.server.serving_state import ServingState
from flagpost_stream.settings import Settings
from flagpost_stream.sources.demo import load_demo_posts
from flagpost_stream.store.database import Store

TEXTS = [post["text"] for post in load_demo_posts()]


async def classify_texts(router, texts, lang=None, community=None):
    return await router.classify_inputs(build_inputs(texts, lang, community))


@pytest.fixture(scope="module")
def classifier():
    return Classifier()


@pytest.fixture
def serving_state(classifier, tmp_path):
    with closing(Store(tmp_path)) as store:
        yield ServingState(Settings(), store, classifier, None)


def test_requests_of_any_size_get_same_verdicts_as_library(classifier, serving_state):
    async def classify_concurrently():
        router = BatchRouter(serving_state)
        return await asyncio.gather(*(classify_texts(router, texts, lang) for texts, lang in requests))

    requests = [(TEXTS[n : n + n % 5], (None, "de")[n % 2]) for n in range(0, 80, 3)] + [(TEXTS, None)]
    expected = [list(classifier.classify(*request)) for request in requests]
    assert asyncio.run(classify_concurrently()) == expected


def test_small_request_does_not_wait_for_another_in_encoder(classifier, serving_state, monkeypatch):
    def run_graphs_when_released(*arguments, **options):
        has_entered.set()
        is_released.wait()
        return run_graphs(*arguments, **options)

    async def classify_during_encoder_call():
        router = BatchRouter(serving_state)
        blocked_task = asyncio.create_task(classify_texts(router, [encoder_text], None))
        try:
            assert await asyncio.to_thread(has_entered.wait, 90)
            verdicts = await asyncio.wait_for(classify_texts(router, [early_exit_text], None), 90)
            assert not blocked_task.done()
        finally:
            is_released.set()
        return verdicts + await blocked_task

    deferred = classifier.classify(TEXTS, defer=True).deferred
    early_exit_text, encoder_text = TEXTS[deferred.argmin()], TEXTS[deferred.argmax()]
    has_entered, is_released, run_graphs = threading.Event(), threading.Event(), Encoder.run_graphs
    monkeypatch.setattr(Encoder, "run_graphs", run_graphs_when_released)
    verdicts = asyncio.run(classify_during_encoder_call())
    assert verdicts == list(classifier.classify([early_exit_text, encoder_text]))


def test_small_request_that_needs_encoder_does_not_wait_for_bulk_request(
    classifier, serving_state, monkeypatch
):
    def block_bulk_thread(*arguments, **options):
        if threading.current_thread().name.startswith("classify-bulk"):
            has_entered.set()
            is_released.wait()
        return classify(*arguments, **options)

    async def classify_during_bulk_call():
        router = BatchRouter(serving_state)
        bulk_task = asyncio.create_task(classify_texts(router, TEXTS[:9]))
        try:
            assert await asyncio.to_thread(has_entered.wait, 90)
            return await asyncio.wait_for(classify_texts(router, [encoder_text]), 90)
        finally:
            is_released.set()
            await bulk_task

    encoder_text = TEXTS[classifier.classify(TEXTS, defer=True).deferred.argmax()]
    has_entered, is_released, classify = threading.Event(), threading.Event(), Classifier.classify
    monkeypatch.setattr(Classifier, "classify", block_bulk_thread)
    assert asyncio.run(classify_during_bulk_call()) == list(classifier.classify([encoder_text]))


def test_bulk_batch_starts_after_interactive_requests_in_progress(serving_state, monkeypatch):
    def record_call(self, texts, *arguments, **options):
        verdicts = classify(self, texts, *arguments, **options)
        batch_sizes.append(len(texts))
        return verdicts

    async def classify_concurrently():
        router = BatchRouter(serving_state)
        await asyncio.gather(classify_texts(router, [""] * 9), classify_texts(router, TEXTS[:1]))

    batch_sizes, classify = [], Classifier.classify
    monkeypatch.setattr(Classifier, "classify", record_call)
    asyncio.run(classify_concurrently())
    assert (batch_sizes[0], batch_sizes[-1]) == (1, 9)


def test_long_texts_are_split_by_characters_and_single_text_goes_first():
    def record_batch(inputs):
        batches.append("".join(entry.text[0] for entry in inputs))
        return inputs

    async def submit_requests():
        batcher = MicroBatcher("test", record_batch)
        requests = [
            [letter * (MAX_BATCH_CHARACTERS // 2)] * count for letter, count in (("a", 4), ("b", 3), ("c", 1))
        ]
        await asyncio.gather(*(batcher.submit_inputs(build_inputs(texts, None)) for texts in requests))

    batches = []
    asyncio.run(submit_requests())
    assert batches == ["c", "aa", "bb", "aa", "b"]


def test_inference_never_runs_on_event_loop_thread(serving_state, monkeypatch):
    def record_thread(*arguments, **options):
        threads.add(threading.current_thread())
        return classify(*arguments, **options)

    async def classify_small_and_large_requests():
        router = BatchRouter(serving_state)
        await classify_texts(router, [""], None)
        await classify_texts(router, TEXTS[:20], None)

    threads, classify = set(), Classifier.classify
    monkeypatch.setattr(Classifier, "classify", record_thread)
    asyncio.run(classify_small_and_large_requests())
    assert len(threads) == 2
    assert threading.current_thread() not in threads


def test_small_requests_use_replaced_policy(serving_state):
    async def collect_reasons():
        router = BatchRouter(serving_state)
        verdicts = await classify_texts(router, ["The tulips are out"], None)
        await serving_state.replace_policy(Policy(blocked=["tulips"]), None, "admin")
        verdicts += await classify_texts(router, ["The tulips are out"], None)
        return [verdict.reason for verdict in verdicts]

    assert asyncio.run(collect_reasons()) == [None, "term"]


def test_failed_batch_raises_in_its_requests_and_not_in_later_ones():
    def convert_to_integers(inputs):
        return [int(entry.text) for entry in inputs]

    async def submit_requests():
        batcher = MicroBatcher("test", convert_to_integers)
        with pytest.raises(ValueError, match="invalid literal"):
            await batcher.submit_inputs(build_inputs(["one"], None))
        return await batcher.submit_inputs(build_inputs(["2"], None))

    assert asyncio.run(submit_requests()) == [2]
