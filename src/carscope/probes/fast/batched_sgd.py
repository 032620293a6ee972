"""Many fits of ``SGDClassifier`` to folds of one set of examples, taken a step at a time together.

With the hinge loss and its "optimal" rate, the weights are always the rate times a signed sum of
the examples that have violated the margin. So a fit needs only that sum's inner product with each
example, and a step costs one row of the Gram matrix if the margin is violated, and else nothing.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import SGDClassifier

from carscope.stats.folds import Fold
from carscope.util.arrays import Array

FEWEST = 8  # fits; with no more than this left, scikit-learn is faster at each in turn
RARE = 0.005  # of the last epoch's steps violated the margin


def decisions(solver: SGDClassifier, inner: Array, folds: Sequence[Fold]) -> list[Array | None]:
    """Each fold's decision values for its test rows, or None where it is left to ``solver``.

    The folds must have equally many training rows, which the solver then shuffles alike.
    """
    fits, finished = _Fits(solver.alpha, inner, folds), dict[int, Array]()
    best, stalled = np.full(len(folds), np.inf), np.zeros(len(folds), dtype=int)
    shuffle = _shuffle(len(folds[0].train), solver.random_state)
    for epoch in range(1, solver.max_iter + 1):
        if len(fits.numbers) <= FEWEST:
            break
        objective = fits.epoch(shuffle)
        stalled = np.where(objective > best - solver.tol, stalled + 1, 0)
        best = np.minimum(best, objective)
        going = (stalled < solver.n_iter_no_change) & (epoch < solver.max_iter)
        for place in np.flatnonzero(~going):
            number = fits.numbers[place]
            finished[number] = fits.rate * fits.sums[place, folds[number].test] + fits.bias[place]
        if not going.all():
            fits.keep(going)
            best, stalled = best[going], stalled[going]
    return [finished.get(number) for number in range(len(folds))]


class _Fits:
    def __init__(self, alpha: float, inner: Array, folds: Sequence[Fold]) -> None:
        self.numbers, self._alpha, self._norms = np.arange(len(folds)), alpha, inner.diagonal()
        self._signed = np.vstack([inner, -inner])
        self._rows = np.array([fold.train for fold in folds]).T  # (steps, fits)
        self._signs = np.array([2.0 * fold.has_concept - 1 for fold in folds]).T
        self.sums = np.zeros((len(folds), len(inner)))  # of each fit's sum with each example
        self.bias, self._squared_length = np.zeros(len(folds)), np.zeros(len(folds))
        self.rate, self._time, self._violated = 0.0, alpha**-0.75, 1.0

    def epoch(self, shuffle: Array) -> Array:
        """Take every fit through one epoch. Return each one's mean objective, its stopping rule."""
        self._rows, self._signs = rows, signs = self._rows[shuffle], self._signs[shuffle]
        rates = np.append(self.rate, 1 / (self._alpha * (self._time + np.arange(len(rows)))))
        walk = self._by_violation if self._violated < RARE else self._by_step
        products, margins = walk(rates)
        violated = margins <= 1
        steps, fits = violated.nonzero()
        growth = 2 * signs[steps, fits] * products[steps, fits] + self._norms[rows[steps, fits]]
        # By step, the penalty that a unit of squared length costs from then on.
        ahead = np.append(np.cumsum(self._alpha / 2 * rates[-2::-1] ** 2)[::-1], 0)
        costs = 1 - margins[steps, fits] + growth * ahead[steps + 1]
        total = self._squared_length * ahead[0] + np.bincount(fits, costs, len(self.bias))
        self._squared_length += np.bincount(fits, growth, len(self.bias))
        self.rate, self._violated = rates[-1], len(steps) / violated.size
        self._time += len(rows)
        return total / len(rows)

    def _by_step(self, rates: Array) -> tuple[Array, Array]:
        """Each step's inner product and margin, as they were when it was taken."""
        cells = self._cells()
        products, margins = np.empty(cells.shape), np.empty(cells.shape)
        additions = self._rows + len(self._norms) * (self._signs < 0)
        for step, sign in enumerate(self._signs):
            products[step] = product = self.sums.take(cells[step])
            margins[step] = margin = sign * (rates[step] * product + self.bias)
            (fits,) = (margin <= 1).nonzero()
            self.sums[fits] += self._signed.take(additions[step].take(fits), axis=0)
            self.bias[fits] += rates[step + 1] * sign.take(fits)
        return products, margins

    def _by_violation(self, rates: Array) -> tuple[Array, Array]:
        """Do as ``_by_step``, going straight from each fit's violation to its next."""
        cells, signs, steps = self._cells(), self._signs, np.arange(len(self._rows))[:, None]
        products = self.sums.take(cells)
        margins = signs * (rates[:-1, None] * products + self.bias)
        fits, pending = np.arange(len(self.bias)), margins <= 1
        while (going := pending.any(axis=0)).any():
            fits, first = fits[going], pending[:, going].argmax(axis=0)
            sign, later = signs[first, fits], steps > first
            self.sums[fits] += self._signed[self._rows[first, fits] + len(self._norms) * (sign < 0)]
            self.bias[fits] += rates[first + 1] * sign
            product = self.sums.take(cells[:, fits])
            margin = signs[:, fits] * (rates[:-1, None] * product + self.bias[fits])
            products[:, fits] = np.where(later, product, products[:, fits])
            margins[:, fits] = np.where(later, margin, margins[:, fits])
            pending = later & (margin <= 1)
        return products, margins

    def _cells(self) -> Array:
        return self._rows + len(self._norms) * np.arange(len(self.bias))

    def keep(self, going: Array) -> None:
        self.numbers, self.sums, self.bias = self.numbers[going], self.sums[going], self.bias[going]
        self._rows, self._signs = (np.compress(going, a, axis=1) for a in (self._rows, self._signs))
        self._squared_length = self._squared_length[going]


def _shuffle(count: int, random_state: int) -> Array:
    """The reordering that the solver repeats each epoch: Fisher-Yates, on a 32-bit xorshift."""
    seeds, top = np.random.RandomState(random_state), 2**31 - 1
    seeds.randint(1, top)  # the solver spends one draw on its data set
    state, order = int(seeds.randint(top)) or 1, list(range(count))
    for place in range(count - 1):
        state ^= state << 13 & 0xFFFFFFFF
        state ^= state >> 17
        state ^= state << 5 & 0xFFFFFFFF
        other = place + (state & top) % (count - place)
        order[place], order[other] = order[other], order[place]
    return np.array(order)
