"""One layer's fitted probes as JSON and plain arrays."""

from collections.abc import Mapping
from typing import Any

from carscope.arrays import Array
from carscope.errors import InputError
from carscope.fitting import ProbeKey
from carscope.method.car import CAR
from carscope.method.linear import CAV, MeanDifference
from carscope.method.probe import Probe

FORMAT_VERSION = 1
KINDS: dict[str, type[Probe]] = {"car": CAR, "cav": CAV, "mean": MeanDifference}
_ARRAYS = ("classes_", "intercept_", "coef_", "dual_coef_", "support_", "has_concept_")
_NUMBERS = ("n_features_in_", "n_iter_", "gamma_", "density_gamma_")


def pack(
    probes: Mapping[ProbeKey, Probe], positions: Mapping[tuple[str, int], Array]
) -> tuple[dict[str, Any], dict[str, Array]]:
    """An index and arrays. A CAR keeps only its examples' positions in one shared matrix.

    ``positions`` gives those for each (concept, repeat).
    """
    entries = []
    arrays: dict[str, Array] = {}
    for number, (key, probe) in enumerate(probes.items()):
        state = vars(probe)
        numbers = {name: state[name] for name in _NUMBERS if name in state}
        entries.append({**key._asdict(), "settings": probe.get_params(), "fitted": numbers})
        arrays |= {f"{number}/{name}": state[name] for name in _ARRAYS if name in state}
        if isinstance(probe, CAR):
            arrays[f"{number}/positions"] = positions[key.concept, key.repeat]
    return {"format_version": FORMAT_VERSION, "probes": entries}, arrays


def unpack(
    index: Mapping[str, Any], arrays: Mapping[str, Array], examples: Array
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
        probes[ProbeKey(*(entry[name] for name in ProbeKey._fields))] = probe
    return probes
