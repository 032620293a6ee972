"""The tasks of a repair: plan it, fit a remedy, run the result and judge it."""

from collections.abc import Callable, Sequence
from typing import Any

from carscope.config.params import RepairParams
from carscope.models.layers.tap import head_input
from carscope.outputs.activations import Activations
from carscope.pytorch.modules import unwrapped
from carscope.repairing.finetuning import Tuner
from carscope.repairing.fitting import Fit, fit_head, fit_layers
from carscope.repairing.preparing import prepared
from carscope.repairing.proof import NO_REMEDY, Proof
from carscope.repairing.weights import head_logits, loaded, require_logits, saved, with_weights
from carscope.storage.keys import key_of
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored import repairs as files
from carscope.tasks.stored.files import SUMMARY, StoredActivations, finding_files, load_activations
from carscope.tasks.stored.repairs import CHANGED, CHOICE, WEIGHTS, StoredRepair
from carscope.team.names import CPU, GPU
from carscope.util.arrays import Array
from carscope.util.recall import Arrays


@cached_task(CPU)
def plan_repair(job: Job, stored: StoredRepair) -> Files:
    activations = load_activations(job.store, stored.activations)
    return files.plan_files(prepared(stored.load(job.store), activations))


@cached_task(CPU)
def refit_head(job: Job, stored: StoredRepair, head: str, trials: int) -> Files:
    layer = unwrapped(stored.model.value.module).get_submodule(head)
    activations = load_activations(job.store, stored.activations)
    features = activations.of(head_input(head), activations.rows)
    changed, fit = fit_head(stored.load(job.store), head, layer, features, trials)
    return {CHANGED: changed, **files.fit_files(fit)}


@cached_task(GPU)
def finetune_layers(
    job: Job, stored: StoredRepair, modules: list[str], params: RepairParams, head: Ref | None
) -> Files:
    """Each fold's fit is stored when it is done, so that a stopped run resumes after the last."""
    planned, store = stored.load(job.store), job.store

    def recall(rows: Array, settings: Any, compute: Callable[[], Arrays]) -> Arrays:
        key = key_of(job.key, rows, settings)
        return store.read(store.get(key) or store.put(key, {CHANGED: compute()}), CHANGED)

    settings = modules, params, stored.seed, job.budget.share, recall
    tuner = Tuner(stored.model.value, planned.design, *settings)
    changed, fit = fit_layers(planned, tuner, files.load_fit(store, head) if head else None)
    return {CHANGED: changed, **files.fit_files(fit)}


@cached_task(GPU)
def run_repaired(job: Job, stored: StoredRepair, fitted: Ref | None, head: str | None) -> Files:
    """Save the repaired weights, and run the model as they load. With no fit, it is unchanged."""
    before, original = load_activations(job.store, stored.activations), stored.model.value
    changed = job.store.read(fitted, CHANGED) if fitted else {}
    weights, rows = saved(with_weights(original.module, changed)), before.rows
    network, inputs = loaded(original, weights), stored.dataset.value.inputs.take(rows)
    layers = [] if head is None else [head_input(head)]
    if fitted and job.store.read(fitted, CHOICE)["method"] != "head":
        hidden, logits = network.run(inputs, layers)
    else:  # the layers before the head have been run already
        hidden, logits = {layer: before.of(layer, rows) for layer in layers}, before.logits(rows)
        if fitted and head is not None:
            logits = head_logits(network, head, hidden[layers[0]])
        require_logits(network, head, inputs, logits)
    return {**files.output_files(Activations(rows, hidden, logits)), WEIGHTS: weights}


@cached_task(CPU)
def judge_repair(
    job: Job,
    stored: StoredRepair,
    fitted: Ref | None,
    after: StoredActivations,
    summary: Ref,
    unsaved: Sequence[str],
    params: RepairParams,
) -> Files:
    """Nothing was ``fitted`` if no repair was needed."""
    planned, store = stored.load(job.store), job.store
    unchanged = Fit(NO_REMEDY, planned.original, planned.model.kind.cuts)
    fit = files.load_fit(store, fitted) if fitted else unchanged
    both = load_activations(store, stored.activations), load_activations(store, after)
    findings = Proof(planned, fit, *both, unsaved, params).findings()
    accuracy = {"accuracy": float(findings.metrics["repair/accuracy/after"])}
    return {**finding_files(findings), SUMMARY: store.read(summary, SUMMARY) | accuracy}
