"""Makes `os.fork` safe while classifiers are in use.

A child process has only the thread that forked. So a fork waits until no thread is scoring, and closes
ONNX Runtime's thread pools first. Each process reopens them on its next use.
"""

# Imported first, so that its fork handler runs after this module's: a scoring thread may need its lock.
import logging  # noqa: F401
import os
import threading
from contextlib import ExitStack
from typing import Protocol
from weakref import WeakSet


class ThreadPoolOwner(Protocol):
    def close_sessions(self) -> None: ...


_registry_lock = threading.RLock()
_scoring_locks: WeakSet[threading.RLock] = WeakSet()
_thread_pool_owners: WeakSet[ThreadPoolOwner] = WeakSet()
_held_locks = ExitStack()


def create_scoring_lock() -> threading.RLock:
    """Returns a lock that no other thread holds at the time of a fork."""
    lock = threading.RLock()
    with _registry_lock:
        _scoring_locks.add(lock)
    return lock


def register_thread_pools(owner: ThreadPoolOwner) -> None:
    """Calls `owner.close_sessions` before each fork, for as long as `owner` exists."""
    with _registry_lock:
        _thread_pool_owners.add(owner)


def _suspend_scoring() -> None:
    _held_locks.enter_context(_registry_lock)
    for lock in list(_scoring_locks):
        _held_locks.enter_context(lock)
    for owner in list(_thread_pool_owners):
        owner.close_sessions()


def _resume_scoring() -> None:
    _held_locks.pop_all().close()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_suspend_scoring, after_in_parent=_resume_scoring, after_in_child=_resume_scoring
    )
