"""What changes when the deepest layer is rotated and shifted (Appendix D)."""

import numpy as np
import pandas as pd
from scipy.fft import dct
from sklearn.base import clone

from carscope.config.memory import Budget
from carscope.config.params import CarParams, CavParams
from carscope.examples.dataset import AuditDataset
from carscope.outputs.activations import Activations
from carscope.probes.car import CAR, BoundedCAR
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import first_draws, unfitted_probes
from carscope.probes.kernels import FORMULAS
from carscope.probes.probe import Probe
from carscope.probes.tuning import convergence
from carscope.studies.shared.findings import Findings, not_run
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

MOST_EXAMPLES = 1000
MOVES = ("rotation", "shift", "both")
FIGURES = ["changed", "decision_change", "density_change"]


def run(
    dataset: AuditDataset,
    sets: pd.DataFrame,
    activations: Activations,
    car: CarParams,
    cav: CavParams,
    seed: int,
    budget: Budget,
) -> Findings:
    layer, random = activations.deepest, np.random.default_rng(derive_seed(seed, "isometry"))
    draws = first_draws(sets)
    scored = np.sort(random.permutation(dataset.scored)[:MOST_EXAMPLES])
    held = len(scored) + 3 * max(len(drawn.rows) for drawn in draws)
    if excess := budget.excess(held * activations.width(layer) * 8 * 4):
        return not_run("isometry", excess)
    tested = activations.of(layer, scored).astype(np.float64)
    signs = random.choice([-1.0, 1.0], (2, tested.shape[1]))
    # As far as a typical example is from the middle.
    shift = random.normal(size=tested.shape[1])
    shift *= np.sqrt(tested.var(axis=0).sum()) / np.linalg.norm(shift)

    def moved(values: Array, move: str) -> Array:
        turned = values if move == "shift" else rotate(values, signs)
        return turned if move == "rotation" else turned + shift

    rows = []
    for drawn in progress.track(draws, "concepts"):
        examples = activations.of(layer, drawn.rows).astype(np.float64)
        gamma = CAR(gamma=car.gamma)._gamma(Gram(examples), np.arange(len(examples)))
        probes: dict[str, Probe] = {k: BoundedCAR(k, C=car.C, gamma=gamma) for k in FORMULAS}
        probes |= {f"rbf_{rule}": BoundedCAR(C=car.C, gamma=rule) for rule in ("median", "scale")}
        probes["cav"] = unfitted_probes(car, cav, seed, layer, drawn.concept, 0)["cav"]
        before = _explain(probes, examples, drawn.has_concept, tested)
        for move in MOVES:
            after = _explain(probes, moved(examples, move), drawn.has_concept, moved(tested, move))
            for name, (decision, density) in before.items():
                changed = np.mean((decision > 0) != (after[name][0] > 0))
                gaps = _gap(decision, after[name][0]), _gap(density, after[name][1])
                rows.append((layer, drawn.concept, name, move, len(scored), changed, *gaps))
    columns = ["layer", "concept", "kernel", "move", "examples", *FIGURES]
    table = pd.DataFrame(rows, columns=columns)
    worst = table.query("move == 'both'").groupby("kernel", sort=False)[FIGURES].max()
    metrics = {
        f"isometry/{figure}/{kernel}": value
        for figure in ("changed", "density_change")
        for kernel, value in worst[figure].items()
    }
    return Findings({"isometry": table}, metrics)


def rotate(values: Array, signs: Array) -> Array:
    """An orthogonal map that mixes every axis with every other, without a width x width matrix."""
    for flips in signs:
        values = dct(values * flips, norm="ortho", axis=1)
    return values


def _explain(
    probes: dict[str, Probe], examples: Array, has_concept: Array, tested: Array
) -> dict[str, tuple[Array, Array]]:
    """Each probe's decision values and density."""
    gram, explained = Gram(examples), {}
    for name, probe in probes.items():
        with convergence():
            fitted = clone(probe)._fit_gram(gram, has_concept)
        density = fitted.density(tested) if isinstance(fitted, CAR) else np.array([np.nan])
        explained[name] = fitted.decision_function(tested), density
    return explained


def _gap(before: Array, after: Array) -> float:
    """The largest change, as a share of the largest value."""
    return float(np.abs(after - before).max() / (np.abs(before).max() or 1))
