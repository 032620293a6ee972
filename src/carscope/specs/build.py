"""Building a checked audit from a spec."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
from torch import nn

from carscope.config.params import AUDIT_KEYS, Action, collect, resolve_audit
from carscope.config.studies import audit_studies
from carscope.edits.tables import with_its_column
from carscope.errors import InputError
from carscope.examples.problems import Problems
from carscope.intake.audit import CheckedAudit, prepare
from carscope.models.kinds import Adapted, adapt
from carscope.pytorch.batch import Source, UnreadableError
from carscope.pytorch.devices import choose_device, moved_to
from carscope.repairing.trials import Removal
from carscope.specs import definitions
from carscope.specs.models import build_model, model_settings
from carscope.specs.paths import SpecFolder
from carscope.specs.reader import LoadedExamples, Reader
from carscope.specs.scans import metadata_of
from carscope.specs.schema import Spec, read_spec
from carscope.util.spelling import folded


@dataclass(frozen=True)
class OpenedSpec:
    model: Adapted
    files_read: list[str]
    reader: Reader
    audited: LoadedExamples
    problems: Problems


@dataclass(frozen=True)
class SpecAudit:
    audit: CheckedAudit
    device: str
    metadata: pd.DataFrame  # for a scan
    files_read: list[str]  # digests of what the model's code read while it was built


def open_spec(spec: Spec, path: Path) -> OpenedSpec:
    """The model, and the examples that it is audited on."""
    paths, problems = SpecFolder(path.absolute().parent), Problems()
    columns = definitions.named_columns(spec)
    built, preparation = build_model(spec.model, paths)
    settings, labels = model_settings(spec.model, paths), spec.data.label
    own_classes = () if settings.score else built.classes
    settings = replace(
        settings, own_classes=own_classes, label_columns=labels if labels[1:] else ()
    )
    takes_raw = not isinstance(built.module, nn.Module)
    preprocess = preparation.for_predictor() if takes_raw else preparation.function
    model = adapt(built.module, preprocess, settings)
    reader = Reader(spec, paths, replace(preparation, function=model.preprocess), problems, model)
    audited = reader.audited(columns)
    problems.remarks += built.remarks
    if reader.kind == "image" and not (spec.model.preprocess or model.preprocess):
        problems.remarks.append(
            "model.preprocess is not set, so the model was given plain pixels from 0 to 1."
        )
    return OpenedSpec(model, built.files_read, reader, audited, problems)


def build_audit(
    spec: Spec,
    path: Path,
    overrides: Mapping[str, Any],
    studies: Sequence[str],
    device: str | None = None,
    action: Action = Action.AUDIT,
) -> SpecAudit:
    """A worker names its ``device``, which then stands in for the parameter."""
    written = {"seed": spec.seed, "layers": spec.layers or None}
    chosen = collect(spec.params, AUDIT_KEYS, f" in {path}")
    if twice := [key for key, value in written.items() if value is not None and key in chosen]:
        raise InputError(f"{twice[0]} is set twice in {path}. Keep one.")
    params = resolve_audit(written | chosen | dict(overrides))
    wanted = audit_studies(studies or [folded(name) for name in spec.studies])
    device, opened = choose_device(device or params.device), open_spec(spec, path)
    removal = _removal(spec, opened.reader) if action is Action.REPAIR else None
    given, removed = (opened.audited, opened.reader, opened.problems), removal and removal.concepts
    concepts = {
        name: definitions.define(name, concept, *given, whole=name in (removed or ()))
        for name, concept in spec.concepts.items()
        if action is not Action.SCAN
    }
    for name in concepts.keys() & {*(removed or ())}:
        concepts[name] = with_its_column(name, concepts[name], opened.audited.data)
    metadata = (
        metadata_of(opened.audited, opened.reader) if action is Action.SCAN else pd.DataFrame()
    )
    pooling = spec.pooling
    if "layers" in overrides and isinstance(pooling, dict):
        pooling = {layer: pooling[layer] for layer in pooling if layer in params.layers}
    settings = replace(opened.model.settings, layers=params.layers, pooling=pooling)
    model = replace(opened.model, module=moved_to(opened.model.module, device), settings=settings)
    data, problems = opened.audited.data, opened.problems
    audit = prepare(model, data, concepts, params, problems, wanted, action, removal)
    return SpecAudit(audit, "cpu" if model.predictor else device, metadata, opened.files_read)


def _removal(spec: Spec, reader: Reader) -> Removal:
    written = spec.repair.check
    check = reader.more(written, "repair.check", labelled=True).data if written else None
    return Removal(spec.repair.concepts or [*spec.concepts], check)


def new_examples(path: Path, examples: Any) -> tuple[Adapted, Source]:
    """A spec's model, and ``examples`` (a path, or a list) read as its data is."""
    opened = open_spec(read_spec(path), path)
    if not isinstance(examples, str | os.PathLike | list):
        raise InputError("With a spec, inputs is a folder or file, or a list of files or texts.")
    if not isinstance(examples, list):
        examples = str(Path(examples).expanduser().absolute())
    elif opened.reader.kind != "text":
        examples = [str(Path(file).expanduser().absolute()) for file in examples]
    source = opened.reader.more(examples, "the inputs").data.source

    def load(index: Any) -> Any:
        try:
            return source.load(index)
        except UnreadableError as error:
            if len(index) == 1:
                raise InputError(f"{source.name(index[0])} cannot be read. {error}") from None
            return [load(index[place : place + 1]) for place in range(len(index))]

    return opened.model, replace(source, load=load)
