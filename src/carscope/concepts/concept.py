"""A concept as a user gives it: by examples, or by edits."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import Any

from carscope.concepts.edits import Edits
from carscope.examples.base import Examples


@dataclass(frozen=True, eq=False, repr=False)
class Concept:
    """A concept, given by examples with and without it, or by an edit that adds or removes it.

    Parameters
    ----------
    positives, negatives : examples in any form that ``audit`` takes its inputs in, or a boolean
        mask over those inputs. With no negatives, they are the rest of a mask, or else drawn from
        the audit's inputs. Or, alone, each input's value of a category, such as its site.
    groups : an id, such as a patient, for each positive and then each negative; or a pair of such
        lists; or, if ``paired``, one for each pair. The ids mean the same as the audit's.
    labels : the examples' classes, in the same layout.
    paired : each positive is the negative in the same place, with the concept added.
    add, remove : in place of examples, functions that take one audited example, before any
        preprocessing, and return it with the concept or without. Give either or both.
        ``carscope.edits`` has ready ones.
    causes_label : whether having the concept changes an example's true label. It decides whether
        unpaired sides are compared within each label. None judges that from the data.

    Examples
    --------
    >>> import carscope, torch
    >>> plain = torch.zeros(20, 3, 8, 8)
    >>> carscope.Concept(plain + 0.5, plain, paired=True).paired
    True
    >>> carscope.Concept(add=str.upper, remove=str.lower).add("quiet")
    'QUIET'
    """

    positives: Any = None
    negatives: Any = None
    _: KW_ONLY
    groups: Any = None
    labels: Any = None
    paired: bool = False
    add: Callable[[Any], Any] | None = None
    remove: Callable[[Any], Any] | None = None
    causes_label: bool | None = None

    def __repr__(self) -> str:
        if self.positives is None:
            return "<Concept by edit>"
        return f"<Concept by {'pairs' if self.paired else 'observation'}>"

    def edits(self, examples: Examples, *, whole: bool = False) -> Edits | None:
        """Its edits of these examples, if it has any. A repair asks for the ``whole`` of it."""
        if self.add is None and self.remove is None:
            return None
        return Edits([self.remove, self.add])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ReadyEdit(Concept):
    """One of ``carscope.edits``, which knows more of itself than its two functions show."""

    known: Edits

    def edits(self, examples: Examples, *, whole: bool = False) -> Edits:
        return self.known

    @classmethod
    def of(cls, edits: Edits) -> "ReadyEdit":
        remove, add = (None, None) if edits.values else edits.each
        return cls(add=add, remove=remove, known=edits)


class ScanMembers(Concept):
    """The examples that have a scan's finding. The scan compared them within classes."""
