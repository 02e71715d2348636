"""Locks that a forked process finds free, with nothing half done behind them."""

from __future__ import annotations

import os
import threading
import weakref

_locks: weakref.WeakSet[threading.RLock] = weakref.WeakSet()
_held: list[threading.RLock] = []
_forking = threading.RLock()


def lock_across_forks() -> threading.RLock:
    """A fork waits for whoever holds it."""
    with _forking:
        _locks.add(lock := threading.RLock())
    return lock


def _take_all() -> None:
    _forking.acquire()
    for lock in list(_locks):
        lock.acquire()
        _held.append(lock)


def _release_all() -> None:
    while _held:
        _held.pop().release()
    _forking.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_take_all, after_in_parent=_release_all, after_in_child=_release_all)
