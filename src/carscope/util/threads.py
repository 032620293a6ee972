"""Spreading small independent jobs over the threads that numerical libraries may use."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()  # finding them takes as long as a small job


def thread_count() -> int:
    """One a core, unless OMP_NUM_THREADS or ``torch.set_num_threads`` says fewer."""
    pools = _libraries().select(user_api="openmp").info()
    return min((pool["num_threads"] for pool in pools), default=os.cpu_count() or 1)


@contextmanager
def threaded_map(threads: int) -> Iterator[Callable[..., Any]]:
    """``map`` on threads: the solvers release the GIL, and threads cannot outlive a killed run."""
    pool = ThreadPoolExecutor(min(threads, os.cpu_count() or 1))
    try:
        # The matrices are too small for BLAS threads to help.
        with _libraries().limit(limits=1, user_api="blas"):
            yield map if threads == 1 else pool.map
    finally:
        pool.shutdown(cancel_futures=True)
