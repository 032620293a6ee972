"""The tasks of a scan. Only the first runs the model, so changing a gate costs nothing."""

from collections.abc import Sequence
from dataclasses import replace

from carscope.config.params import ScanParams, UsageParams
from carscope.effects.effect import Outputs
from carscope.gates.findings import FindingsGate, reviewed
from carscope.scanning.hints import Hints
from carscope.scanning.search import search
from carscope.scanning.stored import STAMPS
from carscope.scanning.subject import Scanned
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import (
    StoredActivations,
    finding_files,
    load_activations,
    load_findings,
)
from carscope.team.names import GPU

METADATA, NAMES, SUBJECTS = "metadata.parquet", "names.parquet", "subjects.safetensors"


@cached_task(GPU)
def search_for_findings(
    job: Job,
    model: InProcess,
    dataset: InProcess,
    scored: StoredActivations,
    metadata: Ref,
    hints: Hints,
    params: ScanParams,
    usage: UsageParams,
    seed: int,
    show_examples: bool,
    saves_time: bool,
) -> Files:
    activations, facts = load_activations(job.store, scored), job.store.read(metadata, METADATA)
    if SUBJECTS in metadata.files:
        hints = replace(hints, subjects=job.store.read(metadata, SUBJECTS)["masks"])
    scanned = Scanned(
        Outputs(model.value, dataset.value, activations, usage.level),
        usage,
        seed,
        hints,
        params.encoder,
        saves_time,
    )
    return finding_files(search(scanned, facts, params, show_examples=show_examples))


@cached_task()
def review_findings(
    job: Job, searched: Ref, names: Ref, expected: Sequence[str], gates: Sequence[FindingsGate]
) -> Files:
    findings = reviewed(load_findings(job.store, searched), expected, gates)
    members = job.store.read(names, NAMES).join(findings.tables["members"])
    arrays, tables = findings.arrays.items(), findings.tables | {"members": members}
    stamps = {name.removeprefix("stamp/"): v for name, v in arrays if name.startswith("stamp/")}
    return {**finding_files(replace(findings, tables=tables)), STAMPS: stamps}
