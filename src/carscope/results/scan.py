"""A finished scan."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from carscope.concepts.concept import Concept, ScanMembers
from carscope.results.result import Result
from carscope.scanning import protected, weak_spots
from carscope.scanning.roles import FindingRole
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
        """A row for each finding, by ``role`` and then by harm, with the expected last."""
        return self._stored.findings

    @property
    def untested(self) -> pd.DataFrame:
        """A row for whatever could not be tested, with the reason and remedy in ``detail``."""
        return self.tables.get("untested", pd.DataFrame(columns=[*COLUMNS, "expected"]))

    @cached_property
    def members(self) -> pd.DataFrame:
        """Whether each example (rows) has each finding (columns), of those that examples show."""
        return self._stored.members()

    @property
    def weak_spots(self) -> pd.DataFrame:
        """A row for each slice on which the model is clearly worse, by some ``measure``."""
        return self.tables.get(
            "weak_spots", pd.DataFrame(columns=[*weak_spots.COLUMNS, "expected"])
        )

    @property
    def protected(self) -> pd.DataFrame:
        """A row for each value of a protected attribute: its effects, and its gaps in errors."""
        return self.tables.get("protected", pd.DataFrame(columns=protected.COLUMNS))

    @property
    def harmless(self) -> pd.DataFrame:
        """A row for each cue that was tested, and whose whole interval is below the bound."""
        rejected = self.tables.get("rejected", self.findings.head(0))
        is_harmless = rejected.get("harmless", pd.Series(False, rejected.index)).astype(bool)
        return (
            rejected[is_harmless].drop(columns="harmless", errors="ignore").reset_index(drop=True)
        )

    @cached_property
    def suspects(self) -> dict[str, Concept]:
        """The concept of each finding that there is a reason to object to, unless expected."""
        rows = self.findings[self.findings["role"] == FindingRole.SUSPECT].itertuples()
        return {row.finding: self.concept(row.finding) for row in rows if not row.expected}

    def concept(self, name: str) -> Concept:
        """Give any finding as its edit, or else by its members. ``name`` may be its subject."""
        name = self._stored.finding_named(name)
        if edit := self._stored.edit(name):
            return edit
        return self._concept_of(self.members[name].to_numpy(float, na_value=np.nan))

    @cached_property
    def _stored(self) -> StoredScan:
        def read(name: str) -> Any:
            table = name.removeprefix("tables/").removesuffix(".csv")
            return self.tables[table] if table in self.tables else self._read(name)

        return StoredScan(self.manifest, read)
