"""The task that checks the disk and memory that a run needs, before its long steps."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from carscope.errors import InputError
from carscope.models.layers.tap import bytes_per_example
from carscope.models.pytorch import TorchModel
from carscope.probes.fast.stored_rows import WIDE
from carscope.storage.disk import DiskStore
from carscope.storage.keys import InProcess
from carscope.storage.probe_format import LARGEST_SAVED, saved_size
from carscope.storage.store import Ref
from carscope.tasks.products import worth_sharing
from carscope.tasks.runtime.caching import Files, Job, cached_task
from carscope.tasks.stored.examples import load_recipe
from carscope.tasks.stored.files import SETS, TEST_ROWS, StoredRecipe
from carscope.team.names import GPU
from carscope.util import progress
from carscope.util.wording import size_of

COPIES = 4  # of an output: in the store, its folder, MLflow, and on the way there
SMALL_FILES = 20e6  # bytes: tables, the report and its figures
MATRICES = 6  # of a concept set's products, held at once


@cached_task(GPU)
def plan_resources(
    job: Job, model: StoredRecipe | InProcess, widths: Mapping[str, int | None], drawn: Ref
) -> Files:
    """Refuse a run that will not fit. Caching spares a resumed run, which has filled some space.

    A case's ``widths`` are None, and are measured here on its untrained network.
    """
    sets, weights = job.store.read(drawn, SETS), 0
    if isinstance(model, StoredRecipe):
        recipe = load_recipe(job, model)
        module, inputs = recipe.build(), recipe.examples.dataset().inputs
        weights = sum(value.nbytes for value in module.state_dict().values())
        widths = TorchModel(module).widths(inputs.take([0, 0]), [*widths]) if widths else {}
        if job.device == "cpu" and all(w.requires_grad for w in module.parameters()):
            size = recipe.params.batch_size * bytes_per_example(module.eval(), inputs.batch([0, 0]))
            # Nothing else is held in training, so a batch may have both shares.
            if excess := job.budget.excess((size + 5 * weights) / 2):
                raise InputError(
                    f"Training does not fit: {excess}. Raise that, or lower train.batch_size."
                )
    largest = sets.groupby(["concept", "repeat"]).size().max()
    if excess := job.budget.excess(MATRICES * 8 * largest**2):
        progress.display().note(f"For sets of {largest:,} examples, {excess}. Expect more in use.")
    examples = len(np.union1d(sets["row"], job.store.read(drawn, TEST_ROWS)))
    # Training keeps a checkpoint of four times the weights, and writes the next beside it.
    needed = disk_needed([w or 0 for w in widths.values()], sets, examples) + (COPIES + 8) * weights
    if isinstance(model, InProcess) and isinstance(job.store, DiskStore):
        # Kept for a run with more concepts: two gradients, and an untrained copy's activations.
        needed += 3 * 4 * examples * sum(width or 0 for width in widths.values())
    free, place = job.store.free_space()
    if needed > free:
        widest = max(widths, key=lambda layer: widths[layer] or 0, default="")
        remedy = (
            f" Or leave out or pool layer {widest!r}, which has {widths.get(widest) or 0:,} values."
        )
        raise InputError(
            f"This run needs about {size_of(needed)} of disk, and {size_of(free)} is free in "
            f"{place}.{remedy if widths else ''}"
        )
    if isinstance(job.store, DiskStore):
        progress.display().note(
            f"This run needs up to {size_of(needed)} of disk; {size_of(free)} is free."
        )
    return {"disk.json": needed}


def disk_needed(widths: list[int], sets: pd.DataFrame, examples: int) -> float:
    fitted = sets[sets["role"] == "fit"]
    first, draws = fitted[fitted["repeat"] == 0], fitted.groupby(["concept", "repeat"]).ngroups
    total = COPIES * SMALL_FILES
    for width in widths:
        total += 4 * width * examples + 64 * len(fitted)
        if width <= WIDE:
            total += 12 * width * draws
        elif worth_sharing(sets):
            total += 8 * examples * fitted["row"].nunique()
        saved = saved_size(width, first["row"].nunique(), first["concept"].nunique())
        total += COPIES * saved * (saved <= LARGEST_SAVED)
    return float(total)
