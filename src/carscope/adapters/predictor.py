"""Anything that predicts, as a module whose one layer holds the features of its inputs."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import nn

from carscope.adapters.features import RawCollator
from carscope.adapters.onnx import is_session, run_session
from carscope.errors import InputError, unknown
from carscope.model.collating import Collator
from carscope.model.given import Given
from carscope.model.raw_examples import copied
from carscope.util.arrays import Array, as_numpy
from carscope.util.spelling import canonical
from carscope.util.wording import listed

LAYER = "inputs"
# The most informative first. An XGBoost Booster's predict takes only a DMatrix.
METHODS = ("predict_proba", "decision_function", "inplace_predict", "predict")
MOST_CLASSES = 20  # past this, whole numbers are quantities


class Predictor(nn.Module):
    def __init__(
        self,
        model: Any,
        preprocess: Callable[[Any], Any] | None,
        output: str = "",
        score: Callable[[Any], Any] | None = None,
    ) -> None:
        super().__init__()
        self.model, self.output, self.score = model, output, score
        vars(self)["preprocess"] = preprocess  # which may be a module, but is not a layer
        self.inputs, self.collator = nn.Identity(), RawCollator()
        self.method = next((name for name in METHODS if hasattr(model, name)), "")
        if not (self.method or is_session(model) or callable(model)) or isinstance(model, type):
            raise InputError(
                f"The model is a {type(model).__name__}. Pass a torch.nn.Module, a function, an "
                f"ONNX Runtime session, or a fitted object with {listed(METHODS[:2])} or predict."
            )
        known = getattr(model, "classes_", None)
        plain = known is not None and not np.ndim(known[0]) and score is None
        self.classes: list[str] = [*map(str, known)] if plain else []  # type: ignore[arg-type]
        self.labels: Sequence[Any] = ()  # the audit's, which may be all that names the classes
        # None until the first output shows whether it gives classes or numbers.
        self.gives_classes: bool | None = None

    @property
    def columns(self) -> list[str]:
        """Those of the table that it was fitted on, if it knows and gets the table itself."""
        names = getattr(self.model, "feature_names_in_", None)
        if names is None and hasattr(self.model, "feature_name"):  # a LightGBM Booster
            names = self.model.feature_name()
        names = getattr(self.model, "feature_names", None) if names is None else names
        unnamed = names is None or not len(names) or names[0] == "Column_0"
        return [] if unnamed or self.preprocess else [*map(str, names)]  # type: ignore[arg-type]

    def forward(self, features: torch.Tensor, given: Given) -> torch.Tensor:
        self.inputs(features)
        call = partial(run_session, self.model, self.output) if is_session(self.model) else None
        call = call or (getattr(self.model, self.method) if self.method else self.model)
        with torch.no_grad():
            found = call(self.prepared(copied(given.examples)))
            values = self._numbers(self.score(found) if self.score else self._chosen(found))
        return torch.tensor(values, dtype=torch.float64)

    def prepared(self, examples: Any) -> Any:
        preprocess: Any = self.preprocess
        if isinstance(preprocess, Collator):
            return {name: as_numpy(value) for name, value in preprocess(examples).kwargs.items()}
        if preprocess and isinstance(examples, list) and not isinstance(examples[0], str | Mapping):
            each = [*map(preprocess, examples)]  # images or audio
            stack: Any = torch.stack if torch.is_tensor(each[0]) else np.stack
            return stack(each) if hasattr(each[0], "shape") else each
        if preprocess:
            return preprocess(examples)
        if isinstance(examples, pd.DataFrame) and (names := self.columns):
            # LightGBM goes by position whatever the names, and writes spaces as underscores.
            own = {str(name).replace(" ", "_"): name for name in examples} | {
                n: n for n in examples
            }
            if missing := [name for name in names if name not in own]:
                raise unknown(
                    "column", missing[0], map(str, examples), where=", which the model takes"
                )
            return examples[[own[name] for name in names]]
        return examples

    def _chosen(self, found: Any) -> Any:
        if not self.output or is_session(self.model):
            return found
        members = found if isinstance(found, Mapping | pd.DataFrame) else dict(enumerate(found))
        named = {str(name): value for name, value in members.items()}
        if self.output not in named:
            raise unknown("output", self.output, named)
        return named[self.output]

    def _numbers(self, found: Any) -> Array:
        if isinstance(found, pd.DataFrame) and found.shape[1] > 1 and not self.classes:
            self.classes = [*map(str, found)]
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
        return self._one_hot(values[:, 0]) if self.gives_classes else values.astype(np.float64)

    def _names_classes(self, values: Array) -> bool:
        """Whether these outputs are classes, which then have names."""
        seen = {*map(canonical, values)}
        if self.method in METHODS[:2] or self.score:
            return False
        names = sorted({canonical(label): label for label in self.labels}.values())
        worded = any(isinstance(value, str) for value in values)
        if values.dtype.kind == "f" or not worded:
            whole = all(name.lstrip("-").isdecimal() for name in seen)
            few = len(self.classes or names) <= MOST_CLASSES or hasattr(self.model, "classes_")
            # A probability may be exactly 0 or 1 in a few examples.
            doubtful = values.dtype.kind == "f" and len(self.classes or names) <= 2
            if not (whole and few) or (doubtful and not hasattr(self.model, "classes_")):
                return False
        self.classes = self.classes or [*map(str, names)] or ["0", "1"] * (seen <= {"0", "1"})
        return worded or bool(self.classes)

    def _one_hot(self, values: Array) -> Array:
        places = {canonical(name): place for place, name in enumerate(self.classes)}
        if not any(name.lstrip("-").isdecimal() for name in places):
            places |= {str(place): place for place in range(len(self.classes))}
        if odd := [value for value in values.tolist() if canonical(value) not in places]:
            raise InputError(
                f"The model predicts {odd[0]!r}, which is not a known class. List them all in "
                "classes. If it predicts quantities, set task to regression."
            )
        return np.eye(len(self.classes))[[places[canonical(value)] for value in values]]
