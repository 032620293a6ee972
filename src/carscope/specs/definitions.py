"""Turning a spec's concepts into examples with and without each."""

import filecmp
from collections import defaultdict
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from carscope.concepts.by_edit import ByEdit
from carscope.concepts.by_observation import ByObservation
from carscope.concepts.by_pairs import ByPairs
from carscope.concepts.definition import Definition, Side
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.examples.problems import Problems
from carscope.specs import conditions, schema
from carscope.specs.edit_specs import edit_of
from carscope.specs.reader import LoadedExamples, Reader
from carscope.specs.scans import from_scan
from carscope.util.spelling import folded
from carscope.util.wording import listed


def named_columns(spec: schema.Spec) -> list[str]:
    concepts = spec.concepts.values()
    tested = [name for c in concepts if c.where for name in conditions.columns_in(c.where)]
    return [*tested, *filter(None, (concept.column or concept.category for concept in concepts))]


def define(
    name: str, concept: schema.ConceptSpec, audited: LoadedExamples, reader: Reader, *, whole: bool
) -> Definition:
    """Tie a spec's concept to the audited examples. A repair asks for the ``whole`` of a column."""
    if concept.edit or concept.add or concept.remove:
        edit, meaning = edit_of(name, concept, audited, reader)
        edits = edit.edits(audited.data, whole=whole)
        assert edits
        return ByEdit.of(audited.data, edits, name, meaning)
    if concept.scan:
        definition = from_scan(name, concept, audited.data, reader.paths, whole=whole)
    elif concept.positives is None:
        definition = _on_table(name, concept, audited, reader.problems)
    else:
        definition = _by_examples(name, concept, audited, reader)
    return replace(definition, causes_label=concept.causes_label)


def _by_examples(
    name: str, concept: schema.ConceptSpec, audited: LoadedExamples, reader: Reader
) -> Definition:
    given = {"positives": concept.positives, "negatives": concept.negatives}
    loaded = [
        reader.more(written, f"the {role} of {name!r}", name)
        for role, written in given.items()
        if written is not None
    ]
    sides = [Side.whole(replace(_described(side, audited), concept=name)) for side in loaded]
    if concept.paired and len(loaded) == 2 and all(side.root for side in loaded):
        _require_same_names(name, *map(_stems, loaded))
    first, second = (Path(w).name if isinstance(w, str) else "a list" for w in given.values())
    meaning = f"{first} against {second if concept.negatives else 'random examples'}"
    kind = ByPairs if concept.paired else ByObservation
    return kind(sides[0], sides[1] if sides[1:] else None, meaning)


def _on_table(
    name: str, concept: schema.ConceptSpec, audited: LoadedExamples, problems: Problems
) -> Definition:
    table = audited.table
    if table is None:
        raise InputError(f"Concept {name!r} refers to columns, so the data needs a table.")
    if concept.category:
        cells = table.as_read(concept.category).reset_index(drop=True)
        return ByObservation.of_category(audited.data, cells, name, f"Column {concept.category}")
    if concept.where:
        has_concept, meaning = conditions.evaluate(concept.where, table), concept.where
    else:
        marked = conditions.flags(table, concept.column or "")
        has_concept, meaning = marked.to_numpy(float, na_value=np.nan), f"Column {concept.column}"
    for row in np.flatnonzero(np.isnan(has_concept)).tolist():
        problems.add("unknown", table.place(row), name)
    return ByObservation.of_mask(audited.data, has_concept, meaning)


def _described(examples: LoadedExamples, audited: LoadedExamples) -> Examples:
    """Give each copy of an audited file that file's group and label."""
    data = examples.data
    if not (examples.files and audited.files) or examples.table is not None:
        return data
    by_size = defaultdict(list)
    for row, path in enumerate(audited.files):
        with suppress(OSError):
            by_size[path.stat().st_size].append((row, path))

    def twin(path: Path) -> int | None:
        with suppress(OSError):
            # Its namesake first: uncompressed images may all have one size.
            alike = by_size[path.stat().st_size]
            likely = [entry for entry in alike if entry[1].name == path.name] + alike[:50]
            return next((row for row, other in likely if filecmp.cmp(path, other, False)), None)
        return None

    rows = [twin(path) for path in examples.files]

    def inherited(values: Any) -> list[Any] | None:
        return None if values is None else [None if row is None else values[row] for row in rows]

    groups, labels = inherited(audited.data.groups), inherited(audited.data.labels)
    return replace(data, groups=groups, labels=labels)


def _stems(folder: LoadedExamples) -> list[str]:
    paths = (path.relative_to(folder.root or "") for path in folder.files or [])
    return [folded(str(path.with_suffix(""))) for path in paths]


def _require_same_names(name: str, first: list[str], second: list[str]) -> None:
    if first != second:
        alone = listed(sorted({*first} ^ {*second})) or "some that differ only in letter case"
        raise InputError(
            f"Concept {name!r} is paired, so its two folders must hold files of the same names. "
            f"These have no partner: {alone}."
        )
