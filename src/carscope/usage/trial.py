"""Trying every concept at every layer."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from carscope.config.params import UsageParams
from carscope.data.dataset import AuditDataset
from carscope.data.examples import Activations
from carscope.model.output_kinds import OutputKind
from carscope.model.tap import Network
from carscope.model.trial_passes import carries, is_costly
from carscope.usage import effects, verdicts
from carscope.usage.contrast import Contrast
from carscope.usage.effects import Estimate
from carscope.usage.evidence import FEWEST_TARGETS, ContrastBuilder
from carscope.usage.moves import plan_moves
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

RESAMPLES = 40
# Examples moved, and passes spent on resamples, for each layer and concept.
EFFORT, EFFORT_IF_COSTLY = (500, 4000), (160, 160)
MOST_CLASSES = 100  # past this, a class with no examples and no effect gets no row


@dataclass
class Trial:
    contrast: Contrast
    checks: verdicts.Checks
    by_layer: dict[str, Estimate] = field(default_factory=dict)


def try_concepts(
    network: Network,
    dataset: AuditDataset,
    activations: Activations,
    evidence: ContrastBuilder,
    params: UsageParams,
    seed: int,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row for each layer, concept and class, and one for each concept."""
    kind, audited = network.kind, dataset.inputs.take(dataset.scored)
    most, budget = EFFORT_IF_COSTLY if is_costly(audited) else EFFORT
    if params.examples != "auto":
        most = len(audited) if params.examples == "all" else params.examples
    outputs = kind.responses(activations.logits(dataset.scored))
    # A regression has no natural scale, so its smallest effect is a share of the output's spread.
    scale = outputs.std(axis=0) if not kind.has_classes else np.ones(outputs.shape[1])
    bounds, trials = params.smallest_effect * scale, {}
    for concept in progress.track(list(evidence.draws), "concepts"):
        if (contrast := evidence.contrast(concept, most)) is None:
            continue
        own, logits = derive_seed(seed, "moves", concept), activations.logits(contrast.targets)
        trial = trials[concept] = Trial(
            contrast, _checks(contrast, kind, activations, bounds, params.level, own)
        )
        for layer in activations.by_layer:
            lookup, region = partial(activations.of, layer), evidence.region(concept, layer)
            moves = plan_moves(contrast, lookup, region, RESAMPLES, own)
            respond = effects.through_layer(network, dataset.inputs.take(contrast.targets), layer)
            trial.by_layer[layer] = effects.estimate(
                contrast, moves, respond, kind, logits, budget, params.level
            )

    bypassed = {layer: carries(network, audited, layer) != "all" for layer in activations.by_layer}
    cells = _cells(trials, bypassed, dataset, params.level)
    rows = [_row(concept, trials.get(concept), cells) for concept in evidence.draws]
    if len(dataset.classes) > MOST_CLASSES:
        populated = np.array(dataset.classes)[dataset.members(kind, activations).any(axis=0)]
        cells = cells[cells["label"].isin(populated) | (cells["effect"].abs() >= bounds.min() / 5)]
    columns = ["concept", "verdict", "reason", *verdicts.FIGURES, "examples", "adjusted_for"]
    return cells.reset_index(drop=True), pd.DataFrame(rows, columns=columns)


def _checks(
    contrast: Contrast,
    kind: OutputKind,
    activations: Activations,
    bounds: Array,
    level: float,
    seed: int,
) -> verdicts.Checks:
    logits, changes = activations.logits(contrast.targets), None
    doubted = np.zeros(len(bounds), dtype=bool)

    def at_output(contrast: Contrast) -> Estimate:
        moves = plan_moves(contrast, activations.logits, None, RESAMPLES, seed)
        respond = effects.at_output(logits)
        return effects.estimate(contrast, moves, respond, kind, logits, 5 * EFFORT[1], level)

    if contrast.paired:
        changes = np.subtract(*np.split(kind.responses(activations.logits(contrast.rows)), 2))
        output = effects.within_pairs(changes, contrast.groups[: len(changes)], level)
    else:
        output = at_output(contrast)
    if contrast.companion is not None:
        amounts = np.concatenate([contrast.companion, np.zeros(len(logits))])
        without = at_output(replace(contrast, level=np.column_stack([contrast.level, amounts])))
        doubted = without.effect * np.sign(output.effect) < abs(output.effect) / 3
    diffuse = verdicts.diffuse_change(output, changes, bounds, kind.exclusive)
    return verdicts.Checks(bounds, contrast.obstacle, output, diffuse, doubted)


def _cells(
    trials: dict[str, Trial], bypassed: dict[str, bool], dataset: AuditDataset, level: float
) -> pd.DataFrame:
    tests = list(product(bypassed, trials))
    if not tests:
        return pd.DataFrame(columns=["concept", *verdicts.FIGURES, "verdict", "reason"])
    p_values = np.array([trials[name].by_layer[layer].p_value for layer, name in tests])
    q_values, parts = false_discovery_control(p_values.ravel()).reshape(p_values.shape), []
    for (layer, name), q_value in zip(tests, q_values, strict=True):
        found = trials[name].by_layer[layer]
        verdict, reason = verdicts.judge(
            found, q_value, level, trials[name].checks, bypassed[layer]
        )
        figures = {"effect": found.effect, "effect_low": found.low, "effect_high": found.high}
        tested = {"p_value": found.p_value, "q_value": q_value, "bypassed": bypassed[layer]}
        place = {"layer": layer, "concept": name, "label": dataset.classes}
        parts.append(
            pd.DataFrame(place | figures | tested | {"verdict": verdict, "reason": reason})
        )
    return pd.concat(parts, ignore_index=True)


def _row(concept: str, trial: Trial | None, cells: pd.DataFrame) -> dict[str, object]:
    if trial is None:
        reason = f"fewer than {FEWEST_TARGETS} of the audited examples lack the concept"
        unknown = {"verdict": verdicts.CANNOT_TELL, "reason": reason, "examples": 0}
        return {"concept": concept, "layer": "", "label": "", "adjusted_for": "", **unknown}
    return {
        "concept": concept,
        **verdicts.overall(cells[cells["concept"] == concept], trial.checks),
        "examples": len(trial.contrast.targets),
        "adjusted_for": "; ".join(trial.contrast.adjusted_for),
    }
