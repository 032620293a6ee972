"""Halving the batches when a device runs out of memory."""

from collections.abc import Callable
from typing import TypeVar

import torch

from carscope.errors import CarscopeError
from carscope.util import progress

T = TypeVar("T")


def is_out_of_memory(error: BaseException) -> bool:
    # On MPS and the CPU, PyTorch raises a plain RuntimeError, which only its words tell apart.
    said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and said)


def halved(size: int) -> int:
    """Call this after the ``except`` block, whose traceback holds the failed pass's tensors."""
    if size == 1:
        raise CarscopeError(
            "The device runs out of memory on a single example. Free some, or use the CPU."
        )
    torch.cuda.empty_cache()
    progress.display().note(f"The device ran out of memory. Going on with {size // 2} at a time.")
    return size // 2


def with_smaller_batches(work: Callable[[int], T], size: int) -> tuple[T, int]:
    """Call ``work(size)``, halving ``size`` until it fits. Return the result and that size."""
    while True:
        try:
            return work(size), size
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        size = halved(size)
