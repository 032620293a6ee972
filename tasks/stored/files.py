"""The names of what tasks store, and how later tasks read it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from carscope.outputs.activations import Activations
from carscope.probes.fast.stored_rows import Shards, SharedProducts, StoredRows
from carscope.storage.store import Ref, Store
from carscope.studies.shared.findings import Findings
from carscope.util.discovery import Code

if TYPE_CHECKING:
    from carscope.config.params import TrainParams

# What a model sees. The concepts are apart, so that changing them retrains nothing.
EXAMPLES = ("values.npy", "labels.npy", "splits.npy", "groups.npy", "examples.json", "values.bin")
TRUTH, ORIGIN = "truth.parquet", "origin.json"
WEIGHTS, HISTORY, SUMMARY = "weights.safetensors", "training.parquet", "model.json"
NETWORK, START, SCENERY = "network.json", "start.safetensors", "scenery"
COMPARED, PAIRS = "compared.parquet", "pairs.safetensors"
SETS, NOTES = "concept_sets.parquet", "notes.json"
FIT_ROWS, TEST_ROWS, ROWS = "fit_rows.npy", "test_rows.npy", "rows.npy"
MORE_ROWS = "more_rows.npy"  # compared for a verdict, and neither scored nor in a concept set
LOGITS, PRODUCTS = "logits", "products"  # folders of shards


@dataclass(frozen=True)
class StoredActivations:
    """Activations, from one or more extractions, and the inner products of any wide layers."""

    parts: Sequence[Ref]
    products: Mapping[str, Ref] = field(default_factory=dict)

    def at(self, layer: str) -> StoredActivations:
        folder = layer_folder(layer)
        parts = [part.only(ROWS, *shard_names(part, folder)) for part in self.parts]
        return StoredActivations(parts, {n: ref for n, ref in self.products.items() if n == layer})

    def outputs(self) -> StoredActivations:
        return StoredActivations([p.only(ROWS, *shard_names(p, LOGITS)) for p in self.parts])


@dataclass(frozen=True)
class StoredRecipe:
    """All that a case's model was trained from."""

    network: Code
    examples: Ref
    start: Ref
    params: TrainParams


@dataclass(frozen=True)
class StoredModel:
    network: Code
    weights: Ref  # with NETWORK, if the network takes arguments


def layer_folder(layer: str) -> str:
    return f"layers/{layer}"


def shard_names(ref: Ref, folder: str) -> list[str]:
    return [name for name in ref.files if name.rpartition("/")[0] == folder]


def load_shards(store: Store, refs: Sequence[Ref], folder: str) -> StoredRows:
    digests = [ref.files[name] for ref in refs for name in shard_names(ref, folder)]
    return StoredRows.whole(Shards([partial(store.open, digest) for digest in digests]))


def load_activations(store: Store, extracted: StoredActivations) -> Activations:
    parts = extracted.parts
    every = np.concatenate([store.read(part, ROWS) for part in parts])
    rows, first = np.unique(every, return_index=True)
    by_folder = {
        folder: replace(load_shards(store, parts, folder)[first], ids=rows)
        for folder in dict.fromkeys(name.rpartition("/")[0] for name in parts[0].files)
        if folder
    }
    logits = by_folder.pop(LOGITS, None)
    by_layer = {folder.removeprefix("layers/"): stored for folder, stored in by_folder.items()}
    for layer, ref in extracted.products.items():
        name = f"{PRODUCTS}.safetensors"
        facts, centred = store.read(ref, name), load_shards(store, [ref], PRODUCTS)
        facts["centre_norm"] = facts["centre_norm"].item()
        shared = SharedProducts(centred=centred, digest=ref.files[name], **facts)
        by_layer[layer] = replace(by_layer[layer], shared=shared)
    return Activations(rows, by_layer, logits)


def finding_files(findings: Findings) -> dict[str, Any]:
    metrics = {name: float(v) for name, v in findings.metrics.items() if math.isfinite(v)}
    tables = {f"{name}.parquet": table for name, table in findings.tables.items()}
    rest = {"metrics.json": metrics, "arrays.safetensors": findings.arrays, NOTES: findings.notes}
    return tables | rest


def load_findings(store: Store, ref: Ref) -> Findings:
    rest = (store.read(ref, name) for name in ("metrics.json", "arrays.safetensors", NOTES))
    return Findings(load_tables(store, ref), *rest)


def load_tables(store: Store, ref: Ref) -> dict[str, pd.DataFrame]:
    names = [name for name in ref.files if name.endswith(".parquet")]
    return {name.removesuffix(".parquet"): store.read(ref, name) for name in names}
