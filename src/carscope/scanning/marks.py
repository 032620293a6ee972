"""Candidates in fixed places: marks that many examples share, and patches from single ones."""

from collections import Counter
from collections.abc import Iterator
from functools import reduce

import numpy as np

from carscope.scanning.candidates import Candidate, Kind
from carscope.scanning.grids import Grid
from carscope.scanning.recipes import MATCHING
from carscope.scanning.roles import UNSEEN, suspect
from carscope.util import progress
from carscope.util.arrays import Array

LEVELS, TOLERANCE = 8, 0.06  # a channel's bins; of its range, which allows for JPEG
SEARCHED, SEEDS, MOST_MARKS = 16_384, 12, 6  # places; by each score; marks
FEWEST, SMALLEST, COMPARED = 8, 3, 80  # examples; places; examples a side
DONORS, CORNER, EDGE = 3, 0.25, 0.125  # examples; shares of a side
IDENTICAL = suspect("It has the same values in the same place in many examples, as a stamp does.")
Mark = tuple[Array, Array]  # which examples have it, and at which places


def marks(grid: Grid) -> list[Candidate]:
    """Propose sets of places that have the same values in some examples, and not in the rest."""
    values, (low, high) = grid.sample[1], grid.limits
    step = int(np.ceil((np.prod(grid.shape[:2]) / SEARCHED) ** (0.5 if grid.is_image else 1)))
    coarse = np.nan_to_num(((values[:, ::step, ::step] - low) / (high - low)).astype(np.float32))
    coarse = coarse.reshape(len(values), -1, grid.shape[2])
    holders: list[Array] = []
    taken = np.zeros(coarse.shape[1], dtype=bool)
    for place, members in _seeds(grid, coarse, taken):
        if len(holders) < MOST_MARKS and (mark := _settled(coarse, members, place)):
            mark = _more_striking(coarse, mark, _settled(coarse, ~mark[0], place))
            taken |= mark[1]
            if all(np.mean(mark[0] != other) > 0.02 for other in holders):
                holders.append(mark[0])
    patterns = [_pattern(grid, members) for members in holders]
    return _with_members(grid, [pattern for pattern in patterns if not np.isnan(pattern).all()])


def patches(grid: Grid) -> list[Candidate]:
    """Propose corners and edges, copied from the examples that their labels explain least.

    These catch a mark that is never quite the same, as when it moves or is half transparent. The
    placebo is the median of the examples in the same place.
    """
    rows, values = grid.sample
    surprise = grid.scanned.targets(rows, within=True)[:, 0]
    order = np.argsort(surprise)
    donors = dict.fromkeys([*order[-DONORS:], *order[:DONORS]])
    candidates = []
    for number, (name, inside) in enumerate(_regions(grid).items()):
        # Each region gets half of the donors, to keep the candidates few.
        for donor in [*donors][number % 2 :: 2]:
            pattern, usual = (
                grid.stamp(np.where(inside[..., None], some, np.nan).astype(np.float32), 0.0)
                for some in (values[donor], np.median(values[:41], axis=0))
            )
            about = f"patch {name}", Kind.REGION, f"patch {name}", UNSEEN, pattern
            candidates.append(Candidate(*about, placebo=usual.concept().add, places=inside))
    return candidates


def _seeds(grid: Grid, values: Array, taken: Array) -> Iterator[tuple[int, Array]]:
    """Yield places with a value that is oddly common there, or that goes with the output."""
    count, places, _ = values.shape
    bins = (values[..., :3] * LEVELS).astype(np.int16).clip(0, LEVELS - 1)
    codes = (bins * LEVELS ** np.arange(bins.shape[2], dtype=np.int16)).sum(axis=2, dtype=np.int32)
    width = LEVELS ** bins.shape[2]
    cells = codes + np.arange(places) * width
    counts = np.bincount(cells.ravel(), minlength=places * width).reshape(places, width)
    # Most colours are too rare to seed a mark anywhere.
    colours = np.flatnonzero((counts >= FEWEST).any(axis=0) | (np.arange(width) == 0))
    counts = counts[:, colours].astype(np.float32)

    def total(weights: Array) -> Array:
        sums = np.bincount(cells.ravel(), np.repeat(weights, places), places * width)
        return sums.reshape(places, width)[:, colours].astype(np.float32)

    usual = np.median(counts, axis=0)
    possible = (counts >= FEWEST) & (counts <= count - FEWEST)
    scores = [(counts - usual) / np.sqrt(usual + 1)]
    for within in (True, False):
        targets = grid.scanned.targets(grid.sample[0], within=within)[:, :3]
        sums = sum(total(column) ** 2 for column in targets.T)
        scores.append(sums / (counts * (1 - counts / count) + 1))
    for score in scores:
        score = np.where(possible, score, -np.inf)
        best, tried = score.argmax(axis=1), 0
        for place in np.argsort(-score.max(axis=1), kind="stable")[: possible.any(axis=1).sum()]:
            if not taken[place]:
                yield place, codes[:, place] == colours[best[place]]
                if (tried := tried + 1) == SEEDS:
                    break


def _settled(values: Array, members: Array, seed: int) -> Mark | None:
    """Grow a seed into a mark. None unless each example either has it or clearly lacks it."""
    for lift in (0.35, 0.5, 0.5):
        inner, outer = (np.flatnonzero(side)[:COMPARED, None] for side in (members, ~members))
        first = values[inner[:21, 0]]
        typical = np.sort(first, axis=0)[len(first) // 2]
        # A few members rule out most places.
        likely = np.flatnonzero(_near(first, typical).mean(axis=0) >= 0.8 * lift)
        alike = (_near(values[rows, likely], typical[likely]).mean(0) for rows in (inner, outer))
        lifts = np.zeros(len(typical))
        lifts[likely] = np.subtract(*alike)
        inside = lifts >= max(lift, 0.7 * lifts[seed])
        if inside.sum() < SMALLEST:
            return None
        shares = _near(values[:, inside], typical[inside]).mean(axis=1)
        members = shares >= MATCHING
        if not FEWEST <= members.sum() <= len(members) - FEWEST:
            return None
    partial = ((shares > 0.5) & (shares < 0.9)).sum()
    return (members, inside) if partial <= 0.15 * min(members.sum(), (~members).sum()) else None


def _near(values: Array, typical: Array) -> Array:
    return reduce(np.logical_and, np.moveaxis(abs(values - typical) <= TOLERANCE, 2, 0))


def _more_striking(values: Array, first: Mark, opposite: Mark | None) -> Mark:
    """Choose between a mark and its lack, which on a plain background is just as constant."""
    if opposite is None:
        return first
    usual = np.median(values[:41], axis=(0, 1))
    return max(first, opposite, key=lambda mark: abs(values[mark[0]][:, mark[1]] - usual).mean())


def _pattern(grid: Grid, members: Array) -> Array:
    values, (low, high) = grid.sample[1], grid.limits
    sides = [values[np.flatnonzero(has)[:61]].astype(np.float32) for has in (members, ~members)]
    typical, near = np.sort(sides[0], axis=0)[len(sides[0]) // 2], TOLERANCE * (high - low)
    inside, outside = ((abs(side - typical) <= near).all(axis=3).mean(axis=0) for side in sides)
    return np.where(((inside >= 0.9) & (outside <= 0.6))[..., None], typical, np.nan)


def _with_members(grid: Grid, patterns: list[Array]) -> list[Candidate]:
    scanned, (low, high) = grid.scanned, grid.limits
    tolerance = float(TOLERANCE * (high - low).mean())
    members = np.zeros((len(patterns), len(scanned)), bool)
    insides = [~np.isnan(pattern) for pattern in patterns]
    for row in progress.track(range(len(scanned) * bool(patterns)), "examples"):
        if (values := grid.of(row)) is None:
            continue
        for has, pattern, inside in zip(members, patterns, insides, strict=True):
            has[row] = np.mean(abs(values[inside] - pattern[inside]) <= tolerance) >= MATCHING
    candidates, counts = [], Counter[str]()
    for has, pattern, inside in zip(members, patterns, insides, strict=True):
        counts[name := f"mark {_place(grid, inside.max(axis=2))}"] += 1
        name += f" ({counts[name]})" * (counts[name] > 1)
        about = name, Kind.MARK, name, IDENTICAL, grid.stamp(pattern, tolerance), has
        candidates.append(Candidate(*about, places=inside.max(axis=2)))
    return candidates


def _place(grid: Grid, inside: Array) -> str:
    down, across = (np.array(np.nonzero(inside)) + 0.5) / np.array(inside.shape)[:, None]
    if not grid.is_image:
        steps = np.flatnonzero(inside[0])
        return f"at steps {steps[0]} to {steps[-1]}"
    if min(np.ptp(down), np.ptp(across)) > 0.7:
        is_central = (abs(down - 0.5) < 0.25) & (abs(across - 0.5) < 0.25)
        return "all over" if is_central.any() else "on the border"
    row = ("top", "", "bottom")[int(3 * down.mean())]
    column = ("left", "", "right")[int(3 * across.mean())]
    if row and column:
        return f"in the {row} {column} corner"
    return f"at the {row or column}" if row or column else "in the centre"


def _regions(grid: Grid) -> dict[str, Array]:
    down, across = (np.indices(grid.shape[:2]) + 0.5) / np.array(grid.shape[:2])[:, None, None]
    if not grid.is_image:
        return {"at the start": across < EDGE, "at the end": across > 1 - EDGE}
    rows, columns = {"top": down, "bottom": 1 - down}, {"left": across, "right": 1 - across}
    regions = {
        f"in the {row} {column} corner": (rows[row] < CORNER) & (columns[column] < CORNER)
        for row in rows
        for column in columns
    }
    regions |= {f"at the {side} edge": depth < EDGE for side, depth in (rows | columns).items()}
    regions["on the border"] = np.minimum.reduce([*rows.values(), *columns.values()]) < EDGE
    return {name: inside for name, inside in regions.items() if inside.any()}
