"""A verdict's effect, layer by layer. The layers explain a verdict and never overrule it."""

import numpy as np
import pandas as pd
from scipy.stats import norm

from carscope.effects.judging import CANNOT_TELL, NOT_USED, USED
from carscope.effects.patching import bypassing
from carscope.models.layers.trial_passes import carries
from carscope.probes.fitted import FittedAudit
from carscope.stats import sampling_error
from carscope.util.arrays import Array
from carscope.util.recall import Recall

REASONS = {
    USED: "the output depends on it, and this layer carries the effect",
    NOT_USED: "the effect on this class is below the smallest effect",
}
ELSEWHERE = "the output depends on it, but by paths that go round this layer"


def by_layer(
    audit: FittedAudit, pairs: Array, effects: pd.DataFrame, level: float, recall: Recall
) -> pd.DataFrame:
    """One concept's ``effects``, less the part that goes round each layer."""
    network, dataset, layers = audit.model, audit.dataset, list(audit.activations.by_layer)
    spread = network.kind.responses(audit.activations.logits(dataset.scored)).std(axis=0)
    classes, z = pd.Index(dataset.classes).get_indexer(effects["label"]), norm.isf(level / 2)
    whole, low, high = (
        effects[name].to_numpy() for name in ("effect", "effect_low", "effect_high")
    )
    parts = []
    for layer, lacking in bypassing(network, dataset.inputs, pairs, layers, spread, recall).items():
        rest, groups = lacking[:, classes], dataset.groups[pairs[1, : len(lacking)]]
        effect, half = whole - rest.mean(axis=0), sampling_error.of_mean(rest, groups).half(level)
        below, above = np.hypot(whole - low, half), np.hypot(high - whole, half)
        tested = 2 * norm.sf(z * abs(effect) / (np.where(effect > 0, below, above) + 1e-300))
        bypassed = (
            rest.any() or carries(network, dataset.inputs.take(dataset.scored), layer) != "all"
        )
        parts.append(
            pd.DataFrame(
                {
                    "layer": layer,
                    "concept": effects["concept"],
                    "label": effects["label"],
                    "effect": effect,
                    "effect_low": effect - below,
                    "effect_high": effect + above,
                    "p_value": tested if rest.any() else effects["p_value"],
                    "bypassed": bool(bypassed),
                    "patched": len(rest) * bool(rest.any()),
                }
            )
        )
    return pd.concat(parts)


def with_layer_verdicts(
    cells: pd.DataFrame, effects: pd.DataFrame, overall: pd.DataFrame, level: float
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Each cell with its class's verdict, and each concept with its deepest carrying layer."""
    output = cells[["concept", "label"]].merge(effects, "left")
    towards = cells["effect"] * np.sign(output["effect"])
    carried = (towards >= output["bound"]) & ((cells["q_value"] <= level) | ~cells["bypassed"])
    elsewhere = (output["verdict"] == USED) & ~carried
    verdict = output["verdict"].mask(elsewhere, CANNOT_TELL)
    concept = overall.set_index("concept").loc[cells["concept"]].reset_index()
    unsure = concept["reason"].where(
        concept["verdict"] == CANNOT_TELL, "the effect on this class is not settled"
    )
    cells = cells.assign(
        verdict=verdict, reason=verdict.map(REASONS).fillna(unsure).mask(elsewhere, ELSEWHERE)
    )

    quoted = cells.merge(overall[["concept", "label"]])
    deepest = quoted.groupby("concept")["layer"].last()
    carrying = quoted[quoted["verdict"] == USED].groupby("concept")["layer"].last()
    return cells, overall.assign(layer=overall["concept"].map(carrying.combine_first(deepest)))
