"""Scanning a repaired model beside the original."""

from dataclasses import replace

import numpy as np

from carscope.effects.effect import Outputs
from carscope.models.base import Model
from carscope.outputs.activations import Activations
from carscope.repairing.weights import loaded
from carscope.scanning.strengthened import strengthened
from carscope.scanning.subject import FEWEST_EXAMPLES, FEWEST_GROUPS, Scanned
from carscope.storage.store import Ref, Store
from carscope.studies.shared.findings import Findings
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import StoredActivations, finding_files, load_activations
from carscope.tasks.stored.repairs import WEIGHTS, StoredRepair
from carscope.team.names import GPU
from carscope.util.seeds import derive_seed

MOST_EXAMPLES = 5000


@cached_task(GPU)
def rescan_network(
    job: Job, stored: StoredRepair, after: StoredActivations, weights: Ref, budget: int
) -> Files:
    original = stored.model.value
    repaired = replace(
        original, module=loaded(original.module, job.store.content(weights.files[WEIGHTS]))
    )
    return rescan(job.store, stored, repaired, load_activations(job.store, after), budget)


def rescan(
    store: Store, stored: StoredRepair, repaired: Model, after: Activations, budget: int
) -> Files:
    dataset, usage = stored.dataset.value, stored.usage
    random = np.random.default_rng(derive_seed(stored.seed, "rescan"))
    rows = np.sort(random.permutation(dataset.scored)[:MOST_EXAMPLES])
    if len(rows) < FEWEST_EXAMPLES or len(np.unique(dataset.groups[rows])) < FEWEST_GROUPS:
        note = "The repaired model was not scanned for other shortcuts, as the examples are few."
        return finding_files(Findings({}, {}, notes=[note]))
    given = {"inputs": dataset.inputs.take(rows), "labels": dataset.labels[rows]}
    dataset = replace(dataset, scored=np.arange(len(rows)), groups=dataset.groups[rows], **given)

    def scanned(network: Model, outputs: Activations) -> Scanned:
        known = Outputs(
            network, dataset, Activations(dataset.scored, {}, outputs.logits(rows)), usage.level
        )
        return Scanned(known, known.bounds(usage.smallest_effect), "", stored.seed)

    before = scanned(stored.model.value, load_activations(store, stored.activations.outputs()))
    table, untested = strengthened(before, scanned(repaired, after), budget, usage)
    return finding_files(
        Findings(
            {"rescan": table, "untested": untested[["untested"]]},
            {"repair/stronger": table["stronger"].sum()},
        )
    )
