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
    """What ``scan`` found: ``findings``, their ``members``, and ``suspects`` to audit or repair."""

    # Makes a concept of 1, 0 or NaN for each example. A scan that was loaded has only the mask.
    concept_of: Callable[[Any], Concept] = ScanMembers

    @property
    def findings(self) -> pd.DataFrame:
        """A row for each, the most harmful first and the expected last."""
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

        def concept(name: str) -> Concept:
            return self._stored.edit(name) or self.concept_of(
                self.members[name].to_numpy(float, na_value=np.nan)
            )

        return {
            row.finding: concept(row.finding)
            for row in self.findings.itertuples()
            if not row.expected
        }

    @cached_property
    def _stored(self) -> StoredScan:
        def read(name: str) -> Any:
            table = name.removeprefix("tables/").removesuffix(".csv")
            return self.tables[table] if table in self.tables else self._read(name)

        return StoredScan(self.manifest, read)
