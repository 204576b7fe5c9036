"""The periodic work on a store."""

from flagpost_stream.settings import Settings
from flagpost_stream.store import bloom_filters, clock, retention, tombstones
from flagpost_stream.store.database import Db, Store


async def maintain_store(store: Store, settings: Settings) -> None:
    """Applies retention under `settings`, builds the search filters, and checks `store` for damage.

    Call it every few seconds. Raises `StoreError` if the store cannot be used.
    """
    # Each step is a short transaction, so that other writes are not delayed.
    while await store.write(run_retention_step, settings):
        pass
    while await store.write(bloom_filters.build_pending_filters):
        pass
    await store.finish_wal_truncation()
    await store.check_health()


def run_retention_step(db: Db, settings: Settings) -> bool:
    """Applies one batch of retention, unless the clock has stepped. Returns whether more rows may remain."""
    tombstones.record_repeated_time(db)
    now = clock.check_clock(db)
    return now is not None and retention.apply_retention(db, settings, now)
