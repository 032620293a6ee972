"""Checking a spec's gates against its audit, and fetching their baselines, before any work."""

from collections.abc import Sequence

import pandas as pd

from carscope.errors import InputError, unknown
from carscope.gates.judging import CELL, Gate
from carscope.intake.audit import CheckedAudit
from carscope.results.result import load, load_figures
from carscope.specs import schema
from carscope.specs.paths import SpecFolder


def checked_gates(
    written: Sequence[schema.GateSpec],
    audit: CheckedAudit,
    studies: Sequence[str],
    name: str,
    paths: SpecFolder,
) -> list[Gate]:
    concepts, layers, gates = list(audit.meanings), audit.params.layers, []
    for number, own in enumerate(written, 1):
        if own.concept is not None and own.concept not in concepts:
            raise unknown("concept", own.concept, concepts, where=f" in gate {number}")
        if own.layer is not None and own.layer not in layers:
            raise unknown("layer", own.layer, layers, where=f" in gate {number}")
        gate = Gate(
            concepts if own.concept is None else [own.concept],
            own.allow_cannot_tell,
            own.must_be,
            own.layer or layers[-1],
            own.max_change or 0,
            _effects(own.baseline, name, paths) if own.baseline else None,
            len(audit.dataset.classes),
        )
        if gate.study not in studies:
            raise InputError(
                f"Gate {number} needs the {gate.study} study, which this run leaves out. Add the "
                "study, or remove the gate."
            )
        if gate.study == "significance" and "car" not in audit.params.significance.probes:
            raise InputError(f"Gate {number} tests the region. Add car to significance.probes.")
        gates.append(gate)
    return gates


def _effects(baseline: str, name: str, paths: SpecFolder) -> pd.DataFrame:
    if baseline.startswith("models:/"):
        from carscope.tracking.registry import audited_run

        result = load_figures(audited_run(baseline, name))
    elif baseline.startswith("runs:/"):
        result = load_figures(baseline)
    else:
        result = load(paths.existing(baseline, "the gate's baseline"))
    if "usage" not in result.tables:
        raise InputError(f"The baseline {baseline} has no effects. Name a run of the usage study.")
    return result.tables["usage"][[*CELL, "effect"]]
