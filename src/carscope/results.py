"""Opening an output folder."""

import hashlib
import os
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from carscope.errors import InputError, unknown
from carscope.fitting import ProbeKey
from carscope.method.probe import Probe
from carscope.storage import codecs, probe_format, table_format
from carscope.storage.output_folder import read_manifest


class Result:
    """A finished run. Each file is checked against the manifest when it is read."""

    def __init__(self, folder: Path, manifest: dict[str, Any]) -> None:
        self._folder = folder
        self.manifest = manifest

    @cached_property
    def metrics(self) -> dict[str, float]:
        return self._read("metrics.json")

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The CSV files in ``tables/``, by name without the extension."""
        names = self._names("tables/", ".csv")
        return {Path(name).stem: table_format.from_csv(self._read(name)) for name in names}

    def probe(self, layer: str, concept: str, kind: str = "car") -> Probe:
        """The fitted "car", "cav" or "mean" probe, ready to score new activations."""
        indexes = {name: self._read(name) for name in self._names("probes/", ".json")}
        by_layer = {index["probes"][0]["layer"]: name for name, index in indexes.items()}
        if layer not in by_layer:
            raise unknown("layer", layer, by_layer)
        arrays = self._read(by_layer[layer].removesuffix(".json") + ".safetensors")
        probes = probe_format.unpack(indexes[by_layer[layer]], arrays, arrays["examples"])
        if concept not in (concepts := dict.fromkeys(key.concept for key in probes)):
            raise unknown("concept", concept, concepts)
        if kind not in probe_format.KINDS:
            raise unknown("probe", kind, probe_format.KINDS)
        return probes[ProbeKey(layer, concept, 0, kind)]

    def __repr__(self) -> str:
        return f"<carscope result: {self.manifest['case']} in {self._folder}>"

    def _names(self, prefix: str, suffix: str) -> list[str]:
        return [n for n in self.manifest["files"] if n.startswith(prefix) and n.endswith(suffix)]

    def _read(self, name: str) -> Any:
        path = self._folder / name
        remedy = "Restore it, or repeat the run to write the folder again."
        try:
            content = path.read_bytes()
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. {remedy}") from None
        forms = [content]
        if path.suffix in (".json", ".csv"):
            # git may have changed the line ends on the way here.
            unix = content.replace(b"\r\n", b"\n")
            forms += [unix, unix.replace(b"\n", b"\r\n")]
        for form in forms:
            if hashlib.sha256(form).hexdigest() == self.manifest["files"][name]:
                return codecs.decode(name, form)
        raise InputError(f"{path} has been edited or damaged since the run wrote it. {remedy}")


def load(folder: str | os.PathLike[str]) -> Result:
    """Open an output folder, or an MLflow run's downloaded artifacts.

    The result has ``metrics``, ``tables``, ``manifest`` and ``probe(layer, concept, kind)``.
    """
    path = Path(folder).expanduser().absolute()
    try:
        manifest = read_manifest(path)
    except InputError as error:
        raise InputError(f"{error} Pass a folder that 'carscope run' wrote.") from None
    if not manifest.get("complete"):
        raise InputError(f"The run that was writing {path} was stopped. Repeat it to finish.")
    return Result(path, manifest)
