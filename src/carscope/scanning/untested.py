"""What a scan could not test. It is said first, and it passes no gate."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

import pandas as pd

from carscope.scanning.roles import FindingRole

COLUMNS = ["untested", "subject", "detail", "role"]


class Untested(NamedTuple):
    name: str
    subject: str  # as a candidate's, by which it may be expected
    detail: str  # why, and the remedy
    role: str = FindingRole.SUSPECT.value  # that it would have. Anything unknown could be one


def untested_table(gaps: Iterable[Untested], confirmed: Collection[str]) -> pd.DataFrame:
    """Tabulate the gaps, less any subject that was ``confirmed`` in another way."""
    table = pd.DataFrame(gaps, columns=COLUMNS, dtype="str")
    return table[~table["subject"].isin(confirmed)].drop_duplicates("untested", ignore_index=True)
