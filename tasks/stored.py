"""The names of what tasks store, and how later tasks read it.

It is apart from the tasks that write it, so that a reader's key does not cover the writer's code.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
import pandas as pd

from carscope.arrays import Array
from carscope.discovery import Code
from carscope.examples import Activations, Examples
from carscope.storage.store import Ref, Store

if TYPE_CHECKING:
    from carscope.params import TrainParams

# What a model sees. The concepts are apart, so that changing them retrains nothing.
EXAMPLES = ("values.npy", "labels.npy", "splits.npy", "groups.npy", "examples.json")
TRUTH, ORIGIN = "truth.parquet", "origin.json"
WEIGHTS, HISTORY, SUMMARY = "weights.safetensors", "training.parquet", "model.json"
NETWORK = "network.json"
SETS, NOTES = "concept_sets.parquet", "notes.json"
FIT_ROWS, TEST_ROWS, LOGITS = "fit_rows.npy", "test_rows.npy", "logits.npy"

Extracted: TypeAlias = Sequence[Ref]  # activations, in parts whose rows ascend


@dataclass(frozen=True)
class Training:
    """All that a case's model was trained from."""

    network: Code
    examples: Ref
    params: TrainParams


@dataclass(frozen=True)
class Model:
    network: Code
    weights: Ref  # with NETWORK, if the network takes arguments


def example_files(examples: Examples) -> dict[str, Any]:
    described = ("full_scale", "classes", "kind", "features", "network_arguments")
    groups = np.empty(0, dtype=int) if examples.groups is None else examples.groups
    about = {name: getattr(examples, name) for name in described}
    contents = examples.values, examples.labels, examples.splits, groups, about
    return dict(zip(EXAMPLES, contents, strict=True))


def load_examples(store: Store, data: Ref) -> Examples:
    values, labels, splits, groups, about = (store.read(data, name) for name in EXAMPLES)
    about |= {name: tuple(about[name]) for name in ("classes", "features")}
    groups = groups if len(groups) else None
    return Examples(values, labels=labels, splits=splits, groups=groups, **about)


def layer_file(layer: str) -> str:
    return f"layers/{layer}.npy"


def at_layer(extracted: Extracted, layer: str) -> Extracted:
    return [part.only("rows.npy", layer_file(layer)) for part in extracted]


def load_activations(store: Store, extracted: Extracted) -> Activations:
    def joined(name: str) -> Array:
        parts = [store.read(part, name) for part in extracted]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    names = extracted[0].files
    by_layer = {
        name.removeprefix("layers/").removesuffix(".npy"): joined(name)
        for name in names
        if name.startswith("layers/")
    }
    return Activations(joined("rows.npy"), by_layer, joined(LOGITS) if LOGITS in names else None)


def load_tables(store: Store, ref: Ref) -> dict[str, pd.DataFrame]:
    names = [name for name in ref.files if name.endswith(".parquet")]
    return {name.removesuffix(".parquet"): store.read(ref, name) for name in names}


def load_notes(store: Store, background: Ref, studies: Mapping[str, Ref]) -> list[str]:
    return [note for ref in (background, *studies.values()) for note in store.read(ref, NOTES)]
