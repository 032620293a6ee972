"""Checking a spec's gates against its audit, and fetching their baselines, before any work."""

from collections.abc import Sequence

import pandas as pd

from carscope.config.params import Action
from carscope.errors import InputError, unknown
from carscope.gates.findings import WEAK_SPOTS, FindingsGate
from carscope.gates.judging import Gate
from carscope.intake.audit import CheckedAudit
from carscope.results.loading import load, load_figures
from carscope.results.result import Result
from carscope.results.scan import ScanResult
from carscope.specs import schema
from carscope.specs.paths import SpecFolder


def checked_gates(
    written: Sequence[schema.GateSpec],
    audit: CheckedAudit,
    studies: Sequence[str],
    name: str,
    paths: SpecFolder,
) -> list[Gate]:
    # A skipped concept gets no verdict, so its gates cannot tell, and do not pass.
    concepts, layers, gates = [*audit.meanings, *audit.problems.skipped], audit.params.layers, []
    for number, asked in enumerate(written, 1):
        if asked.counted:
            continue
        if asked.concept is not None and asked.concept not in concepts:
            raise unknown("concept", asked.concept, concepts, where=f" in gate {number}")
        if asked.layer is not None and layers and asked.layer not in layers:
            raise unknown("layer", asked.layer, layers, where=f" in gate {number}")
        named = concepts if asked.concept is None else [asked.concept]
        if asked.max_flipped:
            named = _with_flips(named, audit, number, every=asked.concept is None)
        gate = Gate(
            named,
            asked.allow_cannot_tell,
            asked.must_be,
            asked.layer or "".join(layers[-1:]),
            asked.max_change or 0,
            _effects(asked.baseline, name, paths) if asked.baseline else None,
            len(audit.dataset.classes),
            asked.max_flipped or 0,
            number,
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


def _with_flips(concepts: list[str], audit: CheckedAudit, number: int, *, every: bool) -> list[str]:
    paired = {*audit.compared.loc[audit.compared["paired"], "concept"], *audit.problems.skipped}
    if not audit.model.kind.has_classes:
        raise InputError(f"Gate {number} counts flips, and a regression has none. Use must_be.")
    if countable := [name for name in concepts if name in paired]:
        return countable
    which = "no concept is" if every else f"{concepts[0]!r} is not"
    raise InputError(
        f"Gate {number} counts flips, and {which} given by an edit or by pairs. "
        "Give it so, or use must_be."
    )


def findings_gates(
    written: Sequence[schema.GateSpec], name: str, paths: SpecFolder
) -> list[FindingsGate]:
    def known(baseline: str, counted: str) -> list[str]:
        result = _baseline(baseline, name, paths, Action.SCAN)
        if not isinstance(result, ScanResult):
            raise InputError(
                f"The baseline {baseline} is not a scan. Name one that 'carscope scan' made."
            )
        return [*(result.weak_spots if counted == WEAK_SPOTS else result.findings)["subject"]]

    return [
        FindingsGate(
            getattr(gate, f"max_{gate.counted}"),
            known(gate.baseline, gate.counted) if gate.baseline else None,
            number,
            gate.counted,
        )
        for number, gate in enumerate(written, 1)
        if gate.counted
    ]


def _baseline(baseline: str, name: str, paths: SpecFolder, action: Action) -> Result:
    if baseline.startswith("models:/"):
        from carscope.tracking.registry import audited_run, tagged_as

        return load_figures(audited_run(baseline, tagged_as(name, action)))
    if baseline.startswith("runs:/"):
        return load_figures(baseline)
    return load(paths.existing(baseline, "the gate's baseline"))


def _effects(baseline: str, name: str, paths: SpecFolder) -> pd.DataFrame:
    result = _baseline(baseline, name, paths, Action.AUDIT)
    # A run from before the verdicts study has its effects only by layer.
    if (table := result.tables.get("effects", result.tables.get("usage"))) is None:
        raise InputError(f"The baseline {baseline} has no effects. Name a run that gave verdicts.")
    return table.filter(["layer", "concept", "label", "effect"])
