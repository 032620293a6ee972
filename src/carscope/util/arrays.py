"""numpy arrays of any shape and dtype, and tensors as such."""

from typing import Any, TypeAlias

from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


def as_numpy(values: Any) -> Any:
    """Turn a tensor, or a column of polars or datasets, into an array. Leave anything else."""
    is_foreign = type(values).__module__.startswith(("polars.series", "datasets."))
    if is_foreign and not hasattr(values, "column_names"):
        return values.to_numpy() if hasattr(values, "to_numpy") else [*values]
    if not hasattr(values, "detach"):
        return values
    values = values.detach().cpu()
    if values.is_floating_point() and values.element_size() < 4:
        values = values.float()
    return values.numpy()
