"""The paper's three checks of a grading system: accuracy, outcomes and features (Figure 7)."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carscope.config.params import AttributionParams, CarParams, CavParams, TuningParams
from carscope.examples.base import Form
from carscope.explain.attribution import NoGradientError, attribute_all
from carscope.probes.car import CAR
from carscope.probes.fitted import FittedAudit
from carscope.probes.fitting import ProbeKey
from carscope.stats.estimates import share_interval
from carscope.studies import accuracy
from carscope.studies.attribution import plan_attribution
from carscope.studies.shared.class_scores import class_cells, regions_of
from carscope.studies.shared.findings import Findings, not_run
from carscope.util.names import escape

# Not the extremes, each of which is one patient's value.
QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}


def run(
    audit: FittedAudit,
    densities: Mapping[ProbeKey, CAR],
    attribution: AttributionParams,
    tuning: TuningParams,
    car: CarParams,
    cav: CavParams,
    seed: int,
) -> Findings:
    dataset = audit.dataset
    grades, layer = list(audit.sets["concept"].unique()), audit.activations.deepest
    known = audit.truth[grades].iloc[dataset.scored].astype(np.float64)
    if len(grades) < 2 or known.isna().all().any() or (known.sum(axis=1) > 1).any():
        reason = "the concepts are not grades: two or more, of which each example has at most one"
        return not_run("grading", reason)
    members = audit.members
    if not members.any():
        return not_run("grading", "no example is in any class")

    scored = accuracy.run(
        audit.sets, audit.activations.only(layer), audit.probes, tuning, car, cav, seed
    ).tables
    counts = scored["accuracy"].groupby("concept")["examples"].first()
    by_grade = scored["accuracy_by_concept"].query("probe == 'car'").drop(columns="probe")
    by_grade.insert(2, "examples", by_grade["concept"].map(counts))

    inside = regions_of(dataset.scored, dataset, audit.sets, audit.activations, audit.probes)
    outcomes = class_cells({"tcar": inside}, known, members, dataset)
    groups = dataset.groups[dataset.scored]
    outcomes[["tcar_low", "tcar_high"]] = [
        share_interval(inside[grade].to_numpy(np.float64)[in_class], groups[in_class])
        for grade in grades
        for in_class in members.T[members.any(axis=0)]
    ]
    tables = {"grading_accuracy": by_grade.reset_index(drop=True), "grading_outcomes": outcomes}
    prefix = "grade_" if all(grade.startswith("grade_") for grade in grades) else ""
    metrics = {
        f"grading/accuracy/{escape(row.concept.removeprefix(prefix))}": row.accuracy
        for row in by_grade.itertuples()
    }
    plan = plan_attribution(audit.model, dataset, members, attribution, seed)
    if plan.form is not Form.TABLE:
        return Findings(tables, metrics, notes=["Grading compares features only for a table."])
    try:
        each = attribute_all(audit.model, plan.inputs, [*densities.values()], layer, plan.path)
    except NoGradientError as error:
        return Findings(tables, metrics, notes=[f"Grading compares no features. {error}"])
    maps = pd.DataFrame(np.concatenate([attributions.maps for attributions in each]).T)
    # A category's one-hot columns, named "feature = level", count as one feature.
    names = [name.partition(" = ")[0] for name in plan.feature_names(len(maps))]
    pooled = maps.groupby(names, sort=False).sum().abs().T
    spread = {name: pooled.quantile(share) for name, share in QUANTILES.items()}
    features = pd.DataFrame({"examples": len(plan.inputs), "size": pooled.mean(), **spread})
    return Findings(tables | {"grading_features": features.reset_index(names="feature")}, metrics)
