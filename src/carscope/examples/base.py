"""What every kind of example can do."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from enum import StrEnum
from typing import Any, ClassVar, NamedTuple, Self, TypeAlias

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch import nn

from carscope.errors import InputError
from carscope.examples.rows import row_digests
from carscope.pytorch.batch import Batch, as_batch
from carscope.util.arrays import Array, as_numpy

Preprocess: TypeAlias = Callable[[Any], Any]
COLOURS = (1, 3)


class Collator(ABC):
    """A preprocessing step that makes a whole batch from raw examples."""

    spell: Callable[[list[int]], list[str]] | None = None  # token ids to text
    alone = False  # padding would change the model's output, so no two examples share a batch
    sample_rate: int | None = None  # if it takes audio

    @abstractmethod
    def __call__(self, examples: Any) -> Batch: ...


@dataclass(frozen=True)
class Recipient:
    """The model that examples are read for, as far as reading them depends on it."""

    module: nn.Module | None = None  # None for a model that takes raw examples, not tensors
    preprocess: Preprocess | None = None
    sequence_first: bool = False  # the module takes (time, examples, ...)
    classes: Sequence[str] = ()
    # What helps to read a Dataset's items: the audited inputs, for their collating function; any
    # labels that were given apart; how many members of an audited item the module took; and
    # whether the audited examples were read as pairs of texts.
    audited: Any = None
    labels: Any = None
    arguments: int = 0
    are_pairs: bool | None = None


class Form(StrEnum):
    """How a report shows an example."""

    IMAGE = "image"
    SERIES = "series"
    TABLE = "table"
    TEXT = "text"


class Shown(NamedTuple):
    """Two examples as texts, or else as an array to draw in that form."""

    texts: Sequence[str] = ("", "")
    form: Form | None = None
    values: Any = None


@dataclass(eq=False)
class Examples:
    """Raw examples, read on demand by position. A subclass overrides what its kind does otherwise.

    An edit gets one raw example. ``select`` gives several in the form in which the user gave them,
    and ``batch`` gives those as a PyTorch module's input.
    """

    count: int
    read: Callable[[int], Any]
    recipient: Recipient
    _: KW_ONLY
    name: Callable[[int], str] = "row {}".format
    labels: Any = None  # as given: names, indices, or a column for each output
    groups: Any = None
    concept: str = ""  # whose examples they are, if their names do not say
    read_many: Callable[[Array], Any] | None = None  # a faster ``select``
    read_label: Callable[[int], Any] | None = None  # if each example comes with its own
    classes: Sequence[str] = ()  # what the numbers among those labels stand for
    is_edited: bool = False

    has_columns: ClassVar[bool] = False  # ``as_table`` gives the columns that the user knows
    are_strings: ClassVar[bool] = False  # more of them may be given as strings

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> "Examples | None":
        """Read what a user gave, or return None if that is of another kind."""
        raise NotImplementedError

    def __len__(self) -> int:
        return self.count

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self.count:,} examples>"

    @property
    def bulk(self) -> bool:
        """Whether they are small, and cost much more when read one at a time."""
        return False

    @property
    def alone(self) -> bool:
        """Whether each needs a batch of its own."""
        return isinstance(preprocess := self.recipient.preprocess, Collator) and preprocess.alone

    @property
    def feature_names(self) -> Sequence[str]:
        """A name for each number of the module's input, if they are a table's columns."""
        return ()

    @property
    def are_labelled_by_content(self) -> bool:
        """A text or a record mostly is. A picture or a signal shows what had its label first."""
        return False

    def join(self, examples: list[Any]) -> Any:
        """Put raw examples together as the user gave them: in a list, an array or a DataFrame."""
        return examples

    def select(self, index: Array) -> Any:
        return self.read_many(index) if self.read_many else self.join([*map(self.read, index)])

    def as_given(self, selected: Any) -> Any:
        """Turn a selection back into the user's own type, if it is held in another."""
        return selected

    def tensors(self, selected: Any) -> Any:
        """Preprocess a selection into whatever ``as_batch`` takes."""
        preprocess = self.recipient.preprocess
        return preprocess(self.as_given(selected)) if preprocess else selected

    def collate(self, selected: Any, size: int) -> Batch:
        batch = as_batch(self.tensors(selected), size)
        return replace(batch, sequence_first=True) if self.recipient.sequence_first else batch

    def batch(self, index: Array) -> Batch:
        return self.collate(self.select(index), len(index))

    def label(self, index: int) -> Any:
        if self.labels is not None:
            return self.labels[index]
        return self.read_label(index) if self.read_label else None

    def digests(self, index: Array) -> list[str]:
        """Identify each example by what the model is given. Saved scans hold these digests."""
        if self.recipient.module is None:
            return row_digests(self.select(index))
        if not (batch := self.batch(index)).tensors():
            raise InputError(
                f"{self.name(index[0])} holds no tensor. Have the Dataset or the preprocess "
                "function return what the model takes."
            )
        if len(index) == 1:
            return [batch.digest()]
        return [batch.take(torch.tensor([row])).digest() for row in range(batch.size)]

    def quoted(self, index: Array) -> str:
        """What reports may quote of these examples, whatever the model sees of it."""
        return ""

    def replaced(self, count: int, read: Callable[[int], Any], name: Callable[[int], str]) -> Self:
        """Make other examples of this kind, such as edited ones, to be prepared in the same way."""
        unknown: dict[str, Any] = dict.fromkeys(("labels", "groups", "read_many", "read_label"))
        return replace(self, count=count, read=read, name=name, is_edited=True, **unknown)

    def are_same(self, first: Any, second: Any) -> bool:
        if isinstance(first, Image.Image):
            mode = second.mode if first.mode == second.mode else "RGBA"  # one has left its palette
            return first.convert(mode).tobytes() == second.convert(mode).tobytes()
        first, second = np.asarray(as_numpy(first)), np.asarray(as_numpy(second))
        return np.array_equal(first, second, equal_nan=first.dtype.kind == "f")

    def as_table(self, index: Array | None = None) -> pd.DataFrame | None:
        """Lay them out with a row for each, if they are dicts or vectors of one length."""
        places = range(self.count) if index is None else index
        first = as_numpy(self.read(places[0]))
        if isinstance(first, dict):
            rows = map(self.read, places)
            return pd.DataFrame([{k: np.asarray(v).tolist() for k, v in r.items()} for r in rows])
        if not isinstance(first, np.ndarray) or first.ndim != 1:
            return None
        vectors = [np.asarray(as_numpy(self.read(place))) for place in places]
        if any(vector.shape != first.shape for vector in vectors):
            return None
        return pd.DataFrame(np.stack(vectors)).infer_objects()

    def lengths(self, index: Array) -> Array:
        """Sizes to sort by, so that a batch needs little padding."""
        return np.zeros(len(index), int)

    def details(self, index: int) -> list[str]:
        """What helps a user to find an example, besides its name."""
        return []

    def shown(self, pair: list[Any]) -> Shown | None:
        """Show two raw examples, or return None to have the model's inputs shown."""
        return None

    def form_of(self, values: Array) -> Form | None:
        """Say how to show ``values``, the model's main input for one example, if it can be."""
        if values.dtype.kind != "f":
            return Form.TEXT if values.ndim == 1 else None
        if values.ndim == 3:
            return Form.IMAGE if {values.shape[0], values.shape[2]} & {*COLOURS} else None
        if values.ndim == 2:
            return Form.IMAGE if 8 <= values.shape[0] == values.shape[1] else Form.SERIES
        return Form.TABLE if values.ndim == 1 else None

    def tokens(self, ids: list[int]) -> list[str]:
        preprocess = self.recipient.preprocess
        spell = preprocess.spell if isinstance(preprocess, Collator) else None
        return [*map(str, spell(ids) if spell else ids)]


def copied(example: Any) -> Any:
    """A copy that an edit may change in place."""
    if isinstance(example, torch.Tensor):
        return example.detach().clone()  # deepcopy would copy all that it is a view of
    if isinstance(example, pd.Series):
        return example.copy()
    if isinstance(example, tuple):
        return getattr(example, "_make", tuple)(map(copied, example))
    if isinstance(example, Mapping):
        return {key: copied(member) for key, member in example.items()}
    return copy.deepcopy(example)
