"""Adding examples to an audit's dataset, and finding duplicates and groups among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from carscope.errors import InputError, UnreadableError, user_code
from carscope.examples.base import Examples
from carscope.examples.per_example import are_sets, as_set
from carscope.examples.problems import Problems
from carscope.examples.selection import Selection
from carscope.util import progress
from carscope.util.arrays import Array
from carscope.util.seeds import derive_seed

REREAD = 16  # examples a source, to catch even a random flip
AHEAD, COMPARED = 1024, 4  # examples read at once; those of them that are also read alone


class ExampleRegistry:
    def __init__(self, data: Examples, problems: Problems) -> None:
        self.data, self.problems = data, problems
        self.check: Examples | None = None  # a repair's second data set, all of which counts too
        self.scored: Array = np.arange(0)
        self.digests: list[str] = []
        self.owners: list[str] = []  # the concept that first asked for each
        self.labels: list[Any] = []
        self.data_rows: list[int] = []  # -1 for examples from elsewhere
        self._has_sets = False  # the labels came with the items, and each lists some classes
        self._places: list[tuple[Examples, int]] = []
        self._known: dict[tuple[Examples, int], int | None] = {}
        self._first_with: dict[Any, int] = {}  # a digest or a group's id, to a row
        self._ties: list[tuple[int, int]] = []
        self._reads: dict[Examples, int] = {}
        self._ahead: dict[tuple[Examples, int], str] = {}  # digests

    def __len__(self) -> int:
        return len(self.digests)

    def admit_audited(self, wanted: int, seed: int) -> None:
        """Add up to ``wanted`` of the audited examples, as the first rows: the ``scored`` ones."""
        order = np.random.default_rng(derive_seed(seed, "examples")).permutation(len(self.data))
        self.read_ahead(self.data, chosen := sorted(order[:wanted].tolist()))
        for index in progress.track(chosen, "examples"):
            self.admit(self.data, index)
        if not self.digests:
            _, _, example, reason = self.problems.rows[-1]
            raise InputError(f"None of the examples can be read. {example}: {reason}")
        if wanted < len(self.data):
            self.problems.remarks.append(
                f"The scores are for a random subset: {len(self):,} of {len(self.data):,} "
                "examples. The parameter 'examples' sets how many."
            )
        self.scored = np.arange(len(self))
        if self.data.labels is None and are_sets(self.labels):
            self._has_sets, self.labels = True, [*map(as_set, self.labels)]

    def read_ahead(self, source: Examples, indices: Sequence[int]) -> None:
        """Read in large batches what will be admitted, if that gives what single reads give."""
        new = [index for index in indices if (source, index) not in self._known]
        for start in range(0, len(new) * source.bulk, AHEAD):
            chunk = new[start : start + AHEAD]
            try:
                digests = source.digests(np.array(chunk))
                tried = range(0, len(chunk), -(-len(chunk) // COMPARED))
                if any(source.digests(np.array([chunk[n]])) != [digests[n]] for n in tried):
                    return
            except Exception:  # it recurs in a single read, which can name the example
                return
            self._ahead |= {(source, i): digest for i, digest in zip(chunk, digests, strict=True)}

    def admit(self, source: Examples, index: int, concept: str = "") -> int | None:
        """The example's row, or None if it cannot be read."""
        if (source, index) not in self._known:
            try:
                self._known[source, index] = self._add(source, index, concept)
            except UnreadableError as error:
                self.problems.add("unreadable", source.name(index), concept, str(error))
                self._known[source, index] = None
        return self._known[source, index]

    def digests_of(self, source: Examples, indices: Sequence[int]) -> list[str]:
        """Without admitting them. That of an example which cannot be read is empty."""

        def digest(index: int) -> str:
            if (source, index) in self._known:
                return "" if (row := self._known[source, index]) is None else self.digests[row]
            return self._digest(source, index)

        self.read_ahead(source, indices)
        return [*map(digest, indices)]

    def tie(self, row: int, key: Any) -> None:
        """Put ``row`` in one group with every other row that is tied to ``key``."""
        self._ties.append((row, self._first_with.setdefault(key, row)))

    def relate(self, rows: list[int]) -> None:
        """Versions of one example share a group, and any that has no label takes the first."""
        label = next((self.labels[row] for row in rows if self.labels[row] is not None), None)
        for row in rows:
            self.tie(row, ("versions", rows[0]))
            if self.labels[row] is None and self.data_rows[row] < 0:
                self.labels[row] = label

    def join_group(self, row: int, group: Any) -> None:
        whole = isinstance(group, float | np.floating) and float(group).is_integer()
        self.tie(row, ("group", str(int(group) if whole else group)))

    def name(self, row: int) -> str:
        source, index = self._places[row]
        return source.name(index)

    def inputs(self) -> Selection:
        sources = list(dict.fromkeys(source for source, _ in self._places))
        parts = np.array([sources.index(source) for source, _ in self._places])
        return Selection(sources, parts, np.array([index for _, index in self._places]))

    def groups(self) -> Array:
        links = coo_array((np.ones(len(self._ties)), np.array(self._ties).T), (len(self),) * 2)
        return connected_components(links, directed=False)[1].astype(np.int64)

    def _add(self, source: Examples, index: int, concept: str) -> int:
        digest, audited = self._digest(source, index), source is self.data
        counts = audited or source is self.check  # even if it repeats another
        if (twin := self._first_with.get(digest)) is not None and (audited or not counts):
            if not audited:
                return twin
            # Two patients may have the same record. Both count, but never across a split.
            self.problems.add("repeated", source.name(index), detail=f"as {self.name(twin)}")
        row = len(self)
        self.digests.append(digest)
        self.owners.append(concept)
        self._places.append((source, index))
        self.data_rows.append(index if audited else -1)
        label = source.label(index) if counts else None
        self.labels.append(as_set(label) if self._has_sets else label)
        self.tie(row, digest)
        if counts and source.groups is not None:
            self.join_group(row, source.groups[index])
        return row

    def _digest(self, source: Examples, index: int) -> str:
        if (source, index) in self._ahead:
            return self._ahead.pop((source, index))
        whose = f" (of concept {source.concept!r})" if source.concept else ""
        with user_code(f"Reading {source.name(index)}{whose}", "Check it and the preprocessing"):
            (digest,) = source.digests(np.array([index]))
        self._reads[source] = self._reads.get(source, 0) + 1
        if self._reads[source] <= REREAD and source.digests(np.array([index])) != [digest]:
            raise InputError(
                f"{source.name(index)} differs each time it is read. Use the transform for "
                "evaluation, with no random augmentation."
            )
        return digest
