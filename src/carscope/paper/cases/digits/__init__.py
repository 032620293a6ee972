"""A small CNN on the 8 x 8 handwritten digits that ship with scikit-learn. Needs no network.

>>> from carscope.paper.cases.digits import CASE
>>> CASE.concepts["vertical"]
'A vertical line. Taken to be in digits 1, 4, 7.'
"""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from carscope.errors import CarscopeError
from carscope.paper.case import Case
from carscope.paper.downloads import find_file, read_checked
from carscope.readers.raw_files import SourceFile
from carscope.util.discovery import Code

if TYPE_CHECKING:
    import pandas as pd

    from carscope.paper.data import CaseData
    from carscope.util.arrays import Array

SHA256 = "6ebb3d2fee246a4e99363262ddf8a00a3c41bee6014c373ed9d9216ba7f651b8"  # unpacked
REMEDY = "Leave out --data to use the copy that ships with scikit-learn."
# The paper's Table 5, as printed.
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
TRAINING = {
    "train.epochs": 60,
    "train.batch_size": 64,
    "train.learning_rate": 5e-3,
    "senn.epochs": 150,
}


def locate(data: Path | None, downloads: Path) -> dict[str, SourceFile]:
    if data is None:
        spec = find_spec("sklearn")  # importing it would take a second
        if spec is None or spec.origin is None:
            raise CarscopeError("scikit-learn is missing. Install carscope with its dependencies.")
        data = Path(spec.origin).parent / "datasets" / "data"
    path = data if data.is_file() else find_file(data, "digits.csv.gz", REMEDY)
    return {"digits.csv": SourceFile.at(path)}


def read(sources: Mapping[str, SourceFile]) -> tuple[CaseData, pd.DataFrame]:
    import numpy as np

    content = read_checked(sources["digits.csv"], SHA256, "an unedited copy of digits.csv", REMEDY)
    table = np.loadtxt(content.decode().splitlines(), delimiter=",", dtype=np.uint8)
    images, labels = table[:, :-1].reshape(-1, 8, 8), table[:, -1]
    # Three of every ten examples of each digit. Like MNIST's, the split is the same for any seed.
    is_test = np.zeros(len(labels), dtype=bool)
    for digit in range(10):
        rows = np.flatnonzero(labels == digit)
        is_test[rows] = np.arange(len(rows)) % 10 >= 7
    return labelled_digits(images, labels, is_test, full_scale=16)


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


CASE = Case(
    title="8 x 8 handwritten digits",
    credit=(
        "Optical Recognition of Handwritten Digits, by E. Alpaydin and C. Kaynak (UCI Machine "
        "Learning Repository), as bundled with scikit-learn."
    ),
    locate=locate,
    read=read,
    network=Code("carscope.paper.cases.digits.network:digits"),
    layers=("conv1", "conv2", "lin1", "lin2"),
    concepts=MEANINGS,
    studies=("verdicts", "usage", "accuracy", "significance", "global", "attribution"),
    defaults={"quick": TRAINING, "paper": TRAINING},
)
