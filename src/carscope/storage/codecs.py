"""Encoding values as bytes, by file extension. None of these formats can run code."""

import io
import json
from typing import Any


def encode(name: str, value: Any) -> bytes:
    if isinstance(value, bytes):
        return value
    buffer = io.BytesIO()
    match name.rpartition(".")[2]:
        case "json":
            return (json.dumps(value, indent=2, allow_nan=False) + "\n").encode()
        case "npy":
            import numpy as np

            np.save(buffer, value, allow_pickle=False)
        case "parquet":
            value.to_parquet(buffer, index=False)
        case "safetensors":
            import safetensors.numpy

            # safetensors writes an array's memory as it lies, whatever its strides.
            return safetensors.numpy.save({key: v.copy(order="C") for key, v in value.items()})
        case _:
            raise TypeError(f"No format is known for {name}.")
    return buffer.getvalue()


def decode(name: str, content: bytes) -> Any:
    match name.rpartition(".")[2]:
        case "json":
            return json.loads(content)
        case "npy":
            import numpy as np

            return np.load(io.BytesIO(content), allow_pickle=False)
        case "parquet":
            import pandas as pd

            return pd.read_parquet(io.BytesIO(content))
        case "safetensors":
            import safetensors.numpy

            return dict(sorted(safetensors.numpy.load(content).items()))
        case _:
            return content
