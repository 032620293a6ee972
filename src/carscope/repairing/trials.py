"""The further examples that a repair needs: to fit on, and to be tested on beyond its fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from carscope.concepts.by_edit import ByEdit
from carscope.concepts.edits import Edits, edited
from carscope.concepts.sides import Sides, comparison_table
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.examples.registry import ExampleRegistry
from carscope.intake.audit import Intake
from carscope.repairing.mixture import UNKNOWN, level_column, version_lines
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed
from carscope.util.wording import listed

ON_CHECK_DATA, BY_ITS_COLUMN = "on the check data", "when its column is set"
VARIED, CHECKED, MIXED = 1000, 5000, 10_000  # examples, at most
FEWEST_CHECKED = 30


@dataclass(frozen=True)
class Removal:
    """What a repair is asked for. The other concepts are only watched."""

    concepts: Sequence[str]
    check: Examples | None = None


@dataclass(frozen=True, eq=False)
class RepairRows:
    edits: Mapping[str, Edits | None]  # of each concept to remove that has enough examples
    columns: Mapping[str, Edits]  # of those that are observed, and are among the model's inputs
    trials: pd.DataFrame  # comparisons that no fit sees, each with the name of its ``trial``
    mixed: pd.DataFrame  # examples in which the edited concepts take every value alike
    mixed_check: pd.DataFrame  # the same of the check data

    @property
    def rows(self) -> Array:
        tables = self.trials, self.mixed, self.mixed_check
        listed = [table[name].to_numpy(np.int64) for table in tables for name in ("row", "origin")]
        return np.unique(np.concatenate(listed))


def repair_rows(intake: Intake, removal: Removal, seed: int) -> RepairRows:
    registry, scored = intake.registry, intake.registry.scored
    random = np.random.default_rng(derive_seed(seed, "trials"))
    removed = {name: intake.concepts[name] for name in removal.concepts if name in intake.rows}
    edits = {name: concept.edits for name, concept in removed.items()}
    given = dict(zip(np.array(registry.data_rows)[scored].tolist(), scored.tolist(), strict=True))
    mix = partial(_mixed, registry, edits, random)

    def pairs(name: str, edit: Edits, data: Examples, places: Sequence[int]) -> Sides:
        concept = ByEdit.of(data, edit, name, "")
        with registry.problems.unrecorded():  # the concept's own pairs have said it all
            return concept.as_sides(name, [*concept.pairs(registry, name, np.array(places))])

    columns = {name: concept.column for name, concept in removed.items() if concept.column}
    variants = {name: edit.variants for name, edit in edits.items() if edit}
    variants |= {name: {BY_ITS_COLUMN: edit} for name, edit in columns.items()}
    trials = [
        (trial, pairs(name, variant, registry.data, random.permutation([*given])[:VARIED].tolist()))
        for name, by_trial in variants.items()
        for trial, variant in by_trial.items()
    ]
    paired = [intake.rows[name].compared for name, concept in removed.items() if concept.paired]
    mixed = mix(paired, registry.data, given)
    if (count := len(np.intersect1d(mixed["origin"], scored))) < len(scored):
        remark = (
            f"The edits are made on {count:,} of the {len(scored):,} examples. The rest are fitted "
            "only by a remedy that drops the concepts' columns or words."
        )
        progress.display().note(remark)
        registry.problems.remarks.append(remark)
    mixed_check = mixed.head(0)
    if (check := removal.check) is not None:
        checked = _admit_check(registry, check, scored, random)
        paired = [pairs(name, edit, check, [*checked]) for name, edit in edits.items() if edit]
        trials += [(ON_CHECK_DATA, sides) for sides in paired]
        mixed_check = mix(paired, check, checked)
    tables = [comparison_table([sides]).assign(trial=trial) for trial, sides in trials]
    table = pd.concat([comparison_table([]).assign(trial=""), *tables], ignore_index=True)
    return RepairRows(edits, columns, table.astype({"trial": str}), mixed, mixed_check)


def _admit_check(
    registry: ExampleRegistry, check: Examples, scored: Array, random: np.random.Generator
) -> dict[int, int]:
    """Add the check data, and return the row of each example that is taken, by its place."""
    _require_same_columns(registry.data, check)
    registry.check = check
    places = sorted(random.permutation(len(check))[:CHECKED].tolist())
    if len(places) < len(check):
        registry.problems.remarks.append(
            f"The check is on a random subset: {CHECKED:,} of its {len(check):,} examples."
        )
    registry.read_ahead(check, places)
    read = {n: registry.admit(check, n) for n in progress.track(places, "examples")}
    rows = {place: row for place, row in read.items() if row is not None}
    labelled = sum(not np.all(pd.isna(registry.labels[row])) for row in rows.values())
    if labelled < FEWEST_CHECKED:
        raise InputError(
            f"The check data has {labelled} labelled examples, and needs {FEWEST_CHECKED}. Give "
            "it labels in the same form as the other examples'."
        )
    seen = {registry.digests[row] for row in scored}
    shared = np.mean([registry.digests[row] in seen for row in rows.values()])
    # Rows of a few columns repeat by chance, as often between two tables as within one.
    if shared > 0.5 + (1 - len(seen) / len(scored)):
        raise InputError(
            f"{shared:.0%} of the check data is among the examples that the repair is fitted on. "
            "Give other examples as check."
        )
    return rows


def _require_same_columns(given: Examples, check: Examples) -> None:
    first, second = (some.as_table() if some.has_columns else None for some in (given, check))
    if first is None or second is None:
        return
    if [*first] != [*second]:
        raise InputError(
            f"The check data must have the other examples' columns, in their order: "
            f"{listed(map(str, first))}."
        )
    for name, wanted in first.dtypes.items():
        actual = second[name].dtype
        has_categories = any(isinstance(dtype, pd.CategoricalDtype) for dtype in (wanted, actual))
        kinds_differ = is_numeric_dtype(wanted) != is_numeric_dtype(actual)
        if kinds_differ or (has_categories and actual != wanted):
            raise InputError(
                f"Column {name!r} has type {actual} in the check data, and {wanted} in the other "
                "examples. Write its values alike in both, with the same categories if it has any."
            )


def _mixed(
    registry: ExampleRegistry,
    edits: Mapping[str, Edits | None],
    random: np.random.Generator,
    paired: Sequence[Sides],
    data: Examples,
    examples: Mapping[int, int],
) -> pd.DataFrame:
    """Make a line for each version of an example, with the number of each concept's value."""
    columns = {name: level_column(number) for number, name in enumerate(edits)}
    by_edits = {sides.concept: sides for sides in paired if sides.origins is not None}
    jointly = {name: edit for name, edit in edits.items() if edit and len(by_edits) > 1}
    parts = [
        part
        for sides in paired
        if sides.concept not in jointly
        for part in version_lines(sides, columns[sides.concept])
    ]
    if jointly:
        for lines in _jointly_edited(registry, jointly, random, data, examples):
            part = pd.DataFrame(lines, columns=["row", "origin", *map(columns.get, jointly)])
            for name, sides in by_edits.items():  # an edit that changes nothing sets no value
                part.loc[~part["origin"].isin(sides.labelled_by[0]), columns[name]] = UNKNOWN
            parts.append(part)
    # Setting a column changes every row, so one with no versions is only beyond the limit.
    elif not any(edit and edit.columns for edit in edits.values()):
        changed = [row for sides in paired for row in sides.labelled_by[0]]
        rest = np.setdiff1d([*examples.values()], changed)
        parts.append(pd.DataFrame({"row": rest, "origin": rest}))
    names = ["row", "origin", *columns.values()]
    table = pd.concat(parts, ignore_index=True).reindex(columns=names)
    return table.fillna(UNKNOWN).astype(np.int64)


def _jointly_edited(
    registry: ExampleRegistry,
    edits: Mapping[str, Edits],
    random: np.random.Generator,
    data: Examples,
    examples: Mapping[int, int],
) -> Iterator[Array]:
    """Make two versions of each example, with a random value of every concept, then another.

    A pair that varies one concept leaves the others as they were, still telling the label. Each
    line has the version's row, the example's, and the numbers of the values.
    """
    places = sorted(random.permutation([*examples])[:MIXED].tolist())
    counts = np.array([len(edit.each) for edit in edits.values()])
    first = random.integers(counts, size=(len(data), len(counts)))
    for levels in (first, (first + random.integers(1, counts, first.shape)) % counts):

        def edit_at(place: int, levels: Array = levels) -> Any:
            steps = [edit.each[n] for edit, n in zip(edits.values(), levels[place], strict=True)]
            return partial(reduce, lambda example, step: step(example), filter(None, steps))

        source, records = edited(data, edit_at, "The concepts' edits together"), []
        registry.read_ahead(source, places)
        for place in progress.track(places, "examples"):
            if (row := registry.admit(source, place)) is not None:
                registry.relate([examples[place], row])
                records.append((row, examples[place], *levels[place]))
        yield np.array(records)
