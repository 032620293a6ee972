"""Spreading small independent jobs over the threads that numerical libraries may use."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from functools import cache, partial
from itertools import chain, islice
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")
MOST_IN_A_LOT = 10


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes as long as a small job


def thread_count() -> int:
    """Count one thread a core, unless OMP_NUM_THREADS or ``torch.set_num_threads`` says fewer."""
    pools = _libraries().select(user_api="openmp").info()
    return min((pool["num_threads"] for pool in pools), default=os.cpu_count() or 1)


def one_blas_thread() -> AbstractContextManager[object]:
    """Limit BLAS to one thread, as several only get in each other's way on small matrices."""
    return _libraries().limit(limits=1, user_api="blas")


@contextmanager
def threaded_map(threads: int) -> Iterator[Callable[..., Any]]:
    """``map`` on threads: the solvers release the GIL, and threads cannot outlive a killed run."""
    threads = min(threads, os.cpu_count() or 1)
    pool = ThreadPoolExecutor(threads)

    def each(function: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        # In lots, as handing over one small job costs about as much as doing it.
        size = min(MOST_IN_A_LOT, len(items) // threads) or 1
        lots = [items[start : start + size] for start in range(0, len(items), size)]
        return chain.from_iterable(pool.map(lambda lot: [*map(function, lot)], lots))

    try:
        with one_blas_thread():
            yield map if threads == 1 else each
    finally:
        pool.shutdown(cancel_futures=True)


def one_ahead(items: Iterator[T]) -> Iterator[T]:
    """Make each item on another thread, while the one before it is in use."""
    fetch = partial(copy_context().run, lambda: [*islice(items, 1)])
    with ThreadPoolExecutor(1) as pool:
        job = pool.submit(fetch)
        while made := job.result():
            job = pool.submit(fetch)
            yield from made
