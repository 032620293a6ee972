"""Whether there is a reason to object to a cue. Using one is no fault in itself."""

from enum import StrEnum
from typing import NamedTuple


class FindingRole(StrEnum):
    """In the order in which findings are listed."""

    SUSPECT = "suspect"  # the examples have it, and there is a reason to object
    RELIED_ON = "relied_on"  # they have it, and we know of no such reason
    FRAGILE = "fragile"  # no example has it


class Grounds(NamedTuple):
    role: FindingRole
    why: str  # a sentence that the model's owner can check

    @property
    def rank(self) -> int:
        return [*FindingRole].index(self.role)

    @property
    def accuse(self) -> bool:
        return self.role is FindingRole.SUSPECT


def suspect(why: str) -> Grounds:
    return Grounds(FindingRole.SUSPECT, why)


def relied_on(what: str) -> Grounds:
    return Grounds(FindingRole.RELIED_ON, f"It is {what}, and we know of no reason to object.")


UNSEEN = Grounds(
    FindingRole.FRAGILE, "No example is known to have it, but it would move the model."
)
SEEN_FAULT = suspect("It is a matter of how an example was recorded, and some of them have it.")
ONLY_PASTED = Grounds(
    FindingRole.FRAGILE,
    "A pasted piece of it moves the model, but the examples that have it show no such effect.",
)
