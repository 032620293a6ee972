"""Candidates in a layer: sets of examples that stand apart within their classes."""

import warnings

import numpy as np
import pandas as pd
from scipy.special import expit, log_expit, logit
from sklearn.decomposition import FastICA
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils.extmath import randomized_svd

from carscope.effects.adjustment import indicators, residuals
from carscope.probes.car import CAR
from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.roles import relied_on
from carscope.scanning.subject import Scanned
from carscope.util.arrays import Array

COMPONENTS, STARTS, STEPS = 24, 12, 25
MOST_FITTED, SIDE, RAREST = 2000, 200, 0.04  # examples; examples a side; a share of them
MOST_CLUSTERS, ALIKE, TELLING = 4, 0.6, 0.25  # clusters; correlations
ONE_CLASS = 0.85  # of its members
WEAK = 0.1  # the gain in log-likelihood, per example, at which a split counts for half


def propose(scanned: Scanned, traits: pd.DataFrame) -> list[Candidate]:
    places = np.flatnonzero(scanned.labelled[scanned.proposing])[:MOST_FITTED]
    rows = scanned.proposing[places]
    if not scanned.layer or len(rows) < 50:
        return []
    points, terms = _components(scanned, rows), scanned.label_terms(rows)
    if not points.shape[1]:
        return []
    classes, starts = scanned.classes[rows], _starts(scanned, points, rows)
    splits = filter(None, (_split(points, terms, classes, start) for start in starts))
    scored = [(members, _promise(scanned, members, gain, rows)) for members, gain in splits]
    chosen: list[Array] = []
    for members, _ in sorted(scored, key=lambda pair: -pair[1]):
        if all(abs(np.corrcoef(members, other)[0, 1]) < ALIKE for other in chosen):
            chosen.append(members)
    candidates = []
    for number, members in enumerate(chosen[:MOST_CLUSTERS], 1):
        region, subject = _region(scanned, rows, members), f"cluster {number}"
        looks = _looks(scanned, traits, pd.Series(members, places))
        name = subject + f" ({looks})" * bool(looks)
        inside, grounds = region.predict(scanned.hidden) == 1, relied_on("a group of like examples")
        if scanned.is_common(inside) and not _is_a_class(scanned, inside):
            about = name, Kind.CLUSTER, subject, grounds
            candidates.append(Candidate(*about, members=inside, region=region))
    return candidates


def _is_a_class(scanned: Scanned, members: Array) -> bool:
    """Whether its members are mostly of one labelled or predicted class, and most others not."""
    if not scanned.kind.has_classes:
        return False
    rows = scanned.proposing[scanned.labelled[scanned.proposing]]
    classes = np.hstack([scanned.labels[rows], scanned.kind.predictions(scanned.logits[rows])])
    inside, outside = (classes[members[rows] == side].mean(axis=0) for side in (True, False))
    return bool(((inside >= ONE_CLASS) & (outside <= 0.5)).any())


def _components(scanned: Scanned, rows: Array) -> Array:
    """The activations along their main directions within classes, each with unit variance."""
    hidden = scanned.hidden[rows].astype(np.float64)
    hidden = hidden - hidden.mean(axis=0)
    count = min(COMPONENTS, hidden.shape[1], len(rows) // 10)
    _, sizes, axes = randomized_svd(scanned.within_classes(hidden, rows), count, random_state=0)
    kept = sizes > 1e-4 * sizes[0] + 1e-9
    return hidden @ axes[kept].T / sizes[kept] * np.sqrt(len(rows))


def _starts(scanned: Scanned, points: Array, rows: Array) -> list[Array]:
    """Guess first members: each end of the principal and independent components, and the errors."""
    centred = scanned.within_classes(points, rows)
    count = min(STARTS, points.shape[1])
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        independent = FastICA(count, random_state=scanned.seed % 2**32).fit_transform(centred)
    errors = abs(scanned.kind.responses(scanned.logits[rows]) - scanned.labels[rows]).sum(axis=1)
    scores = [*centred.T[: count // 2], *independent.T, scanned.targets(rows, within=True)[:, 0]]
    ends = [side * score > np.quantile(side * score, 0.7) for score in scores for side in (1, -1)]
    return [*ends, errors > np.quantile(errors, 0.85)]


def _split(points: Array, terms: Array, classes: Array, start: Array) -> tuple[Array, float] | None:
    """Fit, by EM, a hidden yes-or-no attribute that shifts every class's activations alike.

    Return its members, and the gain in log-likelihood per example over one Gaussian a class.
    """
    chance, (count, width) = start.astype(np.float64), points.shape
    centred, cells = residuals(points, terms), indicators(classes)
    project, scatter = terms @ np.linalg.pinv(terms), centred.T @ centred / count
    for _ in range(STEPS):
        explained = project @ chance
        if (variance := chance.sum() - explained @ chance) < RAREST * count / 4:
            return None
        shift = centred.T @ chance / variance
        covariance = scatter - np.outer(shift, shift) * variance / count + 1e-4 * np.eye(width)
        weights = np.linalg.solve(covariance, shift)
        absent = centred + np.outer(explained, shift)  # from the mean of those without it
        prior = logit(cells @ ((cells.T @ chance + chance.mean()) / (cells.sum(axis=0) + 1)))
        odds = (absent - shift / 2) @ weights + prior
        chance = expit(odds)
    distances = np.einsum("ij,ji->i", absent, np.linalg.solve(covariance, absent.T))
    surprise = (distances + np.linalg.slogdet(covariance)[1]) / 2
    mixed = log_expit(-prior) - log_expit(-odds) - surprise
    gain = mixed.mean() + (width + np.linalg.slogdet(scatter)[1]) / 2
    members = (chance > 0.5) == (np.mean(chance > 0.5) <= 0.5)
    return (members, gain) if members.sum() >= max(RAREST * count, 10) and gain > 0 else None


def _promise(scanned: Scanned, members: Array, gain: float, rows: Array) -> float:
    effect = scanned.effect_of_members(scanned.within_classes(members, rows), rows)
    return abs(effect / scanned.bounds).max() * members.std() * gain / (gain + WEAK)


def _region(scanned: Scanned, rows: Array, members: Array) -> CAR:
    """Fit a region, with each side spread over the classes so that it does not learn the class."""
    random, classes, drawn = scanned.random("regions"), scanned.classes[rows], []
    size = min(SIDE, members.sum())
    for side in (np.flatnonzero(members), np.flatnonzero(~members)):
        weights = 1 / np.bincount(classes[side] + 1)[classes[side] + 1]
        drawn.append(random.choice(side, size, replace=False, p=weights / weights.sum()))
    chosen = np.concatenate(drawn)
    return CAR(C=10).fit(scanned.hidden[rows[chosen]], members[chosen].astype(int))


def _looks(scanned: Scanned, traits: pd.DataFrame, members: pd.Series) -> str:
    places = members.index.intersection(traits.index)
    if traits.empty or len(places) < 20:
        return ""
    rows = scanned.proposing[places]
    values = scanned.within_classes(traits.loc[places].to_numpy(np.float64), rows)
    has = scanned.within_classes(members[places].to_numpy(), rows)
    correlations = has @ values / (np.linalg.norm(has) * np.linalg.norm(values, axis=0) + 1e-9)
    best = np.argsort(-correlations, kind="stable")[:2]
    return ", ".join(traits.columns[n] for n in best if correlations[n] >= TELLING)
