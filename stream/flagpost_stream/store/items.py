"""Items: the posts that are, or were, in the review queue."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

from pydantic_core import from_json

from flagpost_stream.messages.decision import ADVERSE_JUDGEMENTS, JUDGEMENTS, Judgement, Severity
from flagpost_stream.store import clock
from flagpost_stream.store.counters import increment_counters
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import POST_CONDITION, Subject

Origin = Literal["flag", "audit", "report", "edit", "language", "rescore"]
"""`language`: the policy reviews unsupported languages. `rescore`: a flag that a later model cleared."""
ItemStatus = Literal["open", "expired", Judgement]


@dataclass(slots=True)
class Item:
    """A row of `items`, whose columns schema.sql describes."""

    id: int
    post_id: str
    revision: int
    author: str | None
    origin: Origin
    sampling_probability: float
    severity: int
    language: str | None
    status: ItemStatus
    raid_id: int | None
    text_hash: int | None
    scored_at: float
    queued_at: float
    closed_at: float | None
    scored_post_json: str
    text: str
    site: str
    community: str
    text_sha256: str
    position: int
    labels_json: str
    automatic_json: str | None
    upheld_json: str | None
    is_reported: bool
    is_excluded: bool
    received_at: float
    record_offset: int

    @property
    def subject(self) -> Subject:
        return Subject(self.site, self.post_id, self.revision, self.text_sha256)

    @property
    def labels(self) -> list[str]:
        """The categories that flag the post."""
        labels: list[str] = from_json(self.labels_json)
        return labels

    @property
    def is_auto_hidden(self) -> bool:
        """Whether an automatic decision is in force."""
        return self.automatic_json is not None and self.status not in JUDGEMENTS

    def parse_scored_post(self) -> dict[str, Any]:
        """Returns the fields of the item's `ScoredPost`, including the text."""
        scored_post: dict[str, Any] = from_json(self.scored_post_json)
        scored_post["post"]["text"] = self.text
        return scored_post


_SELECT = f"SELECT {', '.join(field.name for field in fields(Item))} FROM items"


def select_items(db: Db, clause: str, *parameters: object) -> list[Item]:
    """Returns the items of the query `SELECT ... FROM items {clause}`. For use inside the store only."""
    return [Item(*row) for row in db.execute(f"{_SELECT} {clause}", parameters)]


def find_item(db: Db, clause: str, *parameters: object) -> Item | None:
    """Returns the first result of `select_items`, or None."""
    return next(iter(select_items(db, clause, *parameters)), None)


def get_item(db: Db, item_id: int) -> Item | None:
    return find_item(db, "WHERE id = ?", item_id)


def get_item_by_post(db: Db, post_id: str, site: str | None = None) -> Item | None:
    return find_item(db, f"WHERE {POST_CONDITION}", site or "", post_id)


def list_flagged_items(
    db: Db, after_id: int, limit: int, post_id: str | None = None, site: str | None = None
) -> list[Item]:
    """Returns up to `limit` items of origin `flag` with ids above `after_id`, oldest first.

    `post_id` and `site` each restrict the items if they are given.
    """
    condition, parameters = build_feed_condition(after_id, post_id, site)
    return select_items(db, f"WHERE origin = 'flag' AND {condition} ORDER BY id LIMIT ?", *parameters, limit)


def build_feed_condition(after_id: int, post_id: str | None, site: str | None) -> tuple[str, list[object]]:
    """Returns an SQL condition and its parameters for the rows after `after_id` of `post_id` and `site`."""
    # The unary plus and the test for an empty site make SQLite use an index instead of scanning the ids.
    site_condition = "site = ? AND site <> ''" if site and not post_id else "site = ?"
    conditions = {"+id > ?" if post_id else "id > ?": after_id, "post_id = ?": post_id, site_condition: site}
    parameters: dict[str, object] = {sql: value for sql, value in conditions.items() if value is not None}
    return " AND ".join(parameters), list(parameters.values())


def count_open_items(db: Db) -> dict[Severity, int]:
    """Returns the number of open items of every severity, most severe first."""
    item_counts = dict(db.execute("SELECT severity, sum(item_count) FROM open_item_counts GROUP BY severity"))
    return {severity: item_counts.get(severity, 0) for severity in reversed(Severity)}


def get_oldest_queued_times(db: Db) -> dict[Severity, float]:
    """Returns when the oldest open item of each severity was queued. A severity without any is omitted."""
    queued_times: dict[Severity, float] = {}
    for severity in reversed(Severity):
        for is_reported in (False, True):
            (queued_at,) = db.execute(
                "SELECT min(queued_at) FROM items WHERE status = 'open' AND severity = ? AND is_reported = ?",
                (severity, is_reported),
            ).fetchone()
            if queued_at is not None:
                queued_times[severity] = min(queued_at, queued_times.get(severity, queued_at))
    return queued_times


def set_item_status(
    db: Db, item: Item, status: ItemStatus, category_values: Mapping[str, bool] | None = None
) -> None:
    """Updates the row of `item`, releases its claim, and adjusts the counters of precision and recall.

    `category_values` are those of a judgement. It upholds a label of the flag if it confirms that category,
    or if it is against the post and leaves the category unknown.
    """
    upheld_json = None
    if status in JUDGEMENTS and item.origin == "flag":
        values, is_adverse = category_values or {}, status in ADVERSE_JUDGEMENTS
        upheld_json = json.dumps([name for name in item.labels if values.get(name, is_adverse)])
    if (status, upheld_json) == (item.status, item.upheld_json):
        return
    closed_at = None if status == "open" else clock.get_time(db)
    db.execute(
        "UPDATE items SET status = ?, closed_at = ?, upheld_json = ? WHERE id = ?",
        (status, closed_at, upheld_json, item.id),
    )
    db.execute("DELETE FROM claims WHERE item_id = ?", (item.id,))
    old_counts, new_counts = (
        _count_review(item, item.status, item.upheld_json),
        _count_review(item, status, upheld_json),
    )
    increments = {name: new_counts.get(name, 0) - old_counts.get(name, 0) for name in old_counts | new_counts}
    increment_counters(db, item.scored_at, increments)


def _count_review(item: Item, status: ItemStatus, upheld_json: str | None) -> dict[str, float]:
    """Returns what `item` adds to each counter while it has `status` and `upheld_json`."""
    # Users choose reports and authors choose edits, so neither is an unbiased sample of the model's output.
    # Recall is estimated over scored posts, which excludes an audit sample in an unsupported language.
    is_sampled = item.origin == "flag" or (
        item.origin == "audit" and bool(item.parse_scored_post()["scores"])
    )
    if status not in JUDGEMENTS or not is_sampled:
        return {}
    counts = {
        f"{item.origin}.reviewed": 1,
        f"{item.origin}.judged": 1 / item.sampling_probability,
        f"{item.origin}.abusive": (status in ADVERSE_JUDGEMENTS) / item.sampling_probability,
    }
    if upheld_json is not None:
        counts |= {f"category_reviewed.{name}": 1 for name in item.labels}
        counts |= {f"category_upheld.{name}": 1 for name in from_json(upheld_json)}
    return counts
