"""Choosing the audited examples and each concept's sets, reading no more than they need."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from carscope.cases.request import needs_layers
from carscope.config.params import AuditParams
from carscope.data.concept_sets import draw_set, join_sets, with_folds
from carscope.errors import InputError
from carscope.intake.concepts import LARGEST_SIDE, Definition, Side
from carscope.intake.edited import unseen_values
from carscope.intake.registry import AHEAD, ExampleRegistry
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed
from carscope.util.wording import counted, quoted

FEWEST = 10  # examples a side
LOPSIDED = 5  # times as many on one side


class TooFewError(InputError):
    """A concept cannot be audited. The others may be."""


@dataclass(frozen=True)
class Candidates:
    """The rows that a concept's sets are drawn from. If paired, the two sides line up."""

    positives: Array
    negatives: Array
    definition: Definition
    compared: tuple[Array, Array]  # the same for its verdict, which takes more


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
    groups, tables, reasons = registry.groups(), {}, []
    for name, candidates in found.items():
        try:
            tables[name] = _draw(name, candidates, groups, params)
            registry.problems.remarks += _remarks(
                name, candidates, tables[name], params, needs_layers(studies)
            )
        except TooFewError as error:
            reasons.append(str(error))
    if not concepts:
        return pd.DataFrame(columns=["concept", "repeat", "role", "row"]).astype({"row": int}), {}
    if not tables:
        raise InputError(" ".join([*reasons[:5], *registry.problems.warnings()]))
    registry.problems.skipped += reasons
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
        pairs = _pairs(registry, name, concept, scored, random)
        return _first_pairs(registry, name, concept, pairs, most, compared)

    def admit(side: Side) -> dict[int, str]:
        elsewhere = side.source is not registry.data.source
        return _admit_side(registry, name, side, max(most, elsewhere * compared // 2), random)

    positives = admit(concept.positives)
    if concept.negatives is None:
        taken = {registry.digests[row] for row in positives}
        # Positives that were not read could be among the data too; the note says to check.
        others = [row for row in range(scored) if registry.digests[row] not in taken]
        sides = np.array([*positives], int), np.array(others, int)
        return Candidates(sides[0][:most], sides[1], concept, sides)
    negatives = admit(concept.negatives)
    for row in (both := [row for row in positives if row in negatives]):
        registry.problems.add("both_sides", positives[row], name, f"as {negatives[row]}")
    first, second = (
        np.array([r for r in side if r not in both], int) for side in (positives, negatives)
    )
    return Candidates(first[:most], second[:most], concept, (first, second))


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
        if (row := _admit(registry, name, side, place)) in rows:
            registry.problems.add("duplicate", example, name, f"as {rows[row]}")
        elif row is not None:
            rows[row] = example
            if _is_ungrouped(registry, side, place, row):
                registry.problems.add("ungrouped", example, name)
    return rows


def _pairs(
    registry: ExampleRegistry,
    name: str,
    concept: Definition,
    scored: int,
    random: np.random.Generator,
) -> Iterator[tuple[int, int, str]]:
    """The rows of each pair that differs, with its name. They are read as they are asked for."""
    counts = [len(side.index) if side else 0 for side in (concept.positives, concept.negatives)]
    if concept.negatives is None or counts[0] != counts[1]:
        raise InputError(
            f"Concept {name!r} is paired, but has {counts[0]:,} positives and {counts[1]:,} "
            "negatives. Give each positive its negative, in the same order."
        )
    sides, audited = (concept.positives, concept.negatives), registry.data.source
    places = random.permutation(registry.data_rows[:scored] if concept.edited else counts[0])
    for done, place in enumerate(progress.track(places.tolist(), "pairs")):
        for side in sides if done % AHEAD == 0 else ():
            registry.read_ahead(side.source, side.index[places[done : done + AHEAD]].tolist())
        with_it, without = (_admit(registry, name, side, place) for side in sides)
        if with_it is None or without is None:
            continue
        source = audited if concept.edited else sides[0].source
        example, rows = source.name(int(sides[0].index[place])), [without, with_it]
        if with_it == without:
            registry.problems.add("unchanged" if concept.edited else "both_sides", example, name)
            continue
        if concept.edited:
            rows.insert(0, registry.admit(audited, place) or 0)
        elif all(map(_is_ungrouped, [registry] * 2, sides, [place] * 2, (with_it, without))):
            registry.problems.add("ungrouped", example, name)
        registry.relate(rows)
        yield with_it, without, example


def _first_pairs(
    registry: ExampleRegistry,
    name: str,
    concept: Definition,
    pairs: Iterator[tuple[int, int, str]],
    most: int,
    compared: int,
) -> Candidates:
    """The probes take ``most`` pairs that share no example, and the verdict takes any."""
    every: list[tuple[int, int]] = []
    distinct: list[tuple[int, int]] = []
    used: set[int] = set()
    for with_it, without, example in pairs:
        every.append((with_it, without))
        if len(distinct) < most and used.isdisjoint(every[-1]):
            distinct.append((with_it, without))
            used |= {with_it, without}
        elif len(distinct) < most and not concept.edited:
            registry.problems.add("shared", example, name)
        if len(distinct) == most and len(every) >= compared:
            break
    raw = registry.data.source.raw
    if concept.edited and every and raw and raw.table is not None:
        for row in every[0]:
            registry.problems.remarks += unseen_values(raw.table, registry.inputs().raw(row), name)
    (first, second), (present, absent) = (
        np.array(rows, int).reshape(-1, 2).T for rows in (distinct, every[:compared])
    )
    return Candidates(first, second, concept, (present, absent))


def _admit(registry: ExampleRegistry, name: str, side: Side, place: int) -> int | None:
    index = int(side.index[place])
    if (row := registry.admit(side.source, index, name)) is None:
        return None
    if side.groups is not None and side.groups[place] is not None:
        registry.join_group(row, side.groups[place])
    if side.labels is not None and registry.labels[row] is None:
        registry.labels[row] = side.labels[place]
    return row


def _is_ungrouped(registry: ExampleRegistry, side: Side, place: int, row: int) -> bool:
    given = side.groups is not None and side.groups[place] is not None
    return registry.data.groups is not None and registry.data_rows[row] < 0 and not given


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
    count, remarks = len(first) // 2, []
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
