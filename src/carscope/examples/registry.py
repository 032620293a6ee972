"""Adding examples to an audit's dataset, and finding duplicates and groups among them."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from carscope.concepts.concept import Data
from carscope.errors import InputError, user_code
from carscope.examples.problems import Problems
from carscope.pytorch.batch import Batch, Inputs, Source, UnreadableError
from carscope.util.arrays import Array, as_numpy

REREAD = 16  # examples a source, to catch even a random flip
AHEAD, COMPARED = 1024, 4  # examples read at once; those of them that are also read alone


class ExampleRegistry:
    def __init__(self, data: Data, problems: Problems) -> None:
        self.data, self.problems = data, problems
        self.check: Data | None = None  # a repair's second data set, whose examples all count too
        self.digests: list[str] = []
        self.owners: list[str] = []  # the concept that first asked for each
        self.labels: list[Any] = []
        self.data_rows: list[int] = []  # -1 for examples from elsewhere
        self._places: list[tuple[Source, int]] = []
        self._known: dict[tuple[Source, int], int | None] = {}
        self._first_with: dict[Any, int] = {}  # a digest or a group's id, to a row
        self._ties: list[tuple[int, int]] = []
        self._reads: dict[Source, int] = {}
        self._ahead: dict[tuple[Source, int], str] = {}  # digests

    def __len__(self) -> int:
        return len(self.digests)

    def read_ahead(self, source: Source, indices: Sequence[int]) -> None:
        """Read in large batches what will be admitted, if that gives what single reads give."""
        new = [index for index in indices if (source, index) not in self._known]
        for start in range(0, len(new) * source.bulk, AHEAD):
            chunk = new[start : start + AHEAD]
            try:
                batch = source.load(np.array(chunk))
                digests = batch.digests()
                tried = range(0, len(chunk), -(-len(chunk) // COMPARED))
                if not batch.tensors() or any(
                    source.load(np.array([chunk[n]])).digest() != digests[n] for n in tried
                ):
                    return
            except Exception:  # it recurs in a single read, which can name the example
                return
            self._ahead |= {(source, i): own for i, own in zip(chunk, digests, strict=True)}

    def admit(self, source: Source, index: int, concept: str = "") -> int | None:
        """The example's row, or None if it cannot be read."""
        if (source, index) not in self._known:
            try:
                self._known[source, index] = self._add(source, index, concept)
            except UnreadableError as error:
                self.problems.add("unreadable", source.name(index), concept, str(error))
                self._known[source, index] = None
        return self._known[source, index]

    def digests_of(self, source: Source, indices: Sequence[int]) -> list[str]:
        """Without admitting them. That of an example which cannot be read is empty."""

        def digest(index: int) -> str:
            if (source, index) in self._known:
                return "" if (row := self._known[source, index]) is None else self.digests[row]
            return self._ahead.pop((source, index), "") or self._read(source, index).digest()

        self.read_ahead(source, indices)
        return [*map(digest, indices)]

    def require_some(self) -> None:
        if not self.digests:
            _, _, example, reason = self.problems.rows[-1]
            raise InputError(f"None of the examples can be read. {example}: {reason}")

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

    def inputs(self) -> Inputs:
        sources = list(dict.fromkeys(source for source, _ in self._places))
        parts = np.array([sources.index(source) for source, _ in self._places])
        return Inputs(sources, parts, np.array([index for _, index in self._places]))

    def groups(self) -> Array:
        links = coo_array((np.ones(len(self._ties)), np.array(self._ties).T), (len(self),) * 2)
        return connected_components(links, directed=False)[1].astype(np.int64)

    def _add(self, source: Source, index: int, concept: str) -> int:
        batch = None if (source, index) in self._ahead else self._read(source, index)
        digest = batch.digest() if batch else self._ahead.pop((source, index))
        audited = source is self.data.source
        data = next((own for own in (self.data, self.check) if own and own.source is source), None)
        if (twin := self._first_with.get(digest)) is not None and (audited or not data):
            if not audited:
                return twin
            # Two patients may have the same record. Both count, but never across a split.
            self.problems.add("repeated", source.name(index), detail=f"as {self.name(twin)}")
        row = len(self)
        self.digests.append(digest)
        self.owners.append(concept)
        self._places.append((source, index))
        self.data_rows.append(index if audited else -1)
        self.labels.append(_label(data, batch, index) if data else None)
        self.tie(row, digest)
        if data and data.groups is not None:
            self.join_group(row, data.groups[index])
        return row

    def _read(self, source: Source, index: int) -> Batch:
        whose = f" (of concept {source.concept!r})" if source.concept else ""
        with user_code(f"Reading {source.name(index)}{whose}", "Check it and the preprocessing"):
            batch = source.load(np.array([index]))
        if not batch.tensors():
            raise InputError(
                f"{source.name(index)} holds no tensor. Have the Dataset or the preprocess "
                "function return what the model takes."
            )
        self._reads[source] = self._reads.get(source, 0) + 1
        if (
            self._reads[source] <= REREAD
            and source.load(np.array([index])).digest() != batch.digest()
        ):
            raise InputError(
                f"{source.name(index)} differs each time it is read. Use the transform for "
                "evaluation, with no random augmentation."
            )
        return batch


def _label(data: Data, batch: Batch | None, index: int) -> Any:
    if data.labels is not None:
        return data.labels[index]
    return None if batch is None or batch.labels is None else as_numpy(batch.labels)[0]
