"""The tasks of a repair: plan it, refit the head or the last layers, run the result, judge it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import torch

from carscope.config.params import RepairParams, UsageParams
from carscope.errors import InputError
from carscope.model.activations import read
from carscope.model.modules import unwrapped
from carscope.model.tap import GIVEN
from carscope.model.trial_passes import trial_rows
from carscope.repairing import design as designing
from carscope.repairing.design import RepairDesign
from carscope.repairing.finetuning import VALIDATION_FOLD, finetune, validation_rows
from carscope.repairing.head import refit
from carscope.repairing.proof import Proof
from carscope.repairing.validation import validated
from carscope.repairing.weights import saved, two_sided, with_weights
from carscope.storage.disk import DiskStore
from carscope.storage.keys import InProcess
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.files import (
    COMPARED,
    LOGITS,
    ROWS,
    SETS,
    TRUTH,
    StoredActivations,
    finding_files,
    layer_folder,
    load_activations,
)
from carscope.tasks.train import Checkpoint
from carscope.team.names import CPU, GPU
from carscope.usage.measurement import Outputs
from carscope.util.arrays import as_numpy

DESIGN, FOLDS, REGIONS = "design.json", "folds.npy", "regions.parquet"
CHANGED, CHOICE, TRIALS = "changed.safetensors", "choice.json", "repair_trials.parquet"
WEIGHTS = "model/weights.safetensors"  # in a folder, which is what MLflow registers
CHECKED, TOLERANCE = 8, 0.02  # examples; in probability, which allows for half precision


@dataclass(frozen=True)
class StoredRepair:
    """What every step after the plan needs."""

    model: InProcess
    dataset: InProcess
    design: Ref
    activations: StoredActivations

    def load(self, job: Job) -> tuple[RepairDesign, float]:
        """With the smallest effect that counts."""
        about = job.store.read(self.design, DESIGN)
        truth, compared, folds = (job.store.read(self.design, n) for n in (TRUTH, COMPARED, FOLDS))
        design = RepairDesign(self.dataset.value, truth, compared, folds, about["repaired"])
        return design, about["bound"]


def head_input(head: str) -> str:
    return f"{head}:{GIVEN}"


@cached_task(CPU)
def plan_repair(
    job: Job,
    model: InProcess,
    dataset: InProcess,
    drawn: Ref,
    stored: StoredActivations,
    repaired: Sequence[str],
    test_fraction: float,
    usage: UsageParams,
    seed: int,
) -> Files:
    activations, tables = load_activations(job.store, stored), (TRUTH, COMPARED, SETS)
    truth, compared, sets = (job.store.read(drawn, name) for name in tables)
    truth, compared, regions = designing.with_regions(
        dataset.value, truth, compared, sets, activations
    )
    design = RepairDesign(dataset.value, truth, compared, np.empty(0), repaired)
    designing.require_enough(design)
    smallest = None if usage.smallest_effect == "auto" else usage.smallest_effect
    bound = Outputs(model.value, dataset.value, activations, usage.level).bounds(smallest).min()
    return {
        TRUTH: truth,
        COMPARED: compared,
        REGIONS: regions,
        FOLDS: designing.dealt(design, test_fraction, seed),
        DESIGN: {"repaired": [*repaired], "bound": float(bound)},
    }


@cached_task(CPU)
def refit_head(job: Job, stored: StoredRepair, head: str, trials: int, seed: int) -> Files:
    design, bound = stored.load(job)
    layer: Any = unwrapped(stored.model.value.module).get_submodule(head)
    features = load_activations(job.store, stored.activations).of(head_input(head), design.fitting)
    original, has_bias = as_numpy(two_sided(layer.weight.T)), layer.bias is not None
    found = refit(design, features, original, has_bias, bound, trials, seed)
    terms = np.vstack([found.weight, found.bias]).astype(np.float32)
    terms = np.diff(terms) if layer.out_features == 1 else terms
    changed = {"weight": terms[:-1].T} | ({"bias": terms[-1]} if has_bias else {})
    own = design.folds[design.fitting] == VALIDATION_FOLD
    choice = {
        "method": "head",
        "head": head,
        **found.validation._asdict(),
        "ceiling": found.ceiling,
        "bound": bound,
        # On the one fold that fine-tuning is also checked on.
        "shared_score": validated(design, found.out_of_fold[own], design.fitting[own], bound).score,
    }
    named = {f"{head}.{name}".removeprefix("."): values for name, values in changed.items()}
    return {CHANGED: named, CHOICE: choice, TRIALS: found.trials}


@cached_task(GPU)
def finetune_layers(
    job: Job, stored: StoredRepair, modules: list[str], params: RepairParams, seed: int
) -> Files:
    design, bound = stored.load(job)
    checkpoint = Checkpoint(job.store, job.key) if isinstance(job.store, DiskStore) else None
    resuming = (checkpoint.load(), checkpoint.save) if checkpoint else (None, lambda _: None)
    changed, logits, state = finetune(stored.model.value, design, modules, params, seed, *resuming)
    if checkpoint:
        checkpoint.discard()
    found = validated(design, logits, validation_rows(design), bound)
    choice = {
        "method": "finetune",
        "layers": [*dict.fromkeys(name.rpartition(".")[0] for name in changed)],
        "epochs": state.best_epoch,
        **found._asdict(),
        "shared_score": found.score,
    }
    return {CHANGED: changed, CHOICE: choice, TRIALS: pd.DataFrame(state.history)}


@cached_task(GPU)
def run_repaired(job: Job, stored: StoredRepair, fitted: Ref, head: str | None) -> Files:
    """Laid out as an extraction, with the whole model's weights beside it."""
    before, inputs = load_activations(job.store, stored.activations), stored.dataset.value.inputs
    model = with_weights(stored.model.value.module, job.store.read(fitted, CHANGED))
    network, rows = replace(stored.model.value, module=model), before.rows
    layers = [] if head is None else [head_input(head)]
    if head is None or job.store.read(fitted, CHOICE)["method"] != "head":
        hidden, logits = read(network, inputs.take(rows), layers)
    else:  # the frozen layers have been run already
        layer: Any = model.get_submodule(head)
        hidden = {n: before.of(n, rows) for n in layers}
        with torch.no_grad():
            logits = as_numpy(two_sided(layer(torch.tensor(hidden[layers[0]]).to(layer.weight))))
        tried = trial_rows(inputs.take(rows), CHECKED)
        whole = read(network, inputs.take(rows[tried]), [])[1]
        if (
            abs(network.kind.responses(whole) - network.kind.responses(logits[tried])).max()
            > TOLERANCE
        ):
            raise InputError(
                f"The model's output is not that of its layer {head!r} alone. Set "
                "repair.method to finetune."
            )
    shards = {f"{layer_folder(name)}/000000.npy": values for name, values in hidden.items()}
    return {ROWS: rows, f"{LOGITS}/000000.npy": logits, **shards, WEIGHTS: saved(model)}


@cached_task(CPU)
def judge_repair(
    job: Job,
    stored: StoredRepair,
    after: StoredActivations,
    sets: Ref,
    fitted: Ref,
    causes_label: Mapping[str, bool | None],
    params: RepairParams,
    usage: UsageParams,
    seed: int,
) -> Files:
    design, read_file = stored.load(job)[0], job.store.read
    given = read_file(sets, SETS), read_file(stored.design, REGIONS), causes_label
    proof = Proof(stored.model.value, design, *given, params, usage, seed)
    found = proof.of(*(load_activations(job.store, own) for own in (stored.activations, after)))
    choice, scored = read_file(fitted, CHOICE), design.dataset.scored
    method = {
        "method": choice["method"],
        "layer": "; ".join(choice.get("layers", [choice.get("head", "")])),
        "fitted": np.isin(scored, design.fitting).sum(),
        "judged": np.isin(scored, design.judging).sum(),
    }
    tables = {"repair": pd.DataFrame([method]), "repair_trials": read_file(fitted, TRIALS)}
    return finding_files(replace(found, tables=found.tables | tables))
