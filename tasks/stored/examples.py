"""Writing a case's examples to the store, and reading them back."""

from dataclasses import asdict
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import nn

from carscope.paper.data import CaseData, Recipe
from carscope.paper.photographs import Photographs, Scenery
from carscope.storage.store import Ref, Store, Streamed
from carscope.tasks.runtime.caching import Job
from carscope.tasks.stored.files import ORIGIN, PAIRS, SCENERY, START, StoredRecipe

DESCRIBED = ("full_scale", "classes", "kind", "features", "network_arguments")


def example_files(examples: CaseData) -> dict[str, Any]:
    values, scenery = examples.values, examples.scenery
    about = {name: getattr(examples, name) for name in DESCRIBED}
    files = {
        "values.npy": values,
        "values.bin": b"",
        "labels.npy": examples.labels,
        "splits.npy": examples.splits,
        "groups.npy": np.empty(0, dtype=int) if examples.groups is None else examples.groups,
        "examples.json": about | {"side": getattr(values, "side", None)},
        ORIGIN: asdict(examples.origin),
        START: examples.start,
        PAIRS: examples.pairs,
    }
    if isinstance(values, Photographs):
        files |= _packed("values", values)
    if scenery:
        arrays = {"boxes": scenery.boxes, "frames": scenery.frames, "side": np.array([values.side])}
        files |= {f"{SCENERY}.safetensors": arrays}
        files |= _packed(f"{SCENERY}/scenes", scenery.scenes)
        files |= _packed(f"{SCENERY}/masks", scenery.masks)
    return files


def load_examples(store: Store, data: Ref) -> CaseData:
    labels, splits, groups = (store.read(data, f"{n}.npy") for n in ("labels", "splits", "groups"))
    about = store.read(data, "examples.json")
    about |= {name: tuple(about[name]) for name in ("classes", "features")}
    side = about.pop("side")
    values = _unpacked(store, data, "values", side) if side else store.read(data, "values.npy")
    return CaseData(
        values, labels=labels, splits=splits, groups=groups if len(groups) else None, **about
    )


def load_recipe(job: Job, stored: StoredRecipe) -> Recipe:
    examples = load_examples(job.store, stored.examples)

    def build() -> nn.Module:
        model = stored.network.load()(**examples.network_arguments)
        start = {name: torch.tensor(v) for name, v in job.store.read(stored.start, START).items()}
        assert not model.load_state_dict(start, strict=False).unexpected_keys
        return model

    return Recipe(build, examples, stored.params, job.device)


def load_scenery(store: Store, data: Ref) -> Scenery:
    arrays = store.read(data, f"{SCENERY}.safetensors")
    side = arrays.pop("side").item()
    scenes = _unpacked(store, data, f"{SCENERY}/scenes", side)
    return Scenery(scenes, _unpacked(store, data, f"{SCENERY}/masks", side, "L"), **arrays)


def _packed(stem: str, photographs: Photographs) -> dict[str, Any]:
    content = Streamed(int(photographs.sizes.sum()), photographs.files)
    return {f"{stem}.npy": photographs.sizes, f"{stem}.bin": content}


def _unpacked(store: Store, data: Ref, stem: str, side: int, mode: str = "RGB") -> Photographs:
    opener = partial(store.open, data.files[f"{stem}.bin"])
    return Photographs.packed(opener, store.read(data, f"{stem}.npy"), side, mode)
