"""numpy arrays of any shape and dtype, and tensors as such."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def as_numpy(values: Any) -> Any:
    """A tensor as an array, whatever its device or precision. Anything else is unchanged."""
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    if values.is_floating_point() and values.element_size() < 4:
        values = values.float()
    return values.numpy()
