"""Garbage collector settings for batch processing."""

import gc


def tune_garbage_collector() -> None:
    """Freeze the existing objects and raise the collection threshold. Call it after loading the models.

    By default the collector runs several times per batch, and a full collection traverses every loaded
    model and module, which stalls requests.
    """
    gc.freeze()
    gc.set_threshold(50_000)
