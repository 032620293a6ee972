"""RBF predictions in float32, for the examples whose side rounding cannot change."""

import numpy as np

from carscope.probes.fast.stored_rows import is_wide
from carscope.util.arrays import Array

ROWS, NARROWEST = 512, 256  # a block that stays in cache; below that width, nothing is gained
SINGLE = np.finfo(np.float32)


def suits(activations: Array, examples: Array) -> bool:
    arrays = activations, examples
    are_single = all(a.dtype == np.float32 and not is_wide(a) for a in arrays)
    return are_single and activations.shape[1] >= NARROWEST


def screened(
    activations: Array, examples: Array, weights: Array, intercept: float, gamma: float
) -> Array:
    """Rough decision values, with NaN wherever the worst rounding could change the sign."""
    examples = np.asarray(examples)  # either may be in the store
    centre, terms = examples.mean(axis=0), examples.shape[1] + 8
    decisions = np.empty(len(activations))
    with np.errstate(all="ignore"):  # an overflow leaves its row unsure
        examples = examples - centre
        fitted_norms = np.einsum("ij,ij->i", examples, examples).astype(np.float64)
        for start in range(0, len(activations), ROWS):
            rows = np.asarray(activations[start : start + ROWS]) - centre
            norms = np.einsum("ij,ij->i", rows, rows).astype(np.float64)
            squared = norms[:, None] + fitted_norms - 2 * (rows @ examples.T)
            kernel = np.exp(-gamma * squared)
            # A sum of n products is off by at most n half-epsilons of their sizes.
            slack = terms * (SINGLE.eps * (norms + fitted_norms.max()) + 4 * SINGLE.tiny)
            doubt = np.expm1(gamma * slack) * (kernel @ np.abs(weights)) + 1e-9
            values = kernel @ weights + intercept
            decisions[start : start + ROWS] = np.where(np.abs(values) > doubt, values, np.nan)
    return decisions
