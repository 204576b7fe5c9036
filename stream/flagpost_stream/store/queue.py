"""Queries on the open items, ordered by descending severity and then by arrival."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field
from pydantic_core import to_json

from flagpost_stream.messages.decision import Severity, SeverityName
from flagpost_stream.messages.post import LanguageHint
from flagpost_stream.store import bloom_filters, items
from flagpost_stream.store.database import Db
from flagpost_stream.store.identity import fold_author
from flagpost_stream.store.items import Item, Origin

MAX_RAID_SIZE = 500
"""The maximum number of posts that one review resolves."""
MAX_SEARCH_COUNT = 1000
"""A search counts at most this many matches."""

MAX_SHORT_SEARCH_ITEMS = 20_000
"""A search that the Bloom filters cannot narrow reads the texts of only this many items, in queue order."""

_MAX_SCANNED_ROWS = 50_000

_Name = Annotated[str, Field(max_length=512)]


class QueueFilter(BaseModel):
    """An empty field matches every item. The origin `automatic` matches the automatically hidden ones."""

    language: LanguageHint = ""
    origin: Origin | Literal["", "automatic"] = ""
    severity: Literal[SeverityName, ""] = ""
    category: _Name = ""
    community: _Name = ""
    search: _Name = ""


class QueueEntry(NamedTuple):
    item: Item
    raid_size: int
    is_claimed: bool


class QueuePage(NamedTuple):
    entries: list[QueueEntry]
    item_counts: dict[Severity, int]
    """The number of items that match the filter, most severe first."""
    is_count_capped: bool
    """Whether a search may have more matches, beyond `MAX_SEARCH_COUNT` or `MAX_SHORT_SEARCH_ITEMS`."""


def get_queue_page(db: Db, queue_filter: QueueFilter, limit: int) -> QueuePage:
    """Returns the first `limit` entries that match `queue_filter`, and the totals under it."""
    if not queue_filter.search:
        return QueuePage(
            list_open_items(db, queue_filter, limit), count_matching_items(db, queue_filter), False
        )
    rows = _query_open_items(db, queue_filter, MAX_SEARCH_COUNT + 1).fetchall()
    is_capped = len(rows) > MAX_SEARCH_COUNT
    entries = _build_entries(db, queue_filter, rows, limit)
    if is_capped and len(entries) < limit:
        entries = list_open_items(db, queue_filter, limit)
    if not bloom_filters.build_match_condition(queue_filter.search):
        is_capped |= sum(items.count_open_items(db).values()) > MAX_SHORT_SEARCH_ITEMS
    item_counts = Counter(row["severity"] for row in rows[:MAX_SEARCH_COUNT])
    return QueuePage(entries, {severity: item_counts[severity] for severity in reversed(Severity)}, is_capped)


def list_open_items(db: Db, queue_filter: QueueFilter, limit: int) -> list[QueueEntry]:
    """Returns the first `limit` entries that match `queue_filter`. A raid is one entry."""
    return _build_entries(db, queue_filter, _query_open_items(db, queue_filter, _MAX_SCANNED_ROWS), limit)


def count_matching_items(db: Db, queue_filter: QueueFilter) -> dict[Severity, int]:
    """Returns the number of open items of every severity that match `queue_filter`, most severe first."""
    if queue_filter.search:
        return get_queue_page(db, queue_filter, 0).item_counts
    conditions = _list_conditions(queue_filter)
    if queue_filter.severity:
        conditions.append(f"severity = {Severity[queue_filter.severity.upper()]:d}")
    rows = db.execute(
        f"""SELECT severity, sum(item_count) FROM open_item_counts WHERE {" AND ".join(conditions)}
        GROUP BY severity""",
        _build_parameters(queue_filter),
    )
    item_counts = dict(rows)
    return {severity: item_counts.get(severity, 0) for severity in reversed(Severity)}


def list_communities(db: Db, limit: int = 200) -> list[str]:
    """Returns the `limit` communities with the most open items, largest first."""
    rows = db.execute(
        """SELECT community FROM open_item_counts WHERE community <> '' AND item_count > 0
        GROUP BY community ORDER BY sum(item_count) DESC, community LIMIT ?""",
        (limit,),
    )
    return [community for (community,) in rows]


def save_filter(db: Db, moderator: str, queue_filter: QueueFilter) -> None:
    """Saves `queue_filter` for `moderator`, without its search, which may hold a post's text or author."""
    filter_json = queue_filter.model_dump_json(include=QueueFilter.model_fields.keys() - {"search"})
    db.execute(
        "INSERT OR REPLACE INTO queue_filters (moderator, filter_json) VALUES (?, ?)",
        (moderator, filter_json),
    )


def get_saved_filter(db: Db, moderator: str) -> QueueFilter:
    """Returns the filter that `moderator` saved last, or an empty one."""
    row = db.execute("SELECT filter_json FROM queue_filters WHERE moderator = ?", (moderator,)).fetchone()
    return QueueFilter.model_validate_json(row["filter_json"]) if row else QueueFilter()


def find_next_item(db: Db, queue_filter: QueueFilter, moderator: str) -> Item | None:
    """Returns the first item that matches `queue_filter`, is unclaimed, and `moderator` has not skipped."""
    is_available = """NOT EXISTS (SELECT 1 FROM claims WHERE item_id = items.id AND expires_at > :now)
        AND NOT EXISTS (
            SELECT 1 FROM skips WHERE item_id = items.id AND moderator = :moderator AND expires_at > :now
        )"""
    row = _query_open_items(
        db, queue_filter, 1, is_available, now=time.time(), moderator=moderator
    ).fetchone()
    return items.get_item(db, row["id"]) if row else None


def list_unclaimed_duplicates(db: Db, item: Item, queue_filter: QueueFilter) -> list[Item]:
    """Returns the other unclaimed items of the raid of `item` that one review may resolve with it."""
    rows = db.execute(
        f"""SELECT id FROM items INDEXED BY items_raid WHERE {_build_raid_condition(queue_filter)}
            AND id <> :id AND NOT EXISTS (SELECT 1 FROM claims WHERE item_id = items.id AND expires_at > :now)
        LIMIT {MAX_RAID_SIZE - 1}""",
        _build_parameters(queue_filter) | {"raid_id": item.raid_id, "id": item.id, "now": time.time()},
    ).fetchall()
    return [duplicate for (item_id,) in rows if (duplicate := items.get_item(db, item_id))]


def _build_entries(
    db: Db, queue_filter: QueueFilter, rows: Iterable[sqlite3.Row], limit: int
) -> list[QueueEntry]:
    return [
        QueueEntry(item, _count_raid_items(db, item, queue_filter), _is_claimed(db, item))
        for item_id in list(islice(_iterate_representative_ids(rows), limit))
        if (item := items.get_item(db, item_id))
    ]


def _iterate_representative_ids(rows: Iterable[sqlite3.Row]) -> Iterator[int]:
    """Yields the id of each raid's first item in `rows`, and of each item outside a raid."""
    seen_raid_ids = set()
    for item_id, raid_id, _ in rows:
        if raid_id is None or raid_id not in seen_raid_ids:
            seen_raid_ids.add(raid_id)
            yield item_id


def _list_conditions(queue_filter: QueueFilter) -> list[str]:
    """Returns the SQL conditions of `queue_filter` that hold for both `items` and `open_item_counts`."""
    conditions = {
        "language": "language = :language",
        "community": "community = :community",
        "origin": "automatic_json <> ''" if queue_filter.origin == "automatic" else "origin = :origin",
        "category": "instr(labels_json, :category_json)",
    }
    return ["TRUE", *(condition for field, condition in conditions.items() if getattr(queue_filter, field))]


def _build_raid_condition(queue_filter: QueueFilter) -> str:
    """Returns the SQL condition for the open items of `:raid_id` in the scope of `queue_filter`."""
    conditions = _list_conditions(queue_filter.model_copy(update={"origin": ""}))
    return " AND ".join(["status = 'open'", "raid_id = :raid_id", *conditions])


def _build_parameters(queue_filter: QueueFilter) -> dict[str, object]:
    return queue_filter.model_dump() | {
        "category_json": to_json(queue_filter.category).decode(),
        "folded_search": queue_filter.search.casefold(),
        "folded_author": fold_author(queue_filter.search),
    }


def _query_open_items(
    db: Db, queue_filter: QueueFilter, limit: int, condition: str = "TRUE", **parameters: object
) -> sqlite3.Cursor:
    """Returns `id`, `raid_id` and `severity` of the items under `queue_filter` and the SQL `condition`."""
    conditions = ["status = 'open'", *_list_conditions(queue_filter), condition]
    if queue_filter.search:
        source = "bloom_filters CROSS JOIN items ON id = item_id"
        severity_column, position_column = "item_severity", "item_position"
        matches_identifier = "post_id = :search OR folded_author = :folded_author"
        may_match_text = bloom_filters.build_match_condition(queue_filter.search) or _build_head_condition(db)
        conditions += [
            # The unary plus keeps SQLite scanning the filters in the queue's order.
            f"({may_match_text} OR +item_id IN (SELECT id FROM items WHERE {matches_identifier}))",
            f"({matches_identifier} OR instr(casefold(text), :folded_search))",
        ]
    else:
        source, severity_column, position_column = "items INDEXED BY items_queue", "severity", "position"
    item_counts = count_matching_items(db, queue_filter.model_copy(update={"search": ""}))
    severities = ", ".join(f"{severity:d}" for severity, item_count in item_counts.items() if item_count)
    return db.execute(
        f"""SELECT id, raid_id, severity FROM {source}
        WHERE {severity_column} IN ({severities or -1}) AND {" AND ".join(conditions)}
        ORDER BY {severity_column} DESC, {position_column} LIMIT {min(limit, sum(item_counts.values()))}""",
        _build_parameters(queue_filter) | parameters,
    )


def _build_head_condition(db: Db) -> str:
    """Returns an SQL condition for the Bloom filters of the first `MAX_SHORT_SEARCH_ITEMS` open items."""
    row = db.execute(
        """SELECT item_severity, item_position FROM bloom_filters
        ORDER BY item_severity DESC, item_position LIMIT 1 OFFSET ?""",
        (MAX_SHORT_SEARCH_ITEMS,),
    ).fetchone()
    if row is None:
        return "TRUE"
    return f"(+item_severity > {row[0]:d} OR +item_severity = {row[0]:d} AND +item_position < {row[1]:d})"


def _count_raid_items(db: Db, item: Item, queue_filter: QueueFilter) -> int:
    row = db.execute(
        f"SELECT count(*) FROM items INDEXED BY items_raid WHERE {_build_raid_condition(queue_filter)}",
        _build_parameters(queue_filter) | {"raid_id": item.raid_id},
    ).fetchone()
    return max(1, int(row[0]))


def _is_claimed(db: Db, item: Item) -> bool:
    claims = db.execute("SELECT 1 FROM claims WHERE item_id = ? AND expires_at > ?", (item.id, time.time()))
    return bool(claims.fetchone())
