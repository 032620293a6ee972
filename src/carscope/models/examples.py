"""Examples that are given in Python, as a source for an adapted model."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.sparse import issparse
from torch.utils.data import DataLoader, Dataset

from carscope.errors import InputError
from carscope.examples.image_modes import in_usual_mode
from carscope.examples.kinds import as_source, from_media
from carscope.examples.sparse import dense_rows
from carscope.models.kinds import Adapted
from carscope.models.onnx import is_session
from carscope.models.predictor import Predictor
from carscope.pytorch.batch import RawExamples, Source
from carscope.readers.audio import AudioReader, is_audio
from carscope.util.arrays import Array, as_numpy


def source_of(model: Adapted, values: Any, what: str = "inputs", **about_items: Any) -> Source:
    """``about_items`` is what ``as_source`` takes about a Dataset's items."""
    values = list(values) if isinstance(values, pd.Series) else values
    if model.predictor and issparse(values):
        values = _from_sparse(model.predictor, values, what, about_items.get("like", values))
    first = values[0] if isinstance(values, list) and values else None
    rate = getattr(model.preprocess, "sample_rate", None)
    if (
        isinstance(first, str | os.PathLike)
        and is_audio(str(first))
        and (rate or Path(first).is_file())
    ):
        reader = AudioReader(rate)
        source = from_media(
            "audio",
            lambda i: reader.read(Path(values[i])),
            len(values),
            model.preprocess or torch.tensor,
        )
    elif rate and isinstance(values, list | np.ndarray | torch.Tensor):
        source = from_media(
            "audio",
            lambda i: _waveform(values[i], what),
            len(values),
            model.preprocess or torch.tensor,
        )
    elif not model.predictor:
        return as_source(model.module, values, what, model.preprocess, **about_items)
    elif isinstance(values, Dataset | DataLoader):
        raise InputError(
            f"{what} is a {type(values).__name__}. This model needs its examples as a DataFrame, "
            "an array, a sparse matrix or a list."
        )
    elif isinstance(values, np.ndarray) and values.ndim == 2:  # a table's rows
        return replace(as_source(model.module, values, what, model.preprocess), bulk=True)
    elif hasattr(first, "getbands") and model.predictor.preprocess:
        converted = in_usual_mode(values.__getitem__, len(values), model.predictor.prepared)
        return as_source(model.module, [*map(converted, values)], what, model.preprocess)
    elif first is None or isinstance(first, str) or hasattr(first, "getbands"):
        return as_source(model.module, values, what, model.preprocess)
    elif isinstance(first, list | np.ndarray) and len({np.shape(row) for row in values}) == 1:
        return as_source(model.module, np.array(values), what, model.preprocess)
    else:
        source = Source.of(len(values), RawExamples(values.__getitem__, model.predictor.collator))
    return replace(source, name=lambda index: f"{what}[{index}]")


def _from_sparse(predictor: Predictor, matrix: Any, what: str, audited: Any) -> Array:
    if not issparse(audited):
        raise InputError(f"{what} is a sparse matrix, and the inputs are not. Give both one form.")
    if is_session(predictor.model) and not predictor.preprocess:
        raise InputError(
            f"{what} is a sparse matrix, which ONNX does not take. Pass a dense array, with NaN in "
            "the absent cells if the model took those as missing, as XGBoost does."
        )
    predictor.sparse = True
    return dense_rows(matrix, what)


def _waveform(example: Any, what: str) -> Array:
    samples = np.asarray(as_numpy(example))
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise InputError(
            f"{what} must be WAV or FLAC files, or one array of floats a clip, with one channel "
            "at the model's sample rate."
        )
    return samples
