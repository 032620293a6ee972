"""A finished run: in memory, in an output folder or in MLflow."""

import os
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from carscope.config.studies import needs_layers
from carscope.errors import InputError, unknown
from carscope.probes.fitting import ProbeKey
from carscope.probes.probe import Probe
from carscope.report.outcomes import outcome_lines, title_of
from carscope.results import overview
from carscope.storage import codecs, output_folder, probe_format, table_format

MOST_LINES = 20  # of a repr


class Result:
    """A finished run, from ``audit`` or ``load``.

    ``verdicts``, ``concepts`` and ``scores`` sum it up, and ``tables`` and ``metrics`` hold the
    rest. ``manifest`` has its parameters and digests. Read ``notes`` too: they say what was left
    out, drawn or assumed. ``print`` gives the outcome and the notes, and ``repr`` their start.

    Examples
    --------
    >>> import carscope, tempfile, torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> X = torch.randn(100, 4)
    >>> concepts = {"high": X[:, 0] > 0}
    >>> result = carscope.audit(model, X, concepts=concepts, layers="1", studies=["accuracy"])
    >>> result.predict(model, X[:5]).shape, result.probe("1", "high").n_features_in_
    ((5, 1), 8)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     result.save(folder).name
    'report.html'
    """

    def __init__(
        self,
        manifest: dict[str, Any],
        contents: output_folder.Contents,
        draw: Callable[[], Mapping[str, str]] | None = None,
    ) -> None:
        self.manifest, self._contents, self._draw = manifest, contents, draw

    @cached_property
    def metrics(self) -> dict[str, float]:
        """The run's single figures, by the names that MLflow has them under."""
        return self._read("metrics.json")

    @cached_property
    def tables(self) -> dict[str, pd.DataFrame]:
        """The CSV files in ``tables/``, by name without the extension."""
        names = self._names("tables/", ".csv")
        return {Path(name).stem: table_format.from_csv(self._read(name)) for name in names}

    @cached_property
    def concepts(self) -> pd.DataFrame:
        """A row for each layer, concept and probe: its accuracy, and whether it is ``present``."""
        return overview.concepts(self.tables)

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each layer, concept and label: TCAR, TCAV and the effect through the layer."""
        return overview.scores(self.tables)

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        """A row for each concept: "used", "not_used" or "cannot_tell", and the effect behind it."""
        return overview.verdicts(self.tables)

    @cached_property
    def values(self) -> pd.DataFrame:
        """A row for each value of a concept, and each label: the mean output and its ``effect``.

        The effect is against the mean of all the values. A concept's intervals hold together.
        """
        return self.tables.get("values", pd.DataFrame(columns=overview.VALUE_COLUMNS))

    @property
    def notes(self) -> list[str]:
        """Sentences on what the run left out, drew at random or assumed."""
        return self.manifest["notes"]

    def probe(self, layer: str, concept: str, kind: str = "car") -> Probe:
        """Return a concept's fitted "car", "cav" or "mean" probe, from its first draw.

        It is a scikit-learn classifier of the layer's activations, pooled as in the audit. Only an
        audit has probes, and only if it ran a study besides the verdicts.
        """
        probes = self._probes(layer, kind)
        if concept not in probes:
            raise unknown("concept", concept, probes)
        return probes[concept]

    def predict(
        self,
        model: Any,
        inputs: Any,
        *,
        layer: str | None = None,
        kind: str = "car",
        preprocess: Callable[[Any], Any] | None = None,
    ) -> pd.DataFrame:
        """Say whether each new example (rows) has each concept (columns), by the saved probes.

        ``model`` is the audited model, with ``inputs`` and ``preprocess`` as in ``audit``. Or it
        is the path of the spec, and ``inputs`` that of a folder or file like the spec's data.
        ``layer`` defaults to the deepest. A model with other weights is refused.
        """
        from carscope.results.rescoring import new_activations

        layer = ["", *self.manifest["parameters"]["layers"]][-1] if layer is None else layer
        probes = self._probes(layer, kind)
        hidden, names = new_activations(self.manifest, model, inputs, layer, preprocess)
        return pd.DataFrame({name: p.predict(hidden) == 1 for name, p in probes.items()}, names)

    def save(self, folder: str | os.PathLike[str]) -> Path:
        """Write the output folder, which ``load`` opens, and return the path of its report.

        An earlier run in that folder is replaced. A file that carscope did not write is never
        overwritten.
        """
        path = Path(folder).expanduser().absolute()
        output_folder.check_usable(path, "another folder")
        if "original_weights" in (digests := self.manifest["digests"]):
            output_folder.check_keeps_input(path, digests, "another folder")
        if self._draw:
            self.manifest["files"] |= self._draw()
            self._draw = None
        output_folder.write(path, self._contents, self.manifest, "another folder")
        return path / "report.html"

    def __repr__(self) -> str:
        lines = str(self).splitlines()
        rest = f"... and {len(lines) - MOST_LINES:,} more, which print shows"
        return "\n".join(lines[:MOST_LINES] + [rest] * (len(lines) > MOST_LINES))

    def __str__(self) -> str:
        action = self.manifest.get("action", "audit")
        layers = ", ".join(self.manifest["parameters"]["layers"]) * (action == "audit")
        at = f" at {layers}" if layers else ""
        lines = [f"<carscope {action.replace('audit', 'result')}: {title_of(self.manifest)}{at}>"]
        lines += outcome_lines(self.manifest, self._rows)
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _repr_html_(self) -> str:
        from carscope.report.page import notebook_html

        return notebook_html(self.manifest, self.tables)

    def _rows(self, table: str) -> list[dict[str, Any]]:
        return self.tables[table].to_dict("records") if table in self.tables else []

    def _probes(self, layer: str, kind: str) -> dict[str, Probe]:
        if (action := self.manifest.get("action", "audit")) != "audit":
            raise InputError(f"A {action} saves no probes. Audit the concepts to get them.")
        if not needs_layers(self.manifest["studies"]):
            raise InputError(
                "This run gave verdicts alone, and fitted no probes. Add another study."
            )
        if self.manifest.get("withheld"):
            raise InputError(
                "This run kept its probes out of MLflow, as show_examples was false. Load its "
                "output folder instead."
            )
        indexes = {name: self._read(name) for name in self._names("probes/", ".json")}
        by_layer = {index["probes"][0]["layer"]: name for name, index in indexes.items()}
        if not indexes and "density_trials" not in self.tables and "failed" in self.manifest:
            raise InputError("This run was interrupted before it fitted its probes. Run it again.")
        if layer in self.manifest["parameters"]["layers"] and layer not in by_layer:
            raise InputError(f"The probes of {layer!r} were too large to save. Pool that layer.")
        if layer not in by_layer:
            raise unknown("layer", layer, by_layer)
        if kind not in probe_format.KINDS:
            raise unknown("probe", kind, probe_format.KINDS)
        arrays = self._read(by_layer[layer].removesuffix(".json") + ".safetensors")
        probes = probe_format.unpack(indexes[by_layer[layer]], arrays, arrays["examples"])
        return {k.concept: p for k, p in probes.items() if k == ProbeKey(layer, k.concept, 0, kind)}

    def _names(self, prefix: str, suffix: str) -> list[str]:
        return [n for n in self.manifest["files"] if n.startswith(prefix) and n.endswith(suffix)]

    def _read(self, name: str) -> Any:
        return codecs.decode(name, b"".join(self._contents.chunks(self.manifest["files"][name])))
