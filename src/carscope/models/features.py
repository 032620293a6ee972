"""A predictor's raw inputs as vectors, on which its concept regions are fitted."""

import zlib
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import HashingVectorizer

from carscope.examples.selection import Selection
from carscope.models.processors import texts_in
from carscope.util.arrays import Array, as_numpy

MOST_LEVELS, SAMPLE = 50, 20_000  # of a column; rows that the scales are taken from
TEXT_BINS, COLUMN_BINS, THUMBNAIL, ENVELOPE = 2048, 256, 32, 64
WORD = r"(?u)\w+|[^\w\s]"
Scales = list[dict[str, Any]]  # by column


def scales_of(inputs: Selection) -> Scales | None:
    """Measure each column, if the examples are a table's rows."""
    source = inputs.source()
    if _as_table(source.select(inputs.index[:1])) is None:
        return None
    sample = _as_table(source.select(np.arange(len(source))[:: -(-len(source) // SAMPLE)]))
    return None if sample is None else [_scale(cells) for _, cells in sample.items()]


def features(examples: Any, scales: Scales | None) -> torch.Tensor:
    """Numbers are standardised, categories are one-hot, and words are hashed.

    Pixels and samples are only averaged down, which serves verdicts but is too crude for regions.
    """
    if isinstance(examples, tuple | dict):
        members = examples.values() if isinstance(examples, dict) else examples
        return features(list(next(iter(members))), scales)
    table = _as_table(examples)
    if _are_texts(examples):
        values = _words([t if isinstance(t, str) else " ".join(t) for t in examples], TEXT_BINS)
    elif table is None or scales is None or len(scales) != table.shape[1]:
        values = np.stack([*map(_summary, examples)])
    else:
        columns = zip(table.items(), scales, strict=True)
        values = np.column_stack([_encoded(cells, scale) for (_, cells), scale in columns])
    return torch.from_numpy(np.nan_to_num(values).astype(np.float32))


def _are_texts(examples: Any) -> bool:
    return (
        isinstance(examples, list)
        and isinstance(examples[0], str | tuple)
        and texts_in(examples[0]) is not None
    )


def has_regions(examples: Any) -> bool:
    """Whether distances between such examples' features mean anything."""
    return _are_texts(examples) or _as_table(examples) is not None


def _as_table(examples: Any) -> pd.DataFrame | None:
    values = as_numpy(examples)
    if isinstance(values, np.ndarray) and values.ndim == 2 and values.shape[1] <= TEXT_BINS:
        return pd.DataFrame(values).infer_objects()
    return values if isinstance(values, pd.DataFrame) else None


def _scale(cells: pd.Series) -> dict[str, Any]:
    if cells.dtype.kind in "biufMm":
        known = (numbers := _numbers(cells))[np.isfinite(numbers)]
        spread = float(known.std()) if len(known) else 0
        return {"mean": float(known.mean()) if len(known) else 0, "spread": spread or 1}
    counts = (text := cells.astype(str)).value_counts()
    if len(counts) > MOST_LEVELS and text.str.contains(" ").mean() > 0.5:
        return {"bins": COLUMN_BINS}
    # As checksums, since the scales are saved where the examples may not be shown.
    return {"levels": sorted(map(_checksum, counts.index[:MOST_LEVELS]))}


def _encoded(cells: pd.Series, scale: dict[str, Any]) -> Array:
    if "mean" in scale:
        return np.clip((_numbers(cells) - scale["mean"]) / scale["spread"], -1e6, 1e6)
    if "bins" in scale:
        return _words([*map(str, cells)], scale["bins"])
    return np.array([*map(_checksum, cells.tolist())])[:, None] == np.array(scale["levels"])


def _numbers(cells: pd.Series) -> Array:
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(np.float64, na_value=np.nan)
    return np.where(cells.isna(), np.nan, numbers)


def _checksum(value: Any) -> int:
    return zlib.crc32(str(value).encode(errors="replace"))


def _words(texts: list[str], bins: int) -> Array:
    hashing = HashingVectorizer(n_features=bins, token_pattern=WORD, alternate_sign=False)
    return hashing.transform(texts).toarray()


def _summary(example: Any) -> Array:
    if hasattr(example, "getbands"):
        small = example.convert("RGB").resize((THUMBNAIL, THUMBNAIL))
        return np.moveaxis(np.asarray(small), 2, 0) / 255
    values = as_numpy(example)
    if not isinstance(values, np.ndarray) or values.dtype.kind not in "biuf":
        return _words([str(example)], COLUMN_BINS)[0]
    if values.ndim > 1:
        return values
    return np.array([part.std() if part.size else 0 for part in np.array_split(values, ENVELOPE)])
