"""SciPy's sparse matrices, as dense rows that can be edited and then made sparse again.

To XGBoost an absent cell is missing, and a stored zero is not. So a stored zero is held as -0.0,
which equals 0 for every edit and score, and is stored again on the way back.
"""

from typing import Any

import numpy as np
from scipy import sparse

from carscope.errors import InputError
from carscope.examples.arrays import Arrays
from carscope.examples.base import Examples, Recipient
from carscope.util.arrays import Array

MOST_CELLS = 200_000_000


class SparseRows(Arrays):
    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        if not sparse.issparse(values):
            return None
        if recipient.audited is not None and not sparse.issparse(recipient.audited):
            raise InputError(
                f"{what} is a sparse matrix, and the inputs are not. Give both one form."
            )
        return cls.from_values(_dense_rows(values, what), what, recipient)

    def as_given(self, selected: Any) -> Any:
        rows = np.asarray(selected)
        stored = np.nonzero((rows != 0) | np.signbit(rows))
        # A matrix and not an array, as every library takes that, with 32-bit indices.
        return sparse.csr_matrix((rows[stored] + 0.0, stored), rows.shape)


def _dense_rows(matrix: Any, what: str) -> Array:
    count, width = matrix.shape
    if count * width > MOST_CELLS:
        raise InputError(
            f"{what} has {count:,} rows of {width:,} columns, and a sparse matrix may have "
            f"{MOST_CELLS:,} cells, stored or not. Pass up to {MOST_CELLS // width:,} of its rows, "
            "or pass the table or texts that it was made from, with their encoder as preprocess."
        )
    cells = sparse.coo_array(matrix, copy=True)
    cells.sum_duplicates()
    rows = np.zeros(matrix.shape, matrix.dtype if matrix.dtype.kind == "f" else np.float64)
    rows[cells.coords] = np.where(cells.data == 0, -0.0, cells.data)
    return rows
