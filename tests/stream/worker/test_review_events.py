import asyncio
from types import SimpleNamespace

import pytest
from support.toy_bundle import CLEAN_POSTS, TRIGGER_WORDS, UNSUPPORTED_POST, write_toy_bundle

from flagpost import Classifier, Policy
from flagpost_stream.lifecycle import ProcessApp
from flagpost_stream.messages.state import State
from flagpost_stream.messages.topics import REVIEW
from flagpost_stream.messages.transport import MemoryTransport, SourcedBatch
from flagpost_stream.worker.agent import add_scoring_agent
from flagpost_stream.worker.scoring import ScoringService

CLEAN = CLEAN_POSTS["en"]
OFFENSIVE = f"{CLEAN} {TRIGGER_WORDS['offensive']}"


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    return Classifier(write_toy_bundle(tmp_path_factory.mktemp("toy")))


def create_service(classifier, audit_rate=0, **policy_fields):
    service = ScoringService(classifier)
    service.apply_state(State(number=1, bundle="", policy=Policy(**policy_fields), audit_rate=audit_rate))
    return service


def test_each_post_follows_policy_of_its_community(classifier):
    communities = {
        "lenient": {"thresholds": {"en": {"offensive": 1}}},
        "strict": {"thresholds": {"en": {"offensive": 0.3}}, "auto_hide_thresholds": {"offensive": 0.6}},
    }
    service = create_service(classifier, communities=communities)
    names = ["lenient", "strict", "unknown"]
    batch = service.score_batch([{"id": name, "text": OFFENSIVE, "community": name} for name in names])
    for messages in (batch.flags, batch.review_events):
        assert [
            (message.post["id"], message.action, message.thresholds["offensive"]) for message in messages
        ] == [
            ("strict", "hide", 0.3),
            ("unknown", "flag", 0.5),
        ]
    assert [sample.community for sample in service.statistics.take_statistics().samples] == names


def test_unsupported_language_is_sampled_unless_policy_reviews_all(classifier):
    service = create_service(classifier, 0.1, communities={"all": {"unsupported_language_action": "review"}})
    posts = [{"id": str(index), "text": UNSUPPORTED_POST} for index in range(400)]
    events = service.score_batch(posts).review_events
    assert 20 < len(events) < 60
    assert {(event.kind, event.chance, event.language) for event in events} == {("audit", 0.1, None)}
    events = service.score_batch([post | {"community": "all"} for post in posts]).review_events
    assert [(event.kind, event.action) for event in events] == [("language", "review")] * 400


def test_events_carry_site_and_position_of_their_own_record(classifier):
    posts = [{"id": "1", "site": "a", "revision": 3, "deleted": True}, {"id": "2", "text": OFFENSIVE}]
    records = [SimpleNamespace(offset=offset, timestamp=offset * 1000, headers=()) for offset in (40, 41)]
    batch = create_service(classifier).score_batch(SourcedBatch(posts, records))
    candidate, deletion = batch.review_events
    assert (candidate.offset, candidate.received_at.timestamp()) == (41, 41)
    assert (deletion.site, deletion.post_id, deletion.revision) == ("a", "1", 3)
    assert batch.flags.source_records == records[1:]


def test_clean_post_without_revision_is_edit_if_it_is_stored_or_repeated(classifier):
    transport, events, submit_functions = MemoryTransport(), [], []

    async def record_events(batch):
        events.extend((event.kind, event.post["id"]) for event in batch if event.kind != "tally")

    async def find_known_posts(posts):
        return [post["id"] == "stored" for post in posts]

    async def configure_app(app):
        transport.subscribe(REVIEW, record_events)
        service = create_service(classifier)
        submit_functions.append(add_scoring_agent(app, service, transport, find_known_posts=find_known_posts))

    async def score_posts():
        clean_posts = [{"id": post_id, "text": CLEAN} for post_id in ("new", "stored", "repeated")]
        async with ProcessApp(configure_app):
            await submit_functions[0]([{"id": "repeated", "text": OFFENSIVE}, *clean_posts])

    asyncio.run(score_posts())
    assert events == [("flag", "repeated"), ("edit", "stored"), ("edit", "repeated")]
