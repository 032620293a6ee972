"""A predictor's raw inputs as vectors, on which its concept regions are fitted."""

import zlib
from typing import Any

import numpy as np
import pandas as pd
import torch
from sklearn.feature_extraction.text import HashingVectorizer

from carscope.examples.collating import Collator
from carscope.pytorch.batch import Batch
from carscope.pytorch.given import Given
from carscope.util.arrays import Array, as_numpy

MOST_LEVELS, SAMPLE = 50, 20_000  # of a column; rows that the scales are taken from
TEXT_BINS, COLUMN_BINS, THUMBNAIL, ENVELOPE = 2048, 256, 32, 64
WORD = r"(?u)\w+|[^\w\s]"


class RawCollator(Collator):
    """Passes examples on as they are, beside their features.

    Numbers are standardised, categories are one-hot, and words are hashed. Pixels and samples are
    only averaged down, which serves the verdicts but is too crude for regions.
    """

    def __init__(self, scales: list[dict[str, Any]] | None = None) -> None:
        self.scales = scales  # by column, from the first table or array that is seen

    def see(self, examples: Any) -> None:
        if self.scales is None and (table := _as_table(examples)) is not None:
            sample = table.iloc[:: -(-len(table) // SAMPLE) or 1]
            self.scales = [_scale(cells) for _, cells in sample.items()]

    def __call__(self, examples: Any) -> Batch:
        features = torch.from_numpy(np.nan_to_num(self._features(examples)).astype(np.float32))
        return Batch((features,), {}, len(features), given=Given(examples))

    def _features(self, examples: Any) -> Array:
        if isinstance(examples, tuple | dict):
            members = examples.values() if isinstance(examples, dict) else examples
            return self._features(list(next(iter(members))))
        if isinstance(examples, list) and isinstance(examples[0], str):
            return _words(examples, TEXT_BINS)
        table = _as_table(examples)
        if table is None or self.scales is None or len(self.scales) != table.shape[1]:
            return np.stack([*map(_summary, examples)])
        columns = zip(table.items(), self.scales, strict=True)
        return np.column_stack([_encoded(cells, scale) for (_, cells), scale in columns])


def has_regions(examples: Any) -> bool:
    """Whether distances between such examples' features mean anything."""
    is_text = isinstance(examples, list) and isinstance(examples[0], str)
    return is_text or _as_table(examples) is not None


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
