"""Parallel loops for fitted models. They cannot use a `Budget`, which imports Numba."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from threadpoolctl import ThreadpoolController

from cmsl.runtime import machine

_MIN_PARALLEL_ROWS = 20_000  # the work on a shorter column mostly holds the GIL
_get_controller = cache(ThreadpoolController)  # creating one inspects every loaded library


def map_parallel[Item, T](function: Callable[[Item], T], items: Sequence[Item], threads: int | None = None) -> list[T]:
    """Return `function(item)` for each of `items`, on all cores by default. The first item's error is raised."""
    if len(items) < 2 or threads == 1:
        return list(map(function, items))
    # The pool already fills the cores, and BLAS threads would busy-wait beside it.
    with (
        _get_controller().limit(limits=1, user_api="blas"),
        ThreadPoolExecutor(threads or machine.get_core_count()) as pool,
    ):
        return list(pool.map(function, items))


def map_columns[Item, T](function: Callable[[Item], T], items: Sequence[Item], row_count: int) -> list[T]:
    """Like `map_parallel`, for a `function` that processes one column of `row_count` rows."""
    return map_parallel(function, items, 1 if row_count < _MIN_PARALLEL_ROWS else None)
