"""Which studies a run asks for, and in what order."""

from collections.abc import Sequence

from carscope.errors import unknown
from carscope.util.discovery import all_studies

AUDIT_STUDIES = ("verdicts", "usage", "accuracy", "significance", "global", "attribution")


def audit_studies(asked: Sequence[str]) -> tuple[str, ...]:
    return in_order([asked] if isinstance(asked, str) else asked, AUDIT_STUDIES)


def needs_layers(studies: Sequence[str]) -> bool:
    return set(studies) != {"verdicts"}


def in_order(asked: Sequence[str], defaults: Sequence[str]) -> tuple[str, ...]:
    """Check the studies' names and put them in order. Usage brings the verdicts with it."""
    known = [*dict.fromkeys([*defaults, "verdicts", *all_studies()])]
    asked = asked or defaults
    if "usage" in asked:
        asked = ["verdicts", *asked]
    if "all" in asked:
        asked = [*known, *(study for study in asked if study != "all")]
    for study in asked:
        if study not in known:
            raise unknown("study", study, known)
    return tuple(study for study in known if study in asked)
