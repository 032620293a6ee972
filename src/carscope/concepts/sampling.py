"""Choosing the audited examples and each concept's sets, reading no more than they need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.concepts.concept import LARGEST_SIDE, Definition, Side
from carscope.concepts.edits import unseen_values
from carscope.concepts.pairing import Versions, admit, as_sides, each_pair, is_ungrouped
from carscope.concepts.sets import draw_set, join_sets, with_folds
from carscope.concepts.sides import Sides
from carscope.config.params import AuditParams
from carscope.config.studies import needs_layers
from carscope.errors import InputError
from carscope.examples.registry import ExampleRegistry
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed
from carscope.util.wording import counted, quoted

FEWEST = 10  # examples a side
MOST_VERSIONS = 100_000  # of all the examples together, for a concept with several values
LOPSIDED = 5  # times as many on one side


class TooFewError(InputError):
    """A concept cannot be audited. The others may be."""


@dataclass(frozen=True)
class Candidates:
    """The rows that a concept's sets are drawn from. If paired, the two sides line up."""

    positives: Array
    negatives: Array
    definition: Definition
    compared: Sides  # the same for its verdict, which takes more


def choose_scored(registry: ExampleRegistry, params: AuditParams) -> Array:
    source = registry.data.source
    wanted = source.length if params.examples == "all" else params.examples
    order = np.random.default_rng(derive_seed(params.seed, "examples")).permutation(source.length)
    registry.read_ahead(source, chosen := sorted(order[:wanted].tolist()))
    for index in progress.track(chosen, "examples"):
        registry.admit(source, index)
    registry.require_some()
    if wanted < source.length:
        registry.problems.remarks.append(
            f"The scores are for a random subset: {len(registry):,} of {source.length:,} examples. "
            "The parameter 'examples' sets how many."
        )
    return np.arange(len(registry))


def choose_sets(
    registry: ExampleRegistry,
    concepts: Mapping[str, Definition],
    params: AuditParams,
    studies: Sequence[str],
) -> tuple[pd.DataFrame, dict[str, Candidates]]:
    """A table with a row for each member of each draw, and the concepts that have enough."""
    scored, limit = len(registry), LARGEST_SIDE if params.examples == "all" else params.examples
    found = {
        name: _candidates(registry, name, concept, scored, params, limit * ("verdicts" in studies))
        for name, concept in concepts.items()
    }
    groups, tables, reasons = registry.groups(), {}, {}
    for name, candidates in found.items():
        try:
            tables[name] = _draw(name, candidates, groups, params)
            registry.problems.remarks += _remarks(
                name, candidates, tables[name], params, needs_layers(studies)
            )
        except TooFewError as error:
            reasons[name] = str(error)
    if not concepts:
        return pd.DataFrame(columns=["concept", "repeat", "role", "row"]).astype({"row": int}), {}
    if not tables:
        raise InputError(" ".join([*[*reasons.values()][:5], *registry.problems.warnings()]))
    registry.problems.skipped |= reasons
    return pd.concat(tables.values(), ignore_index=True), {name: found[name] for name in tables}


def _candidates(
    registry: ExampleRegistry,
    name: str,
    concept: Definition,
    scored: int,
    params: AuditParams,
    compared: int,
) -> Candidates:
    """``compared`` is how many pairs, or examples in all, its verdict may take."""
    for side in filter(None, (concept.positives, concept.negatives)):
        if len(side.index) > LARGEST_SIDE and side.source is not registry.data.source:
            raise InputError(f"Concept {name!r} has over {LARGEST_SIDE:,} examples. Pass a sample.")
    # Twice a set's size lets the draws differ, at a bounded cost.
    most = params.concepts.size * min(2, params.concepts.repeats)
    random = np.random.default_rng(derive_seed(params.seed, "candidates", name))
    if concept.paired:
        places = registry.data_rows[:scored] if concept.edited else len(concept.positives.index)
        pairs = each_pair(registry, name, concept, random.permutation(places), registry.data.source)
        compared = (
            min(compared, MOST_VERSIONS // len(concept.sides)) if concept.values else compared
        )
        return _first_pairs(registry, name, concept, pairs, most, compared)

    def admitted(side: Side) -> dict[int, str]:
        elsewhere = side.source is not registry.data.source
        return _admit_side(registry, name, side, max(most, elsewhere * compared // 2), random)

    for side in concept.values.values():  # a rare value may have few examples among those audited
        _admit_side(registry, name, side, max(most // len(concept.values), FEWEST), random)
    positives = admitted(concept.positives)
    if concept.negatives is None:
        taken = {registry.digests[row] for row in positives}
        # Positives that were not read could be among the data too; the note says to check.
        others = [row for row in range(scored) if registry.digests[row] not in taken]
        sides = np.array([*positives], int), np.array(others, int)
        return Candidates(sides[0][:most], sides[1], concept, Sides(name, *sides, False))
    negatives = admitted(concept.negatives)
    for row in (both := [row for row in positives if row in negatives]):
        registry.problems.add("both_sides", positives[row], name, f"as {negatives[row]}")
    first, second = (
        np.array([r for r in side if r not in both], int) for side in (positives, negatives)
    )
    return Candidates(first[:most], second[:most], concept, Sides(name, first, second, False))


def _admit_side(
    registry: ExampleRegistry, name: str, side: Side, most: int, random: np.random.Generator
) -> dict[int, str]:
    """Add up to ``most`` of a side's examples. Returns their rows, each with its name."""
    order = random.permutation(len(side.index))
    if side.source is registry.data.source:  # those already in the dataset cost nothing more
        known = np.isin(side.index[order], registry.data_rows)
        order = np.concatenate([order[known], order[~known]])
    rows: dict[int, str] = {}
    registry.read_ahead(side.source, side.index[order[:most]].tolist())
    for place in order:
        if len(rows) == most:
            break
        progress.display().advance(len(rows), min(most, len(order)), "examples")
        example = side.source.name(int(side.index[place]))
        if (row := admit(registry, name, side, place)) in rows:
            registry.problems.add("duplicate", example, name, f"as {rows[row]}")
        elif row is not None:
            rows[row] = example
            if is_ungrouped(registry, side, place, row):
                registry.problems.add("ungrouped", example, name)
    return rows


def _first_pairs(
    registry: ExampleRegistry,
    name: str,
    concept: Definition,
    pairs: Iterator[Versions],
    most: int,
    compared: int,
) -> Candidates:
    """The probes take ``most`` pairs that share no example, and the verdict takes any."""
    every: list[Versions] = []
    distinct: list[tuple[int, int]] = []
    used: set[int] = set()
    for pair in pairs:
        every.append(pair)
        ends = pair.rows[-1], pair.rows[0]
        if len(distinct) < most and used.isdisjoint(ends) and ends[0] != ends[1]:
            distinct.append(ends)
            used |= {*ends}
        elif len(distinct) < most and not concept.edited:
            registry.problems.add("shared", pair.name, name)
        if len(distinct) == most and len(every) >= compared:
            break
    raw = registry.data.source.raw
    if concept.edits and every and raw and raw.table is not None:
        for row in every[0].rows[::-1]:
            edited = registry.inputs().raw(row)
            registry.problems.remarks += unseen_values(raw.table, edited, name, concept.edits)
    first, second = np.array(distinct, int).reshape(-1, 2).T
    return Candidates(first, second, concept, as_sides(name, concept, every[:compared]))


def _draw(name: str, found: Candidates, groups: Array, params: AuditParams) -> pd.DataFrame:
    sides = found.positives, found.negatives
    count = min(params.concepts.size, *map(len, sides))
    if count < FEWEST and found.definition.edited:
        raise TooFewError(
            f"The edit of concept {quoted(name)} gives {counted(count, 'distinct pair')}, and "
            f"{FEWEST} are the fewest. Audit more examples that it changes."
        )
    if count < FEWEST:
        raise TooFewError(
            f"Concept {quoted(name)} has {counted(len(sides[0]), 'usable positive')} and "
            f"{counted(len(sides[1]), 'negative')}. Add examples: {FEWEST} a side are the fewest."
        )
    draws, paired = {}, found.definition.paired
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
    name: str, found: Candidates, sets: pd.DataFrame, params: AuditParams, probed: bool
) -> list[str]:
    concept, first = found.definition, sets[sets["repeat"] == 0]
    count, remarks = len(first) // 2, [*concept.remarks]
    if probed and (values := [*map(quoted, concept.values)]):
        told = f"{values[-1]} from {values[0]}" if concept.edited else f"{values[0]} from the rest"
        remarks.append(f"A region has two sides, so those of concept {quoted(name)} tell {told}.")
    if concept.negatives is None:
        remarks.append(
            f"Concept {quoted(name)} has no negatives, so {count:,} a draw were taken at random "
            "from the audited examples. The table concept_sets names them; some may have the "
            "concept."
        )
    offered = [len(concept.positives.index), len((concept.negatives or concept.positives).index)]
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
