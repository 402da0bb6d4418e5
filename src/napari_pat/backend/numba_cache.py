"""Numba's disk cache, with a faster first load."""

from contextlib import suppress
from typing import Any

from numba.core.runtime import rtsys


def enable_disk_cache(dispatcher: Any) -> None:
    """Cache the compiled code of a Numba function. Without a writable cache directory, each process compiles it."""
    with suppress(RuntimeError):
        dispatcher.enable_caching()
        cache = dispatcher._cache

        # Numba's version first imports all of its compiler, which takes 0.3 s; cached code needs only the allocator.
        def load_overload(signature: Any, context: Any) -> Any:
            rtsys.initialize(context)
            with cache._guard_against_spurious_io_errors():
                return cache._load_overload(signature, context)

        if hasattr(cache, "_load_overload") and hasattr(cache, "_guard_against_spurious_io_errors"):
            cache.load_overload = load_overload
