"""Noise, gain and baseline drift in series and audio."""

import zlib
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field

from carscope.concepts.concept import Concept, ReadyEdit
from carscope.concepts.edits import Edits
from carscope.edits.arguments import checked
from carscope.errors import InputError
from carscope.util.arrays import Array, as_numpy


@checked
def noise(
    size: Annotated[float, Field(gt=0, allow_inf_nan=False)] = 0.1, axis: int | None = None
) -> Concept:
    """Add Gaussian noise, of ``size`` times each channel's standard deviation over time.

    ``axis`` is time's, in one example; the default is the longest. An example always gets the
    same noise.

    Examples
    --------
    >>> import carscope, numpy as np
    >>> wave = np.sin(np.arange(10_000))
    >>> print(f"{np.std(carscope.edits.noise(0.5).add(wave) - wave) / wave.std():.1f}")
    0.5
    """
    return _at_two_sizes(partial(_disturbed, _noise, axis), size)


@checked
def drift(
    size: Annotated[float, Field(allow_inf_nan=False)] = 1.0, axis: int | None = None
) -> Concept:
    """Add a line that rises from 0 to ``size`` times each channel's standard deviation over time.

    ``axis`` is time's, in one example; the default is the longest.

    Examples
    --------
    >>> import carscope, numpy as np
    >>> carscope.edits.drift(3).add(np.array([1.0, -1, 1, -1])).tolist()
    [1.0, 0.0, 3.0, 2.0]
    """
    return _at_two_sizes(partial(_disturbed, _ramp, axis), size)


@checked
def gain(decibels: Annotated[float, Field(ge=-120, le=120)] = -12.0) -> Concept:
    """Make each example louder, or quieter if ``decibels`` is negative. Nothing is clipped.

    Examples
    --------
    >>> import carscope, numpy as np
    >>> carscope.edits.gain(-20).add(np.array([1.0, -0.5])).tolist()
    [0.1, -0.05]
    """
    return _at_two_sizes(_scaled, decibels)


def _at_two_sizes(edit: Callable[[float, Any], Any], size: float) -> Concept:
    """Make the edit, with a variant of half the size, on which a repair is tested."""
    half = Edits([None, partial(edit, size / 2)])
    return ReadyEdit.of(Edits([None, partial(edit, size)], variants={"at half the size": half}))


def _scaled(decibels: float, example: Any) -> Any:
    _floats(example)
    return example * 10 ** (decibels / 20)


def _floats(example: Any) -> Array:
    values = as_numpy(example)
    if not (isinstance(values, np.ndarray) and values.dtype.kind == "f" and values.ndim):
        raise InputError(
            "This edit is for series and audio. Pass the inputs as an array or tensor of floats."
        )
    return values


def _noise(values: Array) -> Array:
    return np.random.default_rng(zlib.crc32(values.tobytes())).normal(size=values.shape)


def _ramp(values: Array) -> Array:
    return np.linspace(0, 1, values.shape[-1])


def _disturbed(shape: Any, axis: int | None, size: float, example: Any) -> Any:
    values = _floats(example)
    time = int(np.argmax(values.shape)) if axis is None else axis
    series = np.moveaxis(values, time, -1)
    series = series + size * series.std(axis=-1, keepdims=True) * shape(series)
    edited = np.moveaxis(series, -1, time).astype(values.dtype)
    return torch.from_numpy(edited).to(example) if torch.is_tensor(example) else edited
