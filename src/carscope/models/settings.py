"""How to read a model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from carscope.models.signatures import Signed
from carscope.models.structured import ReadyScore
from carscope.util.spelling import folded


@dataclass(frozen=True)
class ModelSettings:
    """What the user says of a model. Its kind, and then trial passes, decide what is on auto."""

    layers: Sequence[str] = ()
    pooling: str | Mapping[str, str] = "auto"
    classes: Sequence[str] = ()
    task: str = "auto"
    returns: str = "auto"
    output: str = ""
    choices: Sequence[str] | None = None
    chat: bool | None = None
    token: Sequence[str] = ()
    score: Callable[..., Any] | ReadyScore | None = None
    stated_classes: Sequence[str] = ()  # as the model, or the library that built it, names them
    label_columns: Sequence[str] = ()  # the names of the labels' columns, if there are several
    sequence_first: bool = False
    signed: Signed | None = None  # if it was saved with a signature

    def with_defaults(
        self, classes: Sequence[str] = (), task: str = "auto", returns: str = "auto"
    ) -> "ModelSettings":
        return replace(
            self,
            stated_classes=self.stated_classes or classes,
            task=task if self.task == "auto" else self.task,
            returns=returns if self.returns == "auto" else self.returns,
        )


def is_reordering(names: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether ``names`` put one of the ``classes`` in another place, and so do not rename them."""
    theirs, ours = [*map(folded, names)], [*map(folded, classes)]
    if ours == [*map(str, range(len(ours)))] and sorted(theirs) != sorted(ours):
        return False  # positions are no names, and a user may count from 1
    moved = [(name, at) for name, at in zip(theirs, ours, strict=False) if name != at]
    return bool({name for name, _ in moved} & {at for _, at in moved})
