"""Runs the desk's operations in any order, and checks them against a model of the platform."""

import shutil
import tempfile
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)
from support.store_fixture import ADA, FakeClock, StoreFixture

from flagpost_stream.messages.decision import JUDGEMENTS
from flagpost_stream.messages.label import expand_choice
from flagpost_stream.messages.message import hash_text
from flagpost_stream.messages.review import Deletion
from flagpost_stream.settings import Settings
from flagpost_stream.store import claims, items, labels, maintenance, reviews
from flagpost_stream.store.backup import create_backup
from flagpost_stream.store.counters import DAY
from flagpost_stream.store.database import Store
from flagpost_stream.store.erasure import erase_posts
from flagpost_stream.store.errors import ConflictError, ErasedError, NotFoundError
from flagpost_stream.store.queue import QueueFilter
from flagpost_stream.store.restore import restore_backup

SETTINGS = Settings()

post_keys = st.sampled_from([(None, "42"), (None, "42"), ("forum", "42")])
text_indices = st.integers(0, 2)
choices = st.sampled_from(["fine", "fine", "hate", "threat"])


@dataclass
class PlatformPost:
    site: str | None
    post_id: str
    author: str
    revision: int = 0
    text: str = ""

    def build_text(self, text_index):
        return f"text{text_index} by {self.author}"


class DeskMachine(RuleBasedStateMachine):
    """A deleted or erased post is replaced by a new one, so that most steps act on a live post."""

    def __init__(self, template_directory):
        super().__init__()
        self.directory = Path(tempfile.mkdtemp(dir=template_directory.parent))
        shutil.copytree(template_directory, self.directory / "data")
        self.monkeypatch, self.clock = pytest.MonkeyPatch(), FakeClock()
        self.clock.patch_time_module(self.monkeypatch)
        self.open_store()
        self.store.run_transaction(maintenance.run_retention_step, SETTINGS)
        self.posts, self.post_count = {}, 0
        self.sent_events, self.erased_authors, self.review_ids = [], [], []
        self.removal_counts, self.backed_up_event_count = Counter(), 0
        self.claim = self.backup_directory = None
        self.published = {}
        self.judged_texts = set()
        """The pairs of text and outcome that people have given."""
        self.is_human_step = False

    def teardown(self):
        self.store.store.close()
        self.monkeypatch.undo()
        shutil.rmtree(self.directory)

    def open_store(self):
        self.store = StoreFixture(Store(self.directory / "data"))
        self.store.store.get_connection().execute("PRAGMA synchronous = OFF")

    def get_post(self, post_key):
        if post_key not in self.posts:
            self.post_count += 1
            site, post_id = post_key
            self.posts[post_key] = PlatformPost(
                site, f"{post_id}.{self.removal_counts[site]}", f"user{self.post_count}-{site}"
            )
        return self.posts[post_key]

    def build_fields(self, post):
        return {"site": post.site, "author": post.author, "revision": post.revision}

    def record_judgement(self, text, choice):
        self.is_human_step = True
        self.judged_texts.add((text, {"threat": "offensive"}.get(choice, choice)))

    @rule(
        post_key=post_keys,
        text_index=text_indices,
        is_numbered=st.sampled_from([False, False, True]),
        verdict=st.sampled_from(["flag", "flag", "hide", "edit", "audit"]),
    )
    def send_post(self, post_key, text_index, is_numbered, verdict):
        post = self.get_post(post_key)
        post.revision += is_numbered
        post.text = post.build_text(text_index)
        origin, action = ("flag", "hide") if verdict == "hide" else (verdict, None)
        event = self.store.build_insertion(
            post.post_id, post.text, origin, action=action, **self.build_fields(post)
        )
        self.store.apply_events(event)
        item = self.store.get_item(post.post_id, post.site)
        assert item or verdict == "edit"
        if item:
            self.sent_events.append(event)

    @precondition(lambda self: self.sent_events)
    @rule(data=st.data())
    def replay_event(self, data):
        self.store.apply_events(data.draw(st.sampled_from(self.sent_events)))

    @rule(post_key=post_keys, text_index=text_indices)
    def report_post(self, post_key, text_index):
        post = self.get_post(post_key)
        post.text = post.build_text(text_index)
        assert (
            self.store.add_report(post.post_id, text=post.text, **self.build_fields(post)).text == post.text
        )

    @rule(
        post_key=post_keys, choice=choices, stale_text_index=st.none() | text_indices, has_text=st.booleans()
    )
    def send_label(self, post_key, choice, stale_text_index, has_text):
        post = self.get_post(post_key)
        is_queued = self.store.get_item(post.post_id, post.site) is not None
        post.text = post.text or post.build_text(0)
        # Without an item, the store cannot know that a label's text is stale, or which text a label omits.
        text = post.text if stale_text_index is None or not is_queued else post.build_text(stale_text_index)
        fields = {"text": text} if has_text or not is_queued else {}
        if not fields and text != post.text:
            fields = {"text_sha256": hash_text(text)}
        self.record_judgement(text, choice)
        category_values = expand_choice(choice, self.store.categories)
        self.review_ids.append(self.store.run_transaction(labels.get_next_review_id))
        self.store.record_label(post.post_id, categories=category_values, **self.build_fields(post), **fields)

    @rule(post_key=post_keys, choice=st.none() | choices)
    def open_item(self, post_key, choice):
        post = self.get_post(post_key)
        if (item := self.store.get_item(post.post_id, post.site)) and item.status == "open":
            self.claim = self.store.run_transaction(claims.claim_item, ADA, QueueFilter(), item.id, False)
            if choice:
                self.judge_open_item(choice)

    @precondition(lambda self: self.claim)
    @rule(choice=choices)
    def judge_open_item(self, choice):
        claim, self.claim = self.claim, None
        with suppress(ConflictError):
            self.review_ids.append(self.store.resolve_claim(claim, choice, note=f"about {claim.item.author}"))
            self.record_judgement(claim.item.text, choice)

    @precondition(lambda self: self.review_ids)
    @rule(data=st.data(), choice=st.none() | choices)
    def undo_or_change_review(self, data, choice):
        review_id = data.draw(st.sampled_from(self.review_ids[::-1]))
        self.is_human_step = True
        with suppress(ConflictError, NotFoundError, ErasedError):
            if choice is None:
                self.store.run_transaction(reviews.undo_review, review_id, "ada")
                return
            category_values = expand_choice(choice, self.store.categories)
            new_id = self.store.run_transaction(
                reviews.change_review, review_id, category_values, self.store.categories, "ada"
            )
            self.review_ids.append(new_id)
            self.record_judgement(
                self.store.run_transaction(reviews.list_reviews, review_id + 1, None, 1)[0].text, choice
            )

    @precondition(lambda self: self.review_ids)
    @rule()
    def discard_labels(self):
        self.is_human_step = True
        with suppress(NotFoundError):
            self.store.run_transaction(labels.discard_labels, "ada", "admin")

    @precondition(lambda self: self.sent_events)
    @rule(post_key=post_keys, method=st.sampled_from(["delete", "erase post", "erase author"]))
    def remove_post(self, post_key, method):
        post = self.get_post(post_key)
        del self.posts[post_key]
        self.removal_counts[post.site] += 1
        if method == "delete":
            self.store.apply_events(Deletion(post_id=post.post_id, site=post.site))
        else:
            self.erased_authors.append(post.author)
            target = (post.post_id, None) if method == "erase post" else (None, post.author)
            self.store.run_transaction(erase_posts, *target, "admin", post.site)

    @rule(step_seconds=st.sampled_from([-60, 60, -400 * DAY, 400 * DAY]))
    def step_clock(self, step_seconds):
        expected_counts = self.store.count_open_items(), self.store.count_rows("labels")
        self.clock.step_wall_clock(step_seconds)
        self.store.run_transaction(maintenance.run_retention_step, SETTINGS)
        assert (self.store.count_open_items(), self.store.count_rows("labels")) == expected_counts

    @rule()
    def back_up_or_restore(self):
        if self.backup_directory is None:
            self.backup_directory = Path(tempfile.mkdtemp(dir=self.directory))
            create_backup(self.directory / "data", self.backup_directory)
            self.backed_up_event_count = len(self.sent_events)
            return
        self.store.store.close()
        restore_backup(self.backup_directory, self.directory / "data")
        self.open_store()
        self.backup_directory = None
        # Replaying the records since the backup out of order is not something that Kafka does.
        del self.sent_events[self.backed_up_event_count :]

    @invariant()
    def check_published_decisions(self):
        """Ids rise, and only a person's step reverses an action."""
        for decision in self.store.list_decisions():
            if decision.id in self.published:
                assert decision.decided_at == self.published[decision.id].decided_at
                continue
            assert decision.id > max(self.published, default=0)
            is_reversal = decision.outcome == "fine" or (
                decision.outcome == "undone" and decision.cause is None
            )
            if is_reversal and not self.is_human_step:
                assert not self.is_hidden(decision)
            self.published[decision.id] = decision
        self.is_human_step = False

    def is_hidden(self, new_decision):
        """Returns whether the store's earlier decisions leave the post of `new_decision` hidden."""
        is_hidden = False
        for decision in self.store.list_decisions():
            is_same_post = (decision.site, decision.post_id) == (new_decision.site, new_decision.post_id)
            if is_same_post and decision.id < new_decision.id and decision.cause is None:
                is_hidden = decision.is_against_post
        return is_hidden

    @invariant()
    def check_last_decision_concerns_current_text(self):
        all_decisions = self.store.list_decisions()
        for post in self.posts.values():
            item = self.store.get_item(post.post_id, post.site)
            assert item is None or (item.text, item.revision) == (post.text, post.revision)
            post_decisions = [d for d in all_decisions if (d.site, d.post_id) == (post.site, post.post_id)]
            last = post_decisions[-1] if post_decisions else None
            is_in_force = last and last.revision == post.revision and last.outcome in JUDGEMENTS
            if is_in_force:
                assert last.text_sha256 == hash_text(post.text)
                assert last.is_automatic or (post.text, last.outcome) in self.judged_texts
            if item:
                assert item.status == (last.outcome if is_in_force and not last.is_automatic else "open")
                assert item.is_auto_hidden == bool(is_in_force and last.is_automatic)

    @invariant()
    def check_stored_texts_have_their_own_judgements(self):
        rows = self.store.store.get_connection().execute(
            "SELECT text, text_sha256, judgement FROM labels JOIN labelled_posts USING (seq)"
        )
        for text, text_sha256, judgement in rows:
            assert hash_text(text) == text_sha256
            assert (text, judgement) in self.judged_texts
        assert self.store.count_open_items() == len(
            self.store.run_transaction(items.select_items, "WHERE status = 'open'")
        )

    @invariant()
    def check_erased_posts_are_gone(self):
        db = self.store.store.get_connection()
        if self.erased_authors:
            tables = ("items", "labels", "labelled_posts", "decisions")
            content = repr([tuple(row) for table in tables for row in db.execute(f"SELECT * FROM {table}")])
            assert [author for author in self.erased_authors if author in content] == []


def test_desk_keeps_its_invariants_in_any_order(tmp_path):
    Store(tmp_path / "template").close()

    @seed(2027)
    def create_machine():
        return DeskMachine(tmp_path / "template")

    run_state_machine_as_test(
        create_machine,
        settings=settings(
            max_examples=25,
            stateful_step_count=50,
            deadline=None,
            database=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
