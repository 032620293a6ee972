"""The paper's four concepts of handwritten digits (its Table 5, as printed)."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd

    from carscope.paper.data import CaseData
    from carscope.util.arrays import Array

DIGITS_WITH = {
    "loop": (0, 2, 6, 8, 9),
    "vertical": (1, 4, 7),
    "horizontal": (4, 5, 7),
    "curvature": (0, 2, 3, 5, 6, 8, 9),
}
_SHAPES = ("A loop", "A vertical line", "A horizontal line", "A curved stroke")
MEANINGS = {
    concept: f"{shape}. Taken to be in digits {', '.join(map(str, digits))}."
    for (concept, digits), shape in zip(DIGITS_WITH.items(), _SHAPES, strict=True)
}
LAYERS = ("conv1", "conv2", "lin1", "lin2")
STUDIES = ("verdicts", "usage", "accuracy", "significance", "global", "attribution")


def labelled_digits(
    images: Array, labels: Array, is_test: Array, full_scale: float
) -> tuple[CaseData, pd.DataFrame]:
    import numpy as np
    import pandas as pd

    from carscope.paper.data import CaseData, Split

    splits = np.where(is_test, Split.TEST, Split.TRAIN).astype(np.int8)
    classes = tuple(map(str, range(10)))
    examples = CaseData(images[:, None], full_scale, labels.astype(np.int64), splits, classes)
    return examples, pd.DataFrame({name: np.isin(labels, d) for name, d in DIGITS_WITH.items()})
