"""A case's examples and splits, and what its model is trained from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from typing import Any

import numpy as np
from torch import nn

from carscope.config.params import TrainParams
from carscope.examples.base import Examples, Form, Recipient
from carscope.examples.dataset import AuditDataset
from carscope.examples.selection import Selection
from carscope.util.arrays import Array


class Split(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    CONCEPTS = 3  # if there is one, concept sets are fitted on it and not on the training split
    RESAMPLED = 4  # made from training rows to balance the classes, and used only for training
    CONCEPT_TEST = 5  # if there is one, it and not the test split gives the hold-out sets
    EDITED = 6  # versions of test examples, which only verdicts use


NO_LABEL = -1


@dataclass(frozen=True)
class Origin:
    """Facts about a case's data that are known only after reading it. They override the case's."""

    title: str = ""
    credit: str = ""
    marks: tuple[str, ...] = ()  # "simulated" or "subset", shown wherever the results are
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class CaseData:
    """Labelled examples, each identified by its row."""

    values: Any  # an array as stored, often of bytes or token ids; or Photographs
    full_scale: float  # the stored value that the model sees as 1
    labels: Array
    splits: Array
    classes: tuple[str, ...]
    groups: Array | None = None  # a number for each row, shared by a patient's rows
    kind: str = ""  # "series", "table" or "text", where the shape does not say
    features: tuple[str, ...] = ()  # a table's columns, or a text's vocabulary
    network_arguments: Mapping[str, Any] = field(default_factory=dict)
    # The rest is stored apart, and is set only as a case returns it.
    origin: Origin = Origin()
    start: Mapping[str, Array] = field(default_factory=dict)  # weights to start training from
    scenery: Any = None
    # By concept: the rows with it, and their twins without it.
    pairs: Mapping[str, Array] = field(default_factory=dict)

    def rows(self, *splits: Split) -> Array:
        return np.flatnonzero(np.isin(self.splits, splits))

    def concept_rows(self) -> Array:
        """The rows that concept sets are drawn from."""
        reserved = self.rows(Split.CONCEPTS)
        return reserved if len(reserved) else self.rows(Split.TRAIN)

    def holdout_rows(self) -> Array:
        reserved = self.rows(Split.CONCEPT_TEST)
        return reserved if len(reserved) else self.rows(Split.TEST)

    def inputs(self, rows: Array, *, augmented: bool = False) -> Array:
        """Give these rows as the model takes them. Only photographs are ever ``augmented``."""
        varies = augmented and hasattr(self.values, "augmented")
        values = self.values.augmented(rows) if varies else self.values[rows]
        if self.kind == Form.TEXT:
            return values[:, : (values != 0).sum(axis=1).max()].astype(np.int64)
        return values.astype(np.float32) / np.float32(self.full_scale)

    def with_resampled(self, values: Array, labels: Array) -> "CaseData":
        groups = self.groups
        if groups is not None:
            groups = np.concatenate([groups, groups.max() + 1 + np.arange(len(labels))])
        return replace(
            self,
            values=np.concatenate([self.values, values.astype(self.values.dtype)]),
            labels=np.concatenate([self.labels, labels]),
            splits=np.concatenate([self.splits, np.full(len(labels), Split.RESAMPLED, np.int8)]),
            groups=groups,
        )

    def dataset(self) -> AuditDataset:
        count = len(self.labels)
        source = CaseExamples(count, lambda _: None, Recipient(), read_many=self.inputs, data=self)
        labels = np.eye(len(self.classes), dtype=np.float32)[self.labels]
        labels[self.labels == NO_LABEL] = np.nan
        groups = np.arange(count) if self.groups is None else self.groups
        scored, drawable = self.rows(Split.TEST), self.concept_rows()
        return AuditDataset(Selection.of(source), scored, self.classes, labels, groups, drawable)


@dataclass(eq=False, repr=False, kw_only=True)
class CaseExamples(Examples):
    """A case's examples are stored ready for its network, so there are no raw ones to edit."""

    data: CaseData

    @property
    def feature_names(self) -> Sequence[str]:
        return self.data.features

    @property
    def are_labelled_by_content(self) -> bool:
        return self.data.kind in (Form.TEXT, Form.TABLE)

    def form_of(self, values: Array) -> Form | None:
        return Form(self.data.kind) if self.data.kind else super().form_of(values)

    def tokens(self, ids: list[int]) -> list[str]:
        return [self.data.features[token] for token in ids]


@dataclass(frozen=True)
class Recipe:
    """How a case's model was trained, for the studies that train another."""

    build: Callable[[], nn.Module]
    examples: CaseData
    params: TrainParams
    device: str
