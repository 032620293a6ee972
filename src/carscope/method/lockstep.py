"""Many fits of ``SGDClassifier`` to folds of one set of examples, taken a step at a time together.

With the hinge loss and its "optimal" rate, the weights are always the rate times a signed sum of
the examples that have violated the margin. So a fit needs only that sum's inner product with each
example, and a step costs one row of the Gram matrix if the margin is violated, and else nothing.
"""

from collections.abc import Sequence

import numpy as np
from sklearn.linear_model import SGDClassifier

from carscope.arrays import Array
from carscope.method.probe import Fold

FEWEST = 8  # fits; with no more than this left, scikit-learn is faster at each in turn


def decisions(solver: SGDClassifier, inner: Array, folds: Sequence[Fold]) -> list[Array | None]:
    """Each fold's decision values for its test rows, or None where it is left to ``solver``.

    The folds must have equally many training rows, which the solver then shuffles alike.
    """
    fits, found = _Fits(solver.alpha, inner, folds), dict[int, Array]()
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
            found[number] = fits.rate * fits.sums[place, folds[number].test] + fits.bias[place]
        if not going.all():
            fits.keep(going)
            best, stalled = best[going], stalled[going]
    return [found.get(number) for number in range(len(folds))]


class _Fits:
    def __init__(self, alpha: float, inner: Array, folds: Sequence[Fold]) -> None:
        self.numbers, self._alpha, self._own = np.arange(len(folds)), alpha, inner.diagonal()
        self._signed = np.vstack([inner, -inner])
        self._rows = np.array([fold.train for fold in folds]).T  # (steps, fits)
        self._signs = np.array([2.0 * fold.has_concept - 1 for fold in folds]).T
        self.sums = np.zeros((len(folds), len(inner)))  # of each fit's sum with each example
        self.bias, self._squared_length = np.zeros(len(folds)), np.zeros(len(folds))
        self.rate, self._time = 0.0, alpha**-0.75

    def epoch(self, shuffle: Array) -> Array:
        """Returns each fit's mean objective, which decides when it stops."""
        self._rows, self._signs = rows, signs = self._rows[shuffle], self._signs[shuffle]
        rates = np.append(self.rate, 1 / (self._alpha * (self._time + np.arange(len(rows)))))
        sums, bias, count = self.sums, self.bias, len(self._own)
        cells, additions = rows + count * np.arange(len(sums)), rows + count * (signs < 0)
        products, margins = np.empty(rows.shape), np.empty(rows.shape)
        for step, sign in enumerate(signs):
            products[step] = product = sums.take(cells[step])
            margins[step] = margin = sign * (rates[step] * product + bias)
            (violating,) = (margin <= 1).nonzero()
            sums[violating] += self._signed.take(additions[step].take(violating), axis=0)
            bias[violating] += rates[step + 1] * sign.take(violating)
        growth = (margins <= 1) * (2 * signs * products + self._own[rows])
        lengths = np.cumsum(np.vstack([self._squared_length, growth]), axis=0)
        self._squared_length, self.rate = lengths[-1], rates[-1]
        self._time += len(rows)
        penalty = self._alpha / 2 * rates[:-1, None] ** 2 * lengths[:-1]
        return (np.maximum(1 - margins, 0) + penalty).mean(axis=0)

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
