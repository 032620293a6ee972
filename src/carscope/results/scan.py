"""A finished scan."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.concept import Concept, ScanMembers
from carscope.results.result import Result
from carscope.scanning.stored import StoredScan
from carscope.scanning.untested import COLUMNS


class ScanResult(Result):
    """What ``scan`` found: ``findings``, their ``members``, and ``suspects`` to audit or repair.

    A scan tries only some cues, so it cannot clear a model. ``untested`` has those that it meant
    to try and could not.

    Examples
    --------
    >>> import carscope
    >>> texts = [f"Review {n}." + " Sent from my phone." * (n % 3 == 0) for n in range(200)]
    >>> model = lambda batch: [0.9 if "my phone" in text.lower() else 0.2 for text in batch]
    >>> scan = carscope.scan(model, texts)
    >>> [*scan.suspects], int(scan.members.sum().item())
    (['phrase "Sent from my phone."'], 67)
    """

    # Makes a concept of 1, 0 or NaN for each example. A scan that was loaded has only the mask.
    _concept_of: Callable[[Any], Concept] = ScanMembers

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each finding, the most harmful first and the expected last."""
        return self._stored.findings

    @property
    def untested(self) -> pd.DataFrame:
        """A row for whatever could not be tested, with the reason and remedy in ``detail``."""
        return self.tables.get("untested", pd.DataFrame(columns=[*COLUMNS, "expected"]))

    @cached_property
    def members(self) -> pd.DataFrame:
        """Whether each example (rows) has each finding (columns), of those that examples show."""
        return self._stored.members()

    @cached_property
    def suspects(self) -> dict[str, Concept]:
        """Each finding that is not expected, as its edit or else by its members."""

        def by_members(name: str) -> Concept:
            return self._concept_of(self.members[name].to_numpy(float, na_value=np.nan))

        names = [row.finding for row in self.findings.itertuples() if not row.expected]
        return {name: self._stored.edit(name) or by_members(name) for name in names}

    @cached_property
    def _stored(self) -> StoredScan:
        def read(name: str) -> Any:
            table = name.removeprefix("tables/").removesuffix(".csv")
            return self.tables[table] if table in self.tables else self._read(name)

        return StoredScan(self.manifest, read)
