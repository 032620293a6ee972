"""One layer's fitted probes as JSON and plain arrays."""

import json
import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from carscope.errors import InputError
from carscope.probes.car import CAR
from carscope.probes.fast.stored_rows import Combination, StoredRows
from carscope.probes.fitting import ProbeKey
from carscope.probes.linear import CAV, MeanDifference
from carscope.probes.probe import Probe
from carscope.storage.store import Streamed
from carscope.util.arrays import Array

FORMAT_VERSION = 1
LARGEST_SAVED = 2e9  # bytes for one layer
KINDS: dict[str, type[Probe]] = {"car": CAR, "cav": CAV, "mean": MeanDifference}
_ARRAYS = ("classes_", "intercept_", "coef_", "dual_coef_", "support_", "has_concept_")
_NUMBERS = ("n_features_in_", "n_iter_", "gamma_", "density_gamma_")


def pack(
    probes: Mapping[ProbeKey, Probe], positions: Mapping[tuple[str, int], Array], *, portable: bool
) -> tuple[dict[str, Any], dict[str, Array]]:
    """Return an index and arrays. A CAR keeps only its examples' positions in a shared matrix.

    ``positions`` gives those for each (concept, repeat). Unless ``portable``, as an output folder
    is, a wide layer's hyperplanes stay weights on those examples too.
    """
    entries = []
    arrays: dict[str, Array] = {}
    for number, (key, probe) in enumerate(probes.items()):
        state = vars(probe)
        numbers = {name: state[name] for name in _NUMBERS if name in state}
        entries.append({**key._asdict(), "settings": probe.get_params(), "fitted": numbers})
        arrays |= {f"{number}/{name}": state[name] for name in _ARRAYS if name in state}
        if isinstance(coef := state.get("coef_"), Combination) and not portable:
            del arrays[f"{number}/coef_"]
            arrays[f"{number}/weights"] = coef.weights
        if isinstance(probe, CAR) or f"{number}/weights" in arrays:
            arrays[f"{number}/positions"] = positions[key.concept, key.repeat]
    return {"format_version": FORMAT_VERSION, "probes": entries}, arrays


def saved_size(width: int, examples: int, concepts: int) -> int:
    return width * (4 * examples + 12 * concepts)


def streamed(arrays: Mapping[str, Any]) -> Streamed:
    """Stream a safetensors file. The library's own writer needs every array in memory at once."""
    # Widest types first, so that each array starts on a multiple of its size.
    ordered = dict(sorted(arrays.items(), key=lambda item: (-item[1].dtype.itemsize, item[0])))
    header, end = {}, 0
    for name, array in ordered.items():
        start, end = end, end + math.prod(array.shape) * array.dtype.itemsize
        kind = (
            "BOOL"
            if array.dtype == bool
            else f"{array.dtype.kind.upper()}{8 * array.dtype.itemsize}"
        )
        header[name] = {"dtype": kind, "shape": array.shape, "data_offsets": [start, end]}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)

    def chunks() -> Iterator[bytes]:
        yield len(text).to_bytes(8, "little") + text
        for array in ordered.values():
            for block in array.blocks() if isinstance(array, StoredRows) else [np.asarray(array)]:
                yield block.tobytes()

    return Streamed(8 + len(text) + end, chunks)


def unpack(
    index: Mapping[str, Any], arrays: Mapping[str, Array], examples: Any
) -> dict[ProbeKey, Probe]:
    if index["format_version"] > FORMAT_VERSION:
        raise InputError(
            f"These probes have format {index['format_version']}, and this carscope reads up to "
            f"{FORMAT_VERSION}. Upgrade carscope."
        )
    probes = {}
    for number, entry in enumerate(index["probes"]):
        probe = KINDS[entry["kind"]](**entry["settings"])
        state = {name: entry["fitted"].get(name) for name in _NUMBERS}
        state |= {name: arrays.get(f"{number}/{name}") for name in _ARRAYS}
        probe.__dict__.update({name: value for name, value in state.items() if value is not None})
        if isinstance(probe, CAR):
            probe.examples_ = examples[arrays[f"{number}/positions"]]
        elif (weights := arrays.get(f"{number}/weights")) is not None:
            probe.coef_ = Combination(weights, examples[arrays[f"{number}/positions"]])
        probes[ProbeKey(*(entry[name] for name in ProbeKey._fields))] = probe
    return probes
