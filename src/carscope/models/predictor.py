"""Anything that predicts, as a module whose one layer holds the features of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment
from sklearn.base import is_outlier_detector
from torch import nn

from carscope.errors import InputError, unknown
from carscope.examples.collating import Collator
from carscope.examples.raw_examples import copied
from carscope.examples.sparse import sparse_rows
from carscope.models import onnx
from carscope.models.categories import booster_categories, by_column, text_categories
from carscope.models.features import RawCollator
from carscope.models.onnx_graph import class_lists
from carscope.models.signatures import (
    TEXT,
    WHOLE,
    Signed,
    chosen_columns,
    fitted_columns,
    stated_types,
    with_types,
)
from carscope.pytorch.given import Given
from carscope.util.arrays import Array, as_numpy
from carscope.util.spelling import canonical
from carscope.util.wording import listed

LAYER = "inputs"
# The most informative first. An XGBoost Booster's predict takes only a DMatrix.
METHODS = ("predict_proba", "decision_function", "inplace_predict", "predict")
MOST_CLASSES = 20  # past this, whole numbers are quantities


class Predictor(nn.Module):
    """``methods`` are the model's, or an ONNX model's outputs. ``method`` is the one that is read.

    ``decider`` is the one that gives the model's own decisions, where another gives its scores.
    """

    def __init__(
        self,
        model: Any,
        preprocess: Callable[[Any], Any] | None,
        output: str = "",
        score: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        self.signed_columns = model.columns if isinstance(model, Signed) else []
        self.types = dict(model.types) if isinstance(model, Signed) else stated_types(model)
        model = model.model if isinstance(model, Signed) else model
        self.model, self.output, self.score = model, output, score
        vars(self)["preprocess"] = preprocess  # which may be a module, but is not a layer
        self.inputs, self.collator = nn.Identity(), RawCollator()
        self.methods, self.decider = _methods(model, output)
        if score:
            self.methods, self.decider = self.methods[:1], ""
        self.categories = {} if preprocess else booster_categories(model)
        self.sparse = False  # its examples were given as a sparse matrix
        self.quantities = False  # the task is regression
        # The audit's, which may be all that names the classes.
        self.listed_classes: Sequence[str] = ()
        self.labels: Sequence[Any] = ()
        self.classes: list[str] = []
        self.use(self.methods[0])

    def use(self, method: str) -> None:
        self.method, known = method, self._fitted_classes()
        if method == self.methods[0]:  # a later one keeps the names that the first has shown
            self.classes = [] if _are_sets(known) or self.score else [*map(str, known)]
        # None until the first output shows whether it gives classes or numbers.
        self.gives_classes: bool | None = None

    @property
    def returns(self) -> str:
        """What its method is known to give, as in the setting of that name."""
        if self.score:
            return "auto"
        if self.method == "decision_function":
            return "logits"
        known = self.method == "predict_proba" or len(self._fitted_classes())
        return "probabilities" if known else "auto"

    @property
    def columns(self) -> list[str]:
        """Those of the table that it was fitted on, if it knows and gets the table itself."""
        if self.preprocess:
            return []
        return [*self.signed_columns] or fitted_columns(self.model)

    def takes_text(self, column: str) -> bool:
        """Whether the model was fitted on strings there, even if they look like numbers."""
        if self.preprocess:
            return False
        known = self.categories.get(column) or self.categories.get(column.replace(" ", "_"))
        return (
            self.types.get(column) == TEXT
            or bool(known and isinstance(known[0], str))
            or (onnx.is_session(self.model) and onnx.takes_text(self.model, column))
            or column in text_categories(self.model)
        )

    def forward(self, features: torch.Tensor, given: Given) -> torch.Tensor:
        self.inputs(features)
        returned = self.scores(given.examples)
        with torch.no_grad():
            values = self._numbers(self.score(returned) if self.score else self._chosen(returned))
        return torch.tensor(values, dtype=torch.float64)

    def scores(self, examples: Any) -> Any:
        return self._call(self.method, examples)

    def decisions(self, examples: Any) -> Array:
        """A class for each example or, from a multi-label model, whether it has each label."""
        decided, known = np.asarray(as_numpy(self._call(self.decider, examples))), self._all_classes
        if _are_sets(known):
            if self.output:
                return decided[:, int(self.output)]
            return decided == np.array([classes[-1] for classes in known])
        return decided[:, 0] if decided.shape[1:] == (1,) else decided

    def learn_classes(self, scores: Array, decided: Array) -> None:
        """Name the columns of ``scores`` after the model's decisions, if it gives no list."""
        scores = scores if scores.shape[1] > 1 else np.column_stack([-scores, scores])
        width, seen = scores.shape[1], pd.unique(decided.ravel()).tolist()
        if self.classes or decided.ndim > 1:
            return
        stated = class_lists(self.model) if onnx.is_session(self.model) else ()
        names = next((each for each in stated if len(each) == width and {*seen} <= {*each}), [])
        if not names and len(seen) == width and not {*seen} <= {*range(width)}:
            means = [scores[decided == name].mean(axis=0) for name in seen]
            names = [seen[n] for n in linear_sum_assignment(np.transpose(means), maximize=True)[1]]
        self.classes = [*map(str, names)] if names != [*range(width)] else []

    def selected(self, examples: Any) -> Any:
        """Of a table, the model's columns, in its order and with its types."""
        if self.types.get(WHOLE, "").startswith("float") and not (self.preprocess or self.sparse):
            return np.asarray(examples, self.types[WHOLE])
        if self.preprocess or not isinstance(examples, pd.DataFrame):
            return examples
        table = chosen_columns(examples, names) if (names := self.columns) else examples
        return with_types(table, self.types, by_column(self.categories, table))

    def keep_categories_in(self, table: pd.DataFrame) -> None:
        """A pipeline's step may make categories of a column, such as bands, under the same name."""
        self.categories = {
            name: known
            for name, known in self.categories.items()
            if any(table[column].isin(known).any() for column in by_column({name: known}, table))
        }

    def prepared(self, examples: Any) -> Any:
        preprocess: Any = self.preprocess
        if self.sparse:
            examples = sparse_rows(np.asarray(examples))
        if isinstance(preprocess, Collator):
            return {name: as_numpy(value) for name, value in preprocess(examples).kwargs.items()}
        if preprocess and isinstance(examples, list) and not isinstance(examples[0], str | Mapping):
            each = [*map(preprocess, examples)]  # images or audio
            stack: Any = torch.stack if torch.is_tensor(each[0]) else np.stack
            return stack(each) if hasattr(each[0], "shape") else each
        return preprocess(examples) if preprocess else self.selected(examples)

    @property
    def _all_classes(self) -> Any:
        known = getattr(self.model, "classes_", None)
        return () if known is None else known

    def _fitted_classes(self) -> Any:
        known = self._all_classes
        if _are_sets(known) and self.output.isdecimal():
            return known[min(int(self.output), len(known) - 1)]
        detects = hasattr(self.model, "__sklearn_tags__") and is_outlier_detector(self.model)
        return [-1, 1] if detects and not self.quantities else known

    def _call(self, method: str, examples: Any) -> Any:
        with torch.no_grad():
            prepared = self.prepared(copied(examples))
            if onnx.is_session(self.model):
                return onnx.run_session(self.model, method, prepared)
            return (getattr(self.model, method) if method else self.model)(prepared)

    def _chosen(self, found: Any) -> Any:
        if not self.output or onnx.is_session(self.model):
            return found
        members = found if isinstance(found, Mapping | pd.DataFrame) else dict(enumerate(found))
        named = {str(name): value for name, value in members.items()}
        if self.output not in named:
            raise unknown("output", self.output, named)
        return named[self.output]

    def _numbers(self, found: Any) -> Array:
        if isinstance(found, pd.DataFrame) and found.shape[1] > 1:
            found = found.rename(columns=str)
            self.classes = self.classes or [*found]
            found = found[self.classes] if sorted({*found}) == sorted(self.classes) else found
        if self.method == "predict_proba" and isinstance(found, list) and np.ndim(found[0]) == 2:
            if any(part.shape[1] != 2 for part in found):  # one array for each output
                raise InputError(
                    "The model has several sets of classes. Set output to one's position."
                )
            found = np.column_stack([part[:, 1] for part in found])
        nested = isinstance(found, Mapping | tuple) or (
            isinstance(found, list) and isinstance(found[0], Mapping)
        )
        values = np.asarray(None if nested else as_numpy(found))
        if not values.ndim or values.ndim > 2:
            raise InputError(
                f"The model returns a {type(found).__name__} that is not one row an example. Set "
                "output to the part that is, or pass score, a function that makes the rows."
            )
        values = values.reshape(len(values), -1)
        if self.gives_classes is None:
            self.gives_classes = values.shape[1] == 1 and self._names_classes(values[:, 0])
        if self.gives_classes:
            return one_hot(values[:, 0], self.classes)
        return values.astype(np.float64)

    def _names_classes(self, values: Array) -> bool:
        """Whether these outputs are classes, which then have names."""
        seen, known = {*map(canonical, values)}, self.classes or [*self.listed_classes]
        if self.method in METHODS[:2] or self.score or self.quantities:
            return False
        names = sorted({canonical(label): label for label in self.labels}.values())
        worded = any(isinstance(value, str) for value in values)
        if values.dtype.kind == "f" or not worded:
            whole = all(name.lstrip("-").isdecimal() for name in seen)
            certain = hasattr(self.model, "classes_") or self.method == self.decider != ""
            few = len(known or names) <= MOST_CLASSES or certain
            # A probability may be exactly 0 or 1 in a few examples.
            doubtful = values.dtype.kind == "f" and len(known or names) <= 2
            if not (whole and few) or (doubtful and not certain):
                return False
        self.classes = known or [*map(str, names)] or ["0", "1"] * (seen <= {"0", "1"})
        return worded or bool(self.classes)


def one_hot(decided: Array, classes: Sequence[str]) -> Array:
    """Decisions are classes' names or, unless those are numbers, their positions."""
    places = {canonical(name): place for place, name in enumerate(classes)}
    if not any(name.lstrip("-").isdecimal() for name in places):
        places |= {str(place): place for place in range(len(classes))}
    places |= {name: place for place, name in enumerate(classes)}
    found = [places.get(str(value), places.get(canonical(value))) for value in decided.tolist()]
    if None in found:
        raise InputError(
            f"The model predicts {decided.tolist()[found.index(None)]!r}, which is not a known "
            "class. List them all in classes. If it predicts quantities, set task to regression."
        )
    return (np.array(found)[:, None] == np.arange(len(classes))).astype(np.float64)


def _are_sets(classes: Any) -> bool:
    """Whether the model has several outputs, each with classes of its own."""
    return bool(len(classes) and np.ndim(classes[0]))


def _methods(model: Any, output: str) -> tuple[list[str], str]:
    """Those that may be read, and the one that decides. An ``output`` is of the first alone."""
    if onnx.is_session(model):
        methods, decider = [onnx.scores_output(model, output)], onnx.label_output(model)
    else:
        methods = [name for name in METHODS[:2] if hasattr(model, name)]
        decider = next((name for name in METHODS[2:] if hasattr(model, name)), "")
        if not (methods or decider or callable(model)) or isinstance(model, type):
            raise InputError(
                f"The model is a {type(model).__name__}. Pass a torch.nn.Module, a function, an "
                f"ONNX Runtime session, or a fitted object with {listed(METHODS[:2])} or predict."
            )
    methods = [*dict.fromkeys([*methods, *filter(None, [decider])])] or [""]
    return methods[:1] if output else methods, decider if methods[1:] else ""
