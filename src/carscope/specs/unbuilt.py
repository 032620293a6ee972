"""Finding the files that a spec needs without building its model."""

import ast
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from torch import nn

from carscope.errors import InputError
from carscope.models.kinds import as_model
from carscope.models.settings import ModelSettings
from carscope.specs import definitions, weights
from carscope.specs.models import declared_files
from carscope.specs.paths import SpecFolder
from carscope.specs.preprocessing import Preparation
from carscope.specs.reader import Reader
from carscope.specs.schema import Spec
from carscope.storage.output_folder import MANIFEST, read_manifest
from carscope.util.file_reads import note_named
from carscope.util.model_files import files_of_model


def name_files(spec: Spec, paths: SpecFolder) -> None:
    """Resolve each of the spec's paths, so that a recording has them as a build would."""
    model, concepts = spec.model, spec.concepts.values()
    note_named(declared_files(model, paths))
    files = [where for where in _code_places(spec) if where.lower().endswith(".py")]
    for written in (*files, model.huggingface, getattr(model.preprocess, "tokenizer", None)):
        paths.path(written or "")
    if model.stored_at and (stored := paths.path(model.stored_at)).is_dir():
        suffixes = (*weights.SUFFIXES, ".skops")
        note_named(file for file in stored.rglob("*") if file.suffix.lower() in suffixes)
    for written in filter(None, [*(g.baseline for g in spec.gates), *(c.scan for c in concepts)]):
        if (results := paths.path(written)).is_dir():
            listed = read_manifest(results).get("files", ())
            note_named(results / name for name in (MANIFEST, *listed))
    # Without the model a table may be unreadable, but it has been named by then.
    stand_in = as_model(nn.Identity(), None, ModelSettings())
    reader = Reader(spec.data, paths, Preparation(), stand_in)
    with suppress(InputError):
        reader.audited(definitions.named_columns(spec))
    sides = [side for concept in concepts for side in (concept.positives, concept.negatives)]
    for side in filter(None, [*sides, spec.repair.check]):
        with suppress(InputError):
            reader.more(side, "")


def source_files(spec: Spec, paths: SpecFolder) -> set[Path]:
    """List the spec's Python files and those that they import, even in a branch that is not run."""
    places = [*_code_places(spec)]
    waiting = [paths.folder / where for where in places if where.lower().endswith(".py")]
    roots = {paths.folder, *(file.parent for file in waiting)}
    waiting += [file for where in places for file in _module_files(paths.folder, where)]
    sources: set[Path] = set()
    while waiting:
        if (source := waiting.pop()) not in sources and source.is_file():
            sources.add(source)
            waiting += _imported(source, roots)
    return sources


def argument_files(spec: Spec, paths: SpecFolder) -> set[Path]:
    written = [value for value in spec.model.arguments.values() if isinstance(value, str)]
    return {file for name in written for file in files_of_model(paths.folder / name)}


def _code_places(spec: Spec) -> Iterator[str]:
    """Yield the part before the colon of each ``file.py:function`` and ``module:function``."""
    model = spec.model
    edits = [edit for concept in spec.concepts.values() for edit in (concept.add, concept.remove)]
    for written in (model.factory, model.preprocess, model.score, *edits):
        if isinstance(written, str):
            yield written.rpartition(":")[0]


def _imported(source: Path, roots: set[Path]) -> Iterator[Path]:
    with suppress(SyntaxError, ValueError):  # importing it will say so, if anything does
        for node in ast.walk(ast.parse(source.read_bytes())):
            if isinstance(node, ast.Import | ast.ImportFrom):
                package, level = getattr(node, "module", None) or "", getattr(node, "level", 0)
                for root in source.parents[level - 1 : level] if level else roots:
                    for alias in node.names:
                        yield from _module_files(root, f"{package}.{alias.name}")


def _module_files(root: Path, module: str) -> Iterator[Path]:
    """Yield the paths at which the module and each package above it would be."""
    for part in filter(str.isidentifier, module.split(".")):
        yield from (root / f"{part}.py", root / part / "__init__.py")
        root /= part
