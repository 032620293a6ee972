"""What a scan left untested, in sentences. It imports little, as a repeated run must."""

from collections.abc import Iterable, Mapping
from typing import Any

from carscope.util.wording import listed


def by_reason(rows: Iterable[Mapping[str, Any]]) -> list[tuple[str, str]]:
    """For the table ``untested``: the names that share a reason, and that reason."""
    names: dict[str, list[str]] = {}
    for row in rows:
        fair = " (expected)" * (str(row.get("expected")) == "True")
        names.setdefault(row["detail"], []).append(row["untested"] + fair)
    return [(listed(some, 5), reason) for reason, some in names.items()]


def untested_lines(rows: Iterable[Mapping[str, Any]]) -> list[str]:
    return [f"Not tested: {names}. {reason}" for names, reason in by_reason(rows)]
