"""What a scan is told, beyond the model and its examples."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from carscope.errors import InputError
from carscope.scanning.terms import FAMILIES
from carscope.util.arrays import Array


@dataclass(frozen=True, eq=False)
class Hints:
    protected: Sequence[str] = ()  # columns of the inputs or the metadata
    families: Mapping[str, Sequence[str]] = field(default_factory=dict)  # more terms, by family
    vocabulary: Sequence[str] = ()  # more phrases to name the regions of photographs by
    subjects: Array | None = None  # a mask for each scanned image
    # Why each general model cannot be had. A scan that was made offline is thus not reused online.
    lacking: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, terms in self.families.items():
            are_words = not isinstance(terms, str) and all(
                isinstance(t, str) and t.strip() for t in terms
            )
            if not are_words or len({*terms}) < (1 if name in FAMILIES else 2):
                raise InputError(
                    f"The family {name!r} must be a list of two or more words or phrases, or add "
                    f"some to one of these: {', '.join(FAMILIES)}."
                )
