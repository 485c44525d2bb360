"""Single-threaded BLAS for algorithms that compute many small matrix products.

Under CPU contention, thread synchronization makes those products several times slower.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

_lock = threading.Lock()
_active_limits: list[Any] = []


@cache
def _get_controller() -> Any:
    return ThreadpoolController()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    # The limit is process-wide, so the last concurrent solve to exit restores the original.
    """Limit BLAS to one thread within the context."""
    with _lock:
        _active_limits.append(_get_controller().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _active_limits.pop().restore_original_limits()
