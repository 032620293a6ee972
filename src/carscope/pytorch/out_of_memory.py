"""Halving the batches when a device runs out of memory."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import TYPE_CHECKING, Concatenate, ParamSpec, TypeVar

import torch

from carscope.errors import CarscopeError
from carscope.util import progress

if TYPE_CHECKING:
    from carscope.models.layers.tap import Network

P = ParamSpec("P")
T = TypeVar("T")


def is_out_of_memory(error: BaseException) -> bool:
    # MPS and the CPU have no class for it.
    said = any(words in str(error) for words in ("out of memory", "can't allocate memory"))
    return isinstance(error, torch.OutOfMemoryError) or (isinstance(error, RuntimeError) and said)


def with_smaller_batches(work: Callable[[int], T], size: int) -> tuple[T, int]:
    """Call ``work(size)``, halving ``size`` until it fits. Returns the result and that size."""
    while True:
        try:
            return work(size), size
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        # Only here is the traceback gone, and with it the tensors that it held.
        if size == 1:
            raise CarscopeError(
                "The device runs out of memory on a single example. Free some, or use the CPU."
            )
        size //= 2
        torch.cuda.empty_cache()
        progress.display().note(f"The device ran out of memory. Going on with {size} at a time.")


def halves_batches(
    function: "Callable[Concatenate[Network, P], T]",
) -> "Callable[Concatenate[Network, P], T]":
    """Restart ``function`` with smaller batches. That costs little, as the first batch fails."""

    @wraps(function)
    def shrinking(network: "Network", /, *args: P.args, **kwargs: P.kwargs) -> T:
        def work(size: int) -> T:
            return function(replace(network, batch_size=size), *args, **kwargs)

        return with_smaller_batches(work, network.batch_size)[0]

    return shrinking
