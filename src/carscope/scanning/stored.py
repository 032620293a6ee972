"""Reading a finished scan's findings back, as edits and as sets of examples."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import pandas as pd

from carscope.concepts.concept import Concept
from carscope.errors import InputError, unknown
from carscope.scanning.recipes import EditRecipe
from carscope.scanning.roles import FindingRole
from carscope.util.arrays import Array

STAMPS = "stamps.safetensors"
NO_ROLE = "The scan is from before findings had roles, when each one was a suspect."
EFFECT = ["effect", "effect_low", "effect_high"]
FIRST_COLUMNS = ["finding", "role", "why", "kind", "label", *EFFECT, "q_value", "status"]


class StoredScan:
    def __init__(self, manifest: Mapping[str, Any], read: Callable[[str], Any]) -> None:
        """Open a scan by its manifest. ``read`` gives a file of the output folder, by its name."""
        self._files, self._read, self.examples = manifest["files"], read, manifest["examples"]

    @cached_property
    def findings(self) -> pd.DataFrame:
        if "tables/findings.csv" not in self._files:
            return pd.DataFrame(columns=[*FIRST_COLUMNS, "subject", "expected", "number"])
        table = self._read("tables/findings.csv")
        return (
            table if "role" in table else table.assign(role=FindingRole.SUSPECT.value, why=NO_ROLE)
        )

    @cached_property
    def members_table(self) -> pd.DataFrame:
        return self._private("tables/members.csv")

    def members(self) -> pd.DataFrame:
        """Give a row for each of the user's examples. It is empty for any that was not scanned."""
        table = self.members_table.set_index("position").rename_axis(None)
        names = {f"finding_{row.number}": row.finding for row in self.findings.itertuples()}
        members = table.filter(list(names)).rename(columns=names).sort_index()
        if len(members) == self.examples:
            return members
        return members.astype("boolean").reindex(range(self.examples))

    def finding_named(self, name: str, where: str = "") -> str:
        """Look a finding up by its name, or else by its subject."""
        names = self.findings["finding"]
        for matches in (names[names == name], names[self.findings["subject"] == name]):
            if len(matches):
                return matches.iloc[0]
        raise unknown("finding", name, names, where=where)

    def edit(self, finding: str) -> Concept | None:
        row = self.findings.set_index("finding").loc[finding]
        if not row["edit"]:
            return None
        recipe = EditRecipe.read(row["edit"]).with_arrays(row["number"], lambda n: self._stamps[n])
        return recipe.whole().concept()

    @cached_property
    def _stamps(self) -> Mapping[str, Array]:
        return self._private(STAMPS)

    def _private(self, name: str) -> Any:
        if name not in self._files:
            raise InputError(
                "This scan kept its examples out of MLflow, as show_examples was false. Use its "
                "output folder instead."
            )
        return self._read(name)
