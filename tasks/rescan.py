"""Scanning a repaired model beside the original."""

from carscope.effects.effect import Outputs
from carscope.models.base import Model
from carscope.outputs.activations import Activations
from carscope.repairing.weights import loaded
from carscope.scanning.strengthened import strengthened
from carscope.storage.store import Ref, Store
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import StoredActivations, finding_files, load_activations
from carscope.tasks.stored.repairs import WEIGHTS, StoredRepair
from carscope.team.names import GPU


@cached_task(GPU)
def rescan_network(
    job: Job, stored: StoredRepair, after: StoredActivations, weights: Ref, budget: int
) -> Files:
    repaired = loaded(stored.model.value, job.store.content(weights.files[WEIGHTS]))
    return rescan(job.store, stored, repaired, load_activations(job.store, after), budget)


def rescan(
    store: Store, stored: StoredRepair, repaired: Model, after: Activations, budget: int
) -> Files:
    dataset, usage = stored.dataset.value, stored.usage
    before = load_activations(store, stored.activations.outputs())
    old = Outputs(stored.model.value, dataset, before, usage.level)
    new = Outputs(repaired, dataset, after, usage.level)
    return finding_files(strengthened(old, new, budget, usage, stored.seed))
