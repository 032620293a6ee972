"""Drawing each concept's sets, reading no more examples than they need."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from carscope.concepts.definition import FEWEST, ConceptRows, Definition
from carscope.concepts.sets import draw_set, join_sets, with_folds
from carscope.config.params import AuditParams
from carscope.config.studies import needs_layers
from carscope.errors import InputError
from carscope.examples.registry import ExampleRegistry
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed
from carscope.util.wording import quoted

LARGEST_SIDE = 1_000_000  # examples offered; only a sample is read
LOPSIDED = 5  # times as many on one side


class TooFewError(InputError):
    """A concept cannot be audited. The others may be."""


def choose_sets(
    registry: ExampleRegistry,
    concepts: Mapping[str, Definition],
    params: AuditParams,
    studies: Sequence[str],
) -> tuple[pd.DataFrame, dict[str, ConceptRows]]:
    """Return a row for each member of each draw, and the rows of the concepts that have enough."""
    if not concepts:
        return pd.DataFrame(columns=["concept", "repeat", "role", "row"]).astype({"row": int}), {}
    # Twice a set's size lets the draws differ, at a bounded cost.
    most = params.concepts.size * min(2, params.concepts.repeats)
    compared = (LARGEST_SIDE if params.examples == "all" else params.examples) * (
        "verdicts" in studies
    )
    rows, tables, reasons = {}, {}, {}
    for name, concept in concepts.items():
        if any(
            len(s.places) > LARGEST_SIDE and s.source is not registry.data for s in concept.sides
        ):
            raise InputError(f"Concept {name!r} has over {LARGEST_SIDE:,} examples. Pass a sample.")
        random = np.random.default_rng(derive_seed(params.seed, "candidates", name))
        rows[name] = concept.read(registry, name, random, most, compared)
    groups = registry.groups()
    for name, concept in concepts.items():
        try:
            tables[name] = sets = _draw(name, concept, rows[name], groups, params)
            registry.problems.remarks += _remarks(
                name, concept, sets, params, needs_layers(studies)
            )
        except TooFewError as error:
            reasons[name] = str(error)
    if not tables:
        raise InputError(" ".join([*[*reasons.values()][:5], *registry.problems.warnings()]))
    registry.problems.skipped |= reasons
    return pd.concat(tables.values(), ignore_index=True), {name: rows[name] for name in tables}


def _draw(
    name: str, concept: Definition, rows: ConceptRows, groups: Array, params: AuditParams
) -> pd.DataFrame:
    sides = rows.positives, rows.negatives
    if (count := min(params.concepts.size, *map(len, sides))) < FEWEST:
        raise TooFewError(concept.too_few(name, rows))
    draws, paired = {}, concept.paired
    for repeat in range(params.concepts.repeats):
        seed = derive_seed(params.seed, "sets", name, repeat)
        members = draw_set(sides, count, groups, seed, paired=paired)
        folds = min(params.significance.folds, _fewest_groups(members))
        if folds < 2:
            raise TooFewError(
                f"One side of concept {quoted(name)} comes from a single group, so the concept "
                "cannot be told from the group. Add examples from other groups."
            )
        draws[name, repeat, "fit"] = with_folds(members, folds).assign(paired=paired)
    return join_sets(draws)


def _fewest_groups(members: pd.DataFrame) -> int:
    return members.groupby("has_concept")["group"].nunique().min()


def _remarks(
    name: str, concept: Definition, sets: pd.DataFrame, params: AuditParams, probed: bool
) -> list[str]:
    first = sets[sets["repeat"] == 0]
    count, remarks = len(first) // 2, [*concept.remarks]
    if probed and (values := [*map(quoted, concept.values)]):
        told = f"{values[-1]} from {values[0]}" if concept.edits else f"{values[0]} from the rest"
        remarks.append(f"A region has two sides, so those of concept {quoted(name)} tell {told}.")
    if concept.negatives is None:
        remarks.append(
            f"Concept {quoted(name)} has no negatives, so {count:,} a draw were taken at random "
            "from the audited examples. The table concept_sets names them; some may have the "
            "concept."
        )
    offered = [len(concept.positives.places), len((concept.negatives or concept.positives).places)]
    if probed and concept.negatives and max(offered) >= LOPSIDED * min(offered):
        remarks.append(
            f"Concept {quoted(name)} is very unequal, with {offered[0]:,} positives and "
            f"{offered[1]:,} negatives. Each draw has {count:,} a side."
        )
    elif probed and count < params.concepts.size:
        remarks.append(
            f"Concept {quoted(name)} has {count:,} examples a side in each draw, not "
            f"{params.concepts.size:,}: there are no more."
        )
    if (fewest := _fewest_groups(first)) < FEWEST:
        remarks.append(
            f"One side of concept {quoted(name)} comes from only {fewest} groups, so its tests "
            "are weak and its intervals wide."
        )
    return remarks
