"""Choosing, from many yes-or-no features, those that go with the output. It takes no pass."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from carscope.scanning.subject import Scanned
from carscope.util.arrays import Array

LEAST_LEFT = 0.1  # of a feature's variance, beyond those chosen before it


def forward_selection(
    scanned: Scanned,
    features: Any,
    *,
    within: bool,
    stand_in: Callable[[int], Array] | None = None,
    preferences: Any = 1,
) -> Iterator[int]:
    """Yield columns of ``features``, each the best at explaining what the earlier ones leave.

    ``features`` is sparse, with a row for each proposing example. ``stand_in`` gives the values
    that a chosen column counts as, if they are not its own. Each gain is multiplied by its column's
    ``preferences``.
    """
    rows, features = scanned.proposing, features.tocsc().astype(np.float64)
    targets = scanned.targets(rows, within=within)
    terms = scanned.label_terms(rows) if within else np.ones((len(rows), 1))
    left, sizes, _ = np.linalg.svd(terms, full_matrices=False)
    basis = left[:, sizes > 1e-8]
    counts = np.asarray(features.sum(axis=0)).ravel()
    variance = counts - ((features.T @ basis) ** 2).sum(axis=1)
    least = np.maximum(LEAST_LEFT * variance, 0.5)
    while (open_ := variance > least).any():
        gains = ((features.T @ targets) ** 2).sum(axis=1) / np.maximum(variance, least)
        best = int(np.argmax(np.where(open_, gains * preferences, -1)))
        yield best
        values = stand_in(best) if stand_in else features[:, [best]].toarray()[:, 0]
        rest = values - basis @ (basis.T @ values)
        if (norm := np.linalg.norm(rest)) > 1e-8:
            basis = np.column_stack([basis, unit := rest / norm])
            targets = targets - np.outer(unit, unit @ targets)
            variance = variance - (features.T @ unit) ** 2
        variance[best] = 0


def associations(scanned: Scanned, features: Array, *, within: bool) -> Array:
    """The share of the outputs' variance that each column explains by itself."""
    rows = scanned.proposing
    targets = scanned.targets(rows, within=within)
    values = scanned.within_classes(features, rows) if within else features - features.mean(axis=0)
    explained = ((values.T @ targets) ** 2).sum(axis=1) / ((values**2).sum(axis=0) + 1e-6)
    return explained / ((targets**2).sum() + 1e-300)
