"""Drives a real store without a server or a model."""

import re
import time

from flagpost.manifest import Category
from flagpost_stream.messages.flag import ScoredPost
from flagpost_stream.messages.label import Label, expand_choice
from flagpost_stream.messages.message import get_utc_now
from flagpost_stream.messages.review import WorkerStatistics
from flagpost_stream.settings import Settings
from flagpost_stream.store import claims, decisions, export, intake, items, labels, queue, retention
from flagpost_stream.store.access import Caller
from flagpost_stream.store.counters import DAY
from flagpost_stream.store.intake import QueueInsertion
from flagpost_stream.store.queue import QueueFilter
from flagpost_stream.store.raids import RaidDetector

ADA = Caller("ada", "moderator", b"ada's session")
BO = Caller("bo", "moderator", b"bo's session")

CATEGORIES = (
    Category(name="offensive"),
    *(
        Category(name=name, implies_offensive=True)
        for name in ("hate", "insult", "threat", "profanity", "sexual")
    ),
    Category(name="spam"),
)


def build_statistics(post_count, flagged_count, sequence=1, **fields):
    defaults = {
        "worker": "worker-1",
        "at": get_utc_now(),
        "posts": {"en": post_count},
        "flagged": {"en": flagged_count},
    }
    return WorkerStatistics(sequence=sequence, **(defaults | fields))


class FakeClock:
    """Shifts `time.time` and `time.monotonic`."""

    def __init__(self):
        self.wall_offset = self.monotonic_offset = 0

    def patch_time_module(self, monkeypatch):
        get_wall_time, get_monotonic_time = time.time, time.monotonic
        monkeypatch.setattr(time, "time", lambda: get_wall_time() + self.wall_offset)
        monkeypatch.setattr(time, "monotonic", lambda: get_monotonic_time() + self.monotonic_offset)

    def step_wall_clock(self, seconds):
        self.wall_offset += seconds

    def advance_time(self, seconds):
        self.wall_offset += seconds
        self.monotonic_offset += seconds


class StoreFixture:
    """Wraps the operations of `store` for a bundle with `categories`."""

    def __init__(self, store, categories=CATEGORIES):
        self.store = store
        self.categories = categories
        self.run_transaction = store.run_transaction
        self._raid_detector = RaidDetector()

    def build_insertion(
        self,
        post_id,
        text=None,
        origin="flag",
        score=0.7,
        category=None,
        sampling_probability=1,
        scored_at=None,
        action=None,
        **post_fields,
    ):
        """Builds an insertion whose `offensive` score is `score`. A flag is labelled with `category`."""
        text = text or f"words of {post_id}"
        label_names = []
        if origin == "flag":
            category_values = expand_choice(category or "offensive", self.categories)
            label_names = [name for name, is_confirmed in category_values.items() if is_confirmed]
        scored_post = ScoredPost(
            post={"id": post_id, "text": text, **post_fields},
            language=post_fields.get("lang", "en"),
            scores={category.name: 0.1 for category in self.categories} | {"offensive": score},
            labels=label_names,
            target=None,
            reason="model" if label_names else None,
            model="test",
            state=1,
            action=action,
        )
        duplicate_keys = self._raid_detector.assign_keys(re.findall(r"\w+", text.lower()))
        return QueueInsertion(
            scored_post, origin, scored_at or time.time(), sampling_probability, duplicate_keys
        )

    def apply_events(self, *events, audits_per_hour=1000):
        self.run_transaction(intake.apply_review_events, events, audits_per_hour)

    def add_item(self, post_id, text=None, **options):
        self.apply_events(self.build_insertion(post_id, text, **options))

    def add_report(self, post_id, reporter=None, reason=None, text=None, **post_fields):
        insertion = self.build_insertion(post_id, text, origin="report", **post_fields)
        return self.run_transaction(intake.add_report, insertion, reporter, reason)

    def record_label(self, post_id, **label_fields):
        return self.run_transaction(
            labels.record_label, Label(post_id=post_id, **label_fields), self.categories, "api"
        )

    def claim_item(self, caller=ADA, prefer_audit=False, **filter_fields):
        return self.run_transaction(
            claims.claim_item, caller, QueueFilter(**filter_fields), None, prefer_audit
        )

    def resolve_claim(self, claim, choice, caller=ADA, excluded_text_hashes=(), note=None):
        """Resolves `claim` as "fine" or as the category `choice`, and returns the review's id."""
        arguments = expand_choice(choice, self.categories), self.categories, excluded_text_hashes, note
        return self.run_transaction(claims.resolve_claim, caller, claim.token, claim.item.id, *arguments)[0]

    def get_item(self, post_id, site=None):
        return self.run_transaction(items.get_item_by_post, post_id, site)

    def list_open_post_ids(self, **filter_fields):
        entries = self.run_transaction(queue.list_open_items, QueueFilter(**filter_fields), 100)
        return [entry.item.post_id for entry in entries]

    def count_open_items(self):
        return sum(self.run_transaction(items.count_open_items).values())

    def list_decisions(self):
        return self.run_transaction(decisions.list_decisions, 0, 10_000)

    def list_outcomes(self):
        return [(decision.post_id, decision.outcome) for decision in self.list_decisions()]

    def list_exported_labels(self):
        return self.run_transaction(export.list_exported_labels, 0, 10_000)

    def apply_retention(self, elapsed_days=0, **settings):
        """Applies all retention that is due `elapsed_days` from now."""
        while self.run_transaction(
            retention.apply_retention, Settings(**settings), time.time() + elapsed_days * DAY
        ):
            pass

    def dump_rows(self):
        """Returns the content of every table as SQL."""
        return "\n".join(self.store.get_connection().iterdump())

    def count_rows(self, table):
        return self.run_transaction(lambda db: db.execute(f"SELECT count(*) FROM {table}").fetchone()[0])
