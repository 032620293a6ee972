"""Running any study on the inputs that it names."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from carscope.discovery import Code, members
from carscope.storage.store import Ref
from carscope.tasks.cached import Files, Job, Run, cached_task
from carscope.tasks.example_files import load_scenery
from carscope.tasks.loading import load_network, load_pool
from carscope.tasks.stored import SETS, TRUTH, finding_files, load_activations

if TYPE_CHECKING:
    from carscope.params import SharedParams

RECIPE = "carscope.tasks.train:load_recipe"
# How to read each input that lives in the store. Parameters are passed as they are.
LOADERS: dict[str, Callable[[Job, Any], Any]] = {
    "model": load_network,
    "pool": lambda job, data: load_pool(job.store, data),
    "truth": lambda job, data: job.store.read(data, TRUTH),
    "sets": lambda job, sets: job.store.read(sets, SETS),
    **dict.fromkeys(
        ["activations", "fit_activations"],
        lambda job, extracted: load_activations(job.store, extracted),
    ),
    "probes": lambda job, layers: {
        key: probe for probes in layers.values() for key, probe in probes.load(job.store).items()
    },
    "scenery": lambda job, data: data and load_scenery(job.store, data),
    "room": lambda job, _: job.budget.share,
    # By name, so that other studies' keys do not cover the code of training.
    "recipe": lambda job, order: order and Code(RECIPE).load()(job, order),
    "densities": lambda job, densities: densities.load(job.store),
}


def run_study(run: Run, name: str, inputs: Mapping[str, Any], params: SharedParams) -> Ref:
    code = Code(f"{members('carscope.studies')[name]}:run")
    available = {**dict(params), "budget": run.budget, "room": None, **inputs}
    needed = {
        argument: available[argument] for argument in inspect.signature(code.load()).parameters
    }
    return study(run, f"study {name}", code, needed)


@cached_task
def study(job: Job, code: Code, inputs: Mapping[str, Any]) -> Files:
    arguments = {
        name: LOADERS[name](job, value) if name in LOADERS else value
        for name, value in inputs.items()
    }
    return finding_files(code.load()(**arguments))
