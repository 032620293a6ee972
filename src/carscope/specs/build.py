"""Building the model, examples, concepts and parameters that a spec describes."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from torch import nn

from carscope.concepts.definition import Definition
from carscope.config.params import AUDIT_KEYS, AuditParams, collect, resolve_audit
from carscope.errors import InputError, UnreadableError
from carscope.examples.base import Examples
from carscope.examples.images import Images
from carscope.examples.problems import Problems
from carscope.examples.texts import Texts
from carscope.models.base import Model
from carscope.models.kinds import as_model
from carscope.repairing.trials import Removal
from carscope.specs import definitions
from carscope.specs.models import build_model, model_settings
from carscope.specs.paths import SpecFolder
from carscope.specs.reader import LoadedExamples, Reader
from carscope.specs.schema import Spec, read_spec


@dataclass(frozen=True)
class OpenedSpec:
    model: Model
    files_read: list[str]  # digests of what the model's code read while it was built
    reader: Reader
    audited: LoadedExamples
    problems: Problems


def open_spec(spec: Spec, path: Path) -> OpenedSpec:
    """Build the model, and read the examples that it is audited on."""
    paths, columns = SpecFolder(path.absolute().parent), definitions.named_columns(spec)
    built, preparation = build_model(spec.model, paths)
    takes_raw = not isinstance(built.module, nn.Module)
    preprocess = preparation.for_predictor() if takes_raw else preparation.function
    model = as_model(built.module, preprocess, model_settings(spec, built.classes, paths))
    reader = Reader(spec.data, paths, preparation, model)
    audited, problems = reader.audited(columns), reader.problems
    problems.remarks += built.remarks
    if reader.kind is Images and reader.uses_steps and not spec.model.preprocess:
        problems.remarks.append(
            "model.preprocess is not set, so the model was given plain pixels from 0 to 1."
        )
    return OpenedSpec(model, built.files_read, reader, audited, problems)


def spec_params(spec: Spec, path: Path, overrides: Mapping[str, Any]) -> AuditParams:
    written = {"seed": spec.seed, "layers": spec.layers or None}
    chosen = collect(spec.params, AUDIT_KEYS, f" in {path}")
    if twice := [key for key, value in written.items() if value is not None and key in chosen]:
        raise InputError(f"{twice[0]} is set twice in {path}. Keep one.")
    return resolve_audit(written | chosen | dict(overrides))


def spec_concepts(
    spec: Spec, opened: OpenedSpec, removed: Sequence[str] = ()
) -> dict[str, Definition]:
    audited, reader = opened.audited, opened.reader
    return {
        name: definitions.define(name, concept, audited, reader, whole=name in removed)
        for name, concept in spec.concepts.items()
    }


def spec_removal(spec: Spec, reader: Reader) -> Removal:
    written = spec.repair.check
    check = reader.more(written, "repair.check", labelled=True).data if written else None
    return Removal(spec.repair.concepts or [*spec.concepts], check)


def new_examples(path: Path, examples: Any) -> tuple[Model, Examples]:
    """Build a spec's model, and read ``examples`` (a path or a list) as it reads its data."""
    opened = open_spec(read_spec(path), path)
    if not isinstance(examples, str | os.PathLike | list):
        raise InputError("With a spec, inputs is a folder or file, or a list of files or texts.")
    if not isinstance(examples, list):
        examples = str(Path(examples).expanduser().absolute())
    elif opened.reader.kind is not Texts:
        examples = [str(Path(file).expanduser().absolute()) for file in examples]
    source = opened.reader.more(examples, "the inputs").data

    def read(index: int) -> Any:
        try:
            return source.read(index)
        except UnreadableError as error:
            raise InputError(f"{source.name(index)} cannot be read. {error}") from None

    return opened.model, replace(source, read=read)
