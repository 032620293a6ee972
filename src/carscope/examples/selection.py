"""Rows drawn from one or more sets of examples, such as the audited ones and their edits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from carscope.errors import require_count
from carscope.examples.base import Examples
from carscope.examples.rows import joined_rows, rows_at
from carscope.examples.stacking import UnstackableError
from carscope.pytorch.batch import Batch
from carscope.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Selection:
    sources: Sequence[Examples]
    part: Array  # each row's source
    index: Array  # and its place there

    @classmethod
    def of(cls, examples: Examples) -> "Selection":
        return cls([examples], np.zeros(len(examples), dtype=int), np.arange(len(examples)))

    def __len__(self) -> int:
        return len(self.index)

    def take(self, rows: Any) -> "Selection":
        return Selection(self.sources, self.part[rows], self.index[rows])

    def source(self, row: int = 0) -> Examples:
        return self.sources[self.part[row]]

    def name(self, row: int) -> str:
        return self.source(row).name(int(self.index[row]))

    def described(self, row: int) -> str:
        """Its name, and whatever else helps the user to find it."""
        source = self.source(row)
        details = [f"of concept {source.concept!r}"] * bool(source.concept)
        details += source.details(int(self.index[row]))
        return self.name(row) + (f" ({', '.join(details)})" if details else "")

    def raw(self, row: int) -> Any:
        return self.source(row).read(int(self.index[row]))

    def chunks(self, size: int) -> Iterator[tuple[Array, Examples, Array]]:
        """Yield up to ``size`` rows of one source at a time, with their places there."""
        require_count("batch_size", size)
        for part in np.unique(self.part):
            rows = np.flatnonzero(self.part == part)
            for start in range(0, len(rows), size):
                chunk = rows[start : start + size]
                yield chunk, self.sources[part], self.index[chunk]

    def batches(self, size: int) -> Iterator[tuple[Array, Batch]]:
        """Yield each batch with its rows. Sources are not mixed, as each pads in its own way."""
        for rows, source, index in self.chunks(size):
            try:
                batch = source.batch(index)
            except UnstackableError as error:
                raise UnstackableError(error.shapes, self.take(rows).name) from None
            yield rows, batch

    def batch(self, rows: Any) -> Batch:
        """Make one batch of these rows, which must share a source."""
        ((_, batch),) = self.take(rows).batches(len(rows))
        return batch

    def selected(self) -> Any:
        """Put all the raw examples together, as ``Examples.select`` does."""
        chunks = [*self.chunks(len(self))]
        joined = joined_rows([source.select(index) for _, source, index in chunks])
        return rows_at(joined, np.argsort(np.concatenate([rows for rows, *_ in chunks])))

    def by_length(self) -> Array:
        """Order the rows so that a batch needs little padding."""
        lengths = np.zeros(len(self), int)
        for rows, source, index in self.chunks(len(self) or 1):
            lengths[rows] = source.lengths(index)
        return np.argsort(lengths, kind="stable")

    def trial_rows(self, count: int = 5) -> list[int]:
        """Choose rows from all over the first source, as neighbours may be alike."""
        rows = np.flatnonzero(self.part == self.part[0])
        return rows[np.linspace(0, len(rows) - 1, count).astype(int)].tolist()

    def trial_batch(self, count: int = 5) -> Batch:
        return self.batch(self.trial_rows(count))
