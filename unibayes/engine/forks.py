"""Leave no lock held in the child of a fork, where the thread that held it is gone."""

import functools
import os
import sys
import threading
from collections.abc import Callable


def lock_across_forks() -> threading.RLock:
    """A lock that a fork waits for. Of two that nest, make the inner one first."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(
            before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
        )
    return lock


def on_fork(function: Callable[[], None]) -> None:
    """Call a function in the child of every fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)


def _unlock_cached_properties() -> None:
    """Python 3.11 holds one lock for all instances while it computes a `cached_property`."""
    modules = [module for name, module in sys.modules.items() if name.startswith("unibayes")]
    for kind in (x for module in modules for x in vars(module).values() if isinstance(x, type)):
        for member in vars(kind).values():
            if isinstance(member, functools.cached_property):
                member.lock = threading.RLock()  # type: ignore[attr-defined]


if sys.version_info < (3, 12):
    on_fork(_unlock_cached_properties)
