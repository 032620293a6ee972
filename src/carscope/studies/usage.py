"""Which layers carry each concept's effect, and controls for whether it is encoded."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import false_discovery_control

from carscope.config.memory import Budget
from carscope.config.params import CarParams, CavParams, UsageParams
from carscope.effects.controls import (
    RAW,
    control_accuracies,
    control_regions,
    control_views,
    probe_accuracies,
)
from carscope.effects.layers import by_layer, with_layer_verdicts
from carscope.effects.patching import FIRST_TRY
from carscope.effects.raw import WIDEST
from carscope.examples.base import Form
from carscope.explain.scores import share_by_label
from carscope.models.layers.trial_passes import is_costly
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import ProbeKey, first_draws, unfitted_probes
from carscope.stats.estimates import pearson
from carscope.studies.shared.allowance import CONTROLS, PATCHING, Allowance, saving_note
from carscope.studies.shared.display import MOST_PICTURED, as_arrays, tokens_of
from carscope.studies.shared.findings import Findings, effect_metrics
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.names import escape
from carscope.util.recall import Recall
from carscope.util.seeds import derive_seed
from carscope.util.wording import listed, quoted

PATCHED, PATCHED_IF_COSTLY = 500, 160  # pairs
FEWEST_PATCHED, FEWEST_CONTROLLED = 10, 80  # pairs; examples of one concept
MOST_SCORED = 2000  # examples behind the controls' TCAR
EACH = 5  # exemplars of each kind
COLUMNS = ["concept", "layer", "place", "row", "has_concept", "depth", "detail"]


def run(
    audit: FittedAudit,
    verdicts: Findings,
    accuracy: Findings,
    usage: UsageParams,
    car: CarParams,
    cav: CavParams,
    thorough: bool,
    allowance: Allowance | None,
    seed: int,
    budget: Budget,
    recall: Recall,
) -> Findings:
    dataset, activations = audit.dataset, audit.activations
    overall, effects = verdicts.tables["verdicts"], verdicts.tables["effects"]
    costly = is_costly(dataset.inputs.take(dataset.scored))

    def most_patched(concept: str) -> int | None:
        if usage.examples != "auto":
            return None if usage.examples == "all" else usage.examples
        if not allowance:
            return PATCHED_IF_COSTLY if costly else PATCHED
        if concept not in allowance.concepts:
            return FEWEST_PATCHED
        cost = len(allowance.concepts) * (1 + len(activations.by_layer))
        return min(max(allowance.affords(PATCHING, cost), FIRST_TRY), PATCHED_IF_COSTLY)

    # Another class's spread may lie between other values than those that are patched.
    verdict = effects[["concept"]].merge(overall, "left")
    patched = effects[(verdict["lowest"] == "") | (verdict["label"] == effects["label"])]
    parts = [
        by_layer(
            audit,
            verdicts.arrays[f"pairs/{number}"][:, : most_patched(name)],
            patched[patched["concept"] == name],
            usage.level,
            recall,
        )
        for number, name in enumerate(progress.track(list(overall["concept"]), "concepts"))
    ]
    cells = pd.concat(parts).sort_values(
        "layer",
        key=lambda names: names.map(list(activations.by_layer).index),
        kind="stable",
        ignore_index=True,
    )
    cells.insert(7, "q_value", false_discovery_control(cells["p_value"]))
    cells, overall = with_layer_verdicts(cells, effects, overall, usage.level)
    shown, arrays = _exemplars(audit, accuracy.tables["accuracy_by_concept"])
    tables = {"verdicts": overall, "usage": cells, "usage_examples": shown}
    metrics = effect_metrics(cells, cells.merge(overall[["concept", "layer", "label"]]))

    rows = audit.sets["row"].nunique() + min(len(dataset.scored), MOST_SCORED)
    raw = min(WIDEST, sum(tensor.numel() for tensor in dataset.inputs.batch([0]).tensors()))
    too_large = budget.excess(
        4 * rows * (3 * raw + sum(map(activations.width, activations.by_layer)))
    )
    if too_large or not usage.controls:
        return Findings(
            tables, metrics, arrays, [f"There are no controls, as {too_large}."] * usage.controls
        )
    # Settings tuned for the model's layers would handicap the controls.
    untuned = {key: unfitted_probes(car, cav, seed, *key[:3])[key.kind] for key in audit.probes}
    sets = audit.sets.query("repeat == 0") if costly and not thorough else audit.sets
    fewer = _within(allowance, sets, derive_seed(seed, "control sets")) if allowance else sets
    control = _controls(
        replace(audit, probes=untuned, sets=fewer), seed, recall, is_subset=len(fewer) < len(sets)
    )
    return Findings(tables | control.tables, metrics | control.metrics, arrays, control.notes)


def _within(allowance: Allowance, sets: pd.DataFrame, seed: int) -> pd.DataFrame:
    """Keep part of the sets of the concepts that are singled out. Pairs stay together."""
    count, drawn = allowance.affords(CONTROLS, 1), sets["concept"].unique()
    concepts = [name for name in allowance.concepts if name in drawn] or [*drawn]
    concepts = concepts[: max(count // FEWEST_CONTROLLED, 1)]
    sets = sets[sets["concept"].isin(concepts)]
    places = np.random.default_rng(seed).permutation(sets["group"].max() + 1)[sets["group"]]
    ranks = sets.assign(place=places).groupby(["concept", "has_concept"])["place"].rank("first")
    fewer = sets[ranks <= count // len(concepts) // 2]
    # A few large groups may leave one fold, and nothing to score it by.
    return fewer if fewer.groupby("concept")["fold"].nunique().min() > 1 else sets


def _controls(audit: FittedAudit, seed: int, recall: Recall, *, is_subset: bool) -> Findings:
    """Fit the same probes on raw inputs and on an untrained network.

    Fewer examples make any probe worse, so on a subset the model's own layers are scored again.
    """
    dataset, sets = audit.dataset, audit.sets
    layers, members = list(audit.activations.by_layer), audit.members
    # TCAR can be set against the truth only for concepts that are known throughout.
    known = audit.truth.iloc[dataset.scored].astype(np.float64).dropna(axis=1)
    random = np.random.default_rng(derive_seed(seed, "control examples"))
    wanted = MOST_SCORED if known.shape[1] * members.any(axis=0).sum() > 2 and not is_subset else 0
    sample = np.sort(random.permutation(len(dataset.scored))[:wanted])
    lots = [dataset.scored[sample], *(ids for _, ids in sets.groupby("concept", sort=False)["row"])]
    views, notes = control_views(
        audit.model, dataset, lots, layers, derive_seed(seed, "random weights"), recall
    )

    table = control_accuracies(views, sets, audit.probes, layers)
    if is_subset:
        trained = probe_accuracies(audit.activations, sets, audit.probes, layers)
        table = table.join(trained.rename("accuracy_trained"), on=["layer", "concept", "probe"])
        named = listed(map(quoted, sets["concept"].unique()))
        notes.append(saving_note(f"the controls are for {named} on {len(sets):,} examples"))
    regions = table[table["probe"] == "car"]
    metrics = {"control/raw/accuracy": regions["accuracy_raw"].mean()}
    for layer, value in regions.groupby("layer")["accuracy_random"].mean().items():
        metrics[f"control/random/accuracy/{escape(layer)}"] = value
    places, labels = np.nonzero(members[sample])
    like = next(probe for key, probe in audit.probes.items() if key.kind == "car")
    for name, view in {"raw": RAW, "random": layers[-1]}.items():
        if len(places) and view in views.by_layer:
            theirs = sets[sets["concept"].isin(known.columns)]
            inside = control_regions(
                views, view, theirs, like, replace(dataset, scored=dataset.scored[sample])
            )
            tcar = [share_by_label(flags[places], labels) for flags in inside.values()]
            true = [share_by_label(known[c].to_numpy()[sample][places], labels) for c in inside]
            metrics[f"control/{name}/r_tcar"] = pearson(tcar, true)
    return Findings({"controls": table}, metrics, notes=notes)


def _exemplars(audit: FittedAudit, accuracy: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, Array]]:
    """Show the examples deepest in each region and nearest its edge, at its best layer."""
    model, dataset, records = audit.model, audit.dataset, []
    arrays: dict[str, Array] = {}
    regions = accuracy[accuracy["probe"] == "car"].set_index("layer")
    best = regions.groupby("concept")["accuracy"].idxmax()
    for number, drawn in enumerate(first_draws(audit.sets)):
        concept, layer = drawn.concept, best[drawn.concept]
        region = audit.probes[ProbeKey(layer, concept, 0, "car")]
        depths = region.decision_function(audit.activations.view(layer, drawn.rows))
        orders = {
            "deepest": np.argsort(-depths, kind="stable"),
            "edge": np.argsort(abs(depths), kind="stable"),
        }
        for place, order in orders.items():
            for rank, member in enumerate(order[:EACH]):
                row = int(drawn.rows[member])
                values = model.main_input(dataset.inputs, row)
                form = dataset.inputs.source().form_of(values)
                text = " ".join(tokens_of(model, dataset.inputs, row)) if form is Form.TEXT else ""
                has_concept = bool(drawn.has_concept[member])
                records.append((concept, layer, place, row, has_concept, depths[member], text))
                if form in (Form.IMAGE, Form.SERIES) and number < MOST_PICTURED:
                    arrays |= as_arrays(form, f"{number}/{place}/{rank}", values[None])
    return pd.DataFrame(records, columns=COLUMNS), arrays
