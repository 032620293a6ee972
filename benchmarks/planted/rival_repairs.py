"""Other ways to refit a head, from its features, the labels and the shortcut's true mask."""

from collections.abc import Callable

import numpy as np
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from carscope.util.arrays import Array

STRENGTHS, SUBSAMPLES = (1.0, 0.1, 0.01, 0.001), 10
Predict = Callable[[Array], Array]
Fit = Callable[[Array, Array, Array, float, np.random.Generator], Predict]


def balanced(y: Array, values: Array, random: np.random.Generator) -> list[Array]:
    """Subsamples with equally many of each class and value."""
    cells = y * (values.max() + 1) + values
    groups = [np.flatnonzero(cells == own) for own in np.unique(cells)]
    size = min(map(len, groups))
    return [
        np.concatenate([random.choice(own, size, replace=False) for own in groups])
        for _ in range(SUBSAMPLES)
    ]


def dfr(x: Array, y: Array, has: Array, c: float, random: np.random.Generator) -> Predict:
    """The mean of heads that are fitted to balanced subsamples (Kirichenko et al., 2023)."""
    heads = [
        LogisticRegression(C=c, max_iter=300).fit(x[rows], y[rows])
        for rows in balanced(y, has, random)
    ]
    return lambda new: softmax(np.mean([h.predict_log_proba(new) for h in heads], axis=0), axis=1)


def reweighting(x: Array, y: Array, has: Array, c: float, _: np.random.Generator) -> Predict:
    weights = compute_sample_weight("balanced", 2 * y + has)
    return LogisticRegression(C=c, max_iter=300).fit(x, y, weights).predict_proba


def leace(x: Array, y: Array, has: Array, c: float, _: np.random.Generator) -> Predict:
    """Erase the concept with the least squared change (Belrose et al., 2023), and refit."""
    mean = x.mean(axis=0)
    covariance = (x - mean).T @ (has - has.mean()) / len(x)
    reading = np.linalg.solve(np.cov(x.T) + 1e-2 * np.eye(len(mean)), covariance)

    def erased(values: Array) -> Array:
        return values - np.outer((values - mean) @ reading, covariance) / (reading @ covariance)

    head = LogisticRegression(C=c, max_iter=300, class_weight="balanced").fit(erased(x), y)
    return lambda new: head.predict_proba(erased(new))


def tuned(fit: Fit) -> Callable[[Array, Array, Array, np.random.Generator], Predict]:
    """On standardised features, with the regularisation that gives the best worst group."""

    def best(x: Array, y: Array, has: Array, random: np.random.Generator) -> Predict:
        scaler, groups = StandardScaler().fit(x), 2 * y + has
        x = scaler.transform(x)

        def worst(c: float) -> float:
            right = np.empty(len(y))
            for seen, held in StratifiedKFold(3).split(x, groups):
                predict = fit(x[seen], y[seen], has[seen], c, random)
                right[held] = predict(x[held]).argmax(axis=1) == y[held]
            return min(right[groups == own].mean() for own in np.unique(groups))

        predict = fit(x, y, has, max(STRENGTHS, key=worst), random)
        return lambda new: predict(scaler.transform(new))

    return best


def plain(x: Array, y: Array) -> Predict:
    """A new head, for examples from which the shortcut has been taken out."""
    search = GridSearchCV(
        LogisticRegression(max_iter=300), {"C": STRENGTHS}, scoring="neg_log_loss"
    )
    return make_pipeline(StandardScaler(), search).fit(x, y).predict_proba


RIVALS = {"DFR": tuned(dfr), "Reweighting": tuned(reweighting), "LEACE": tuned(leace)}
