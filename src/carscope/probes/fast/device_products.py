"""Large matrix products, on the GPU if the run has one."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from carscope.util.arrays import Array

_device: ContextVar[str | None] = ContextVar("device", default=None)


@contextmanager
def products_on(device: str | None) -> Iterator[None]:
    """Multiply on a PyTorch device that has float64 or, given None, with numpy alone."""
    token = _device.set(device)
    try:
        yield
    finally:
        _device.reset(token)


def row_products(left: Array, right: Array) -> Array:
    """``left @ right.T``. The blocks are tens of MB, so one always fits."""
    if (device := _device.get()) is None:
        return left @ right.T
    import torch

    first = torch.tensor(left, device=device)
    second = first if right is left else torch.tensor(right, device=device)
    return (first @ second.T).cpu().numpy()
