"""A model that is given raw examples and returns scores or classes. It has no layers.

Its regions are fitted on the features of its inputs, which stand in for a layer.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from scipy.optimize import linear_sum_assignment

from carscope.errors import InputError, unknown
from carscope.examples.base import Collator, Examples, copied
from carscope.examples.selection import Selection
from carscope.models import categories, identity
from carscope.models.base import ContradictionError, Model, OutputSample
from carscope.models.decisions import are_decisions, one_hot
from carscope.models.features import Scales, features, has_regions, scales_of
from carscope.models.passes import DEPENDS_ON_BATCH, OUTPUT, Results, require_alike
from carscope.models.processors import collator_of
from carscope.models.settings import ModelSettings
from carscope.models.signatures import (
    TEXT,
    WHOLE,
    chosen_columns,
    fitted_columns,
    stated_types,
    with_types,
)
from carscope.models.structured import ReadyScore
from carscope.pytorch.batch import tensor_bytes
from carscope.pytorch.devices import exact_arithmetic
from carscope.pytorch.precision import FULL_PRECISION
from carscope.util.arrays import Array, as_numpy
from carscope.util.file_reads import model_at_work
from carscope.util.spelling import canonical

LAYER = "inputs"
MOST_CLASSES = 20  # past this, whole numbers are quantities
BULK_BATCH, SAMPLED = 4096, 256  # examples
MARGINS = (
    "The model's decision_function was read as logits. The flips are exact, but the size of an "
    "effect depends on that scale."
)


@dataclass(eq=False, repr=False)
class Predictor(Model):
    """A plain function. Subclasses have ``methods`` to read, and ``method`` is the one that is.

    ``decider`` is the one that gives the model's own decisions, where another gives its scores.
    """

    model: Any
    methods: Sequence[str] = ("",)
    decider: str = ""
    method: str = ""
    # Learned from the audited examples, and from its first outputs.
    as_given: Callable[[Any], Any] = field(default=lambda selected: selected)
    scales: Scales | None = None
    labels: Sequence[Any] = ()
    tree_categories: dict[str, list[Any]] = field(default_factory=dict)  # by column
    gives_classes: bool | None = None  # and not numbers

    has_layers = False

    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        return cls.reading(model, preprocess, settings, [], "") if callable(model) else None

    @classmethod
    def reading(
        cls, model: Any, preprocess: Any, settings: ModelSettings, scorers: list[str], decider: str
    ) -> Self:
        """``scorers`` are its methods that give scores. An ``output`` is of the first alone."""
        if isinstance(settings.score, ReadyScore):
            raise InputError("The ready scores read a PyTorch model's output. Pass a function.")
        methods = [*dict.fromkeys([*scorers, *filter(None, [decider])])] or [""]
        decider = decider if methods[1:] and not settings.score else ""
        methods = methods[:1] if settings.output or settings.score else methods
        collator = collator_of(preprocess, {})
        return next(cls(model, methods, decider, settings=settings, preprocess=collator).readings())

    def call(self, method: str, prepared: Any) -> Any:
        return (getattr(self.model, method) if method else self.model)(prepared)

    @property
    def original(self) -> Any:
        return self.model

    @property
    def fitted_classes(self) -> Sequence[Any]:
        """The classes that it says it has."""
        return ()

    @property
    def returns(self) -> str:
        """What its method is known to give, as in the setting of that name."""
        return "auto"

    @property
    def types(self) -> Mapping[str, str]:
        return self.settings.signed.types if self.settings.signed else stated_types(self.model)

    @property
    def columns(self) -> list[str]:
        """Those of the table that it was fitted on, if it knows and gets the table itself."""
        signed = self.settings.signed.columns if self.settings.signed else []
        return [] if self.preprocess else signed or fitted_columns(self.model)

    def takes_text(self, column: str) -> bool:
        """Whether it was fitted on strings there, even if they look like numbers."""
        trees = self.tree_categories
        known = trees.get(column) or trees.get(column.replace(" ", "_"))
        return not self.preprocess and (
            self.types.get(column) == TEXT
            or bool(known and isinstance(known[0], str))
            or column in categories.text_categories(self.model)
        )

    def selected(self, examples: Any) -> Any:
        """Take a table's columns in the model's order, and with its types."""
        if self.types.get(WHOLE, "").startswith("float"):
            return np.asarray(examples, self.types[WHOLE])
        if not isinstance(examples, pd.DataFrame):
            return examples
        table = chosen_columns(examples, names) if (names := self.columns) else examples
        return with_types(table, self.types, categories.by_column(self.tree_categories, table))

    def prepared(self, examples: Any) -> Any:
        if (preprocess := self.preprocess) is None:
            return self.as_given(self.selected(examples))
        if isinstance(preprocess, Collator):
            return {name: as_numpy(value) for name, value in preprocess(examples).kwargs.items()}
        if isinstance(examples, list) and not isinstance(examples[0], str | Mapping | tuple):
            each = [*map(preprocess, examples)]  # images or audio
            stack: Any = torch.stack if torch.is_tensor(each[0]) else np.stack
            return stack(each) if hasattr(each[0], "shape") else each
        return preprocess(self.as_given(examples))

    def answer(self, method: str, examples: Any) -> Any:
        with torch.no_grad(), exact_arithmetic(), model_at_work():
            return self.call(method, self.prepared(copied(examples)))

    def logits(self, examples: Any, size: int) -> torch.Tensor:
        with self.head.watching() as watcher:
            values = self._values(examples)
        return self.head.logits(values, size, watcher)

    def each_batch(
        self, inputs: Selection, layers: Sequence[str], keep: Callable[[Array, Results], None]
    ) -> None:
        for rows, examples, index in inputs.chunks(self.batch_size):
            selected = examples.select(index)
            hidden = {LAYER: features(selected, self.scales).flatten(1)} if layers else {}
            keep(rows, hidden | {OUTPUT: self.logits(selected, len(rows))})

    def suited_to(self, inputs: Selection, room: float) -> Self:
        source = inputs.source()
        labels = source.labels
        if labels is None:  # they come with the items, and each may be a list
            labels = pd.Series(map(source.label, inputs.index[inputs.part == 0])).explode()
        return replace(
            self,
            as_given=source.as_given,
            scales=scales_of(inputs),
            labels=pd.Series(np.ravel(labels)).dropna().unique().tolist(),
            batch_size=BULK_BATCH if has_regions(source.select(inputs.index[:1])) else 32,
        )

    def readings(self) -> Iterator[Self]:
        self.seen_classes = [] if self.settings.score else [*map(str, self.fitted_classes)]
        for method in self.methods:  # a later one keeps the names that the first has shown
            self.method, self.gives_classes = method, None
            yield self

    def sample(self, inputs: Selection) -> OutputSample:
        chosen = inputs.take(inputs.trial_rows(max(2, min(SAMPLED, self.batch_size))))
        selected, returns = chosen.selected(), self.settings.returns
        values, squash = self.head.watch(partial(self._values, selected), len(chosen))
        if returns == "auto" or self.method != self.methods[0]:
            returns = "auto" if self.settings.score else self.returns
        if squash or self.settings.task == "regression":
            return OutputSample(values, squash, squash, returns)
        return OutputSample(values, None, *self._ending(selected, values, returns))

    def require_sound(self, inputs: Selection, layers: Sequence[str] = ()) -> None:
        def results(rows: list[int]) -> Results:
            return {OUTPUT: self.logits(inputs.take(rows).selected(), len(rows))}

        rows = inputs.trial_rows(self.trial_size)
        passes = results(rows), results(rows), [results([row, row]) for row in rows]
        require_alike(*passes, FULL_PRECISION, DEPENDS_ON_BATCH)

    def with_layers(self, inputs: Selection) -> Self:
        if [*self.settings.layers] not in ([], [LAYER]):
            raise InputError("This model has no layers to read. Leave layers out.")
        return replace(self, pooling={LAYER: "none"})

    @property
    def decides(self) -> bool:
        return self.decider not in ("", self.method)

    def decisions(self, examples: Examples, index: Array) -> Array:
        return self.decided(examples.select(index))

    def decided(self, selected: Any) -> Array:
        decided = np.asarray(as_numpy(self.answer(self.decider, selected)))
        return decided[:, 0] if decided.shape[1:] == (1,) else decided

    def class_lists(self) -> Iterator[list[Any]]:
        """Yield any lists of classes that it holds, one of which may name its scores."""
        yield from ()

    def reading_remarks(self, classes: Sequence[str]) -> list[str]:
        shares = ", so an effect is the change in the share predicted" * (self.returns != "logits")
        fallback = (
            f"The model's {self.methods[0]} does not give the decisions of its {self.decider}. "
            f"Its {self.method} was read instead{shares}."
        )
        remarks = [fallback] * (self.method != self.methods[0])
        return remarks + [MARGINS] * (self.returns == "logits") + super().reading_remarks(classes)

    def encoder_watchers(self) -> list[Callable[[Any], list[categories.Encoded]]]:
        encoders = categories.encoders_of([self.model, self.preprocess])

        def watch(selected: Any) -> list[categories.Encoded]:
            return categories.watch_encoders(encoders, partial(self.answer, self.method, selected))

        return [watch] if encoders else []

    def main_input(self, inputs: Selection, row: int) -> Array:
        selected = inputs.take([row]).selected()
        if isinstance(values := as_numpy(selected), np.ndarray):
            return values[0].astype(np.float64) if values.dtype.kind in "biuf" else values[0]
        return features(selected, self.scales).numpy()[0]

    def raw_inputs(self, examples: Examples, index: Array) -> tuple[list[torch.Tensor], None]:
        return [features(examples.select(index), self.scales)], None

    def sees(self, examples: Examples, selected: Any) -> bytes:
        """It is given every column, so only its output shows which it reads."""
        return tensor_bytes(self._values(selected))

    def weights_digest(self) -> str:
        return identity.content_digest(self.model)

    def definition_digest(self) -> str:
        settings = self.settings.score, self.settings.output, dict(self.types), self.method
        parts = [self.model, self.preprocess, *settings, self.seen_classes]
        return identity.definition_digest(identity.plain_values(parts), [])

    def saved_settings(self) -> dict[str, Any]:
        return {"scales": self.scales}

    def chosen(self, returned: Any) -> Any:
        """Take the part of what it returns that the setting ``output`` names."""
        if not (output := self.settings.output):
            return returned
        has_names = isinstance(returned, Mapping | pd.DataFrame)
        named = {str(k): v for k, v in (returned.items() if has_names else enumerate(returned))}
        if output not in named:
            raise unknown("output", output, named)
        return named[output]

    def _values(self, examples: Any) -> torch.Tensor:
        """Run it, and return a row of numbers for each example. Classes become one-hot rows."""
        with torch.no_grad():
            read: Any = self.settings.score or self.chosen
            rows = read(self.answer(self.method, examples))
        if isinstance(rows, pd.DataFrame) and rows.shape[1] > 1:
            rows = rows.rename(columns=str)
            classes = self.seen_classes = self.seen_classes or [*rows]
            rows = rows[classes] if sorted({*rows}) == sorted(classes) else rows
        nested = isinstance(rows, Mapping | tuple) or (
            isinstance(rows, list) and isinstance(rows[0], Mapping)
        )
        values = np.asarray(None if nested else as_numpy(rows))
        if not values.ndim or values.ndim > 2:
            raise InputError(
                f"The model returns a {type(rows).__name__} that is not one row an example. Set "
                "output to the part that is, or pass score, a function that makes the rows."
            )
        values = values.reshape(len(values), -1)
        if self.gives_classes is None:
            self.gives_classes = values.shape[1] == 1 and self.names_classes(values[:, 0])
        values = one_hot(values[:, 0], self.seen_classes) if self.gives_classes else values
        return torch.tensor(values.astype(np.float64))

    def names_classes(self, values: Array, *, certain: bool = False) -> bool:
        """Whether these outputs are classes, which then have names. It may be ``certain`` to."""
        if self.settings.score or self.settings.task == "regression":
            return False
        seen, known = {*map(canonical, values)}, self.seen_classes or [*self.settings.classes]
        names = sorted({canonical(label): label for label in self.labels}.values())
        worded = any(isinstance(value, str) for value in values)
        if values.dtype.kind == "f" or not worded:
            whole = all(name.lstrip("-").isdecimal() for name in seen)
            certain = certain or self.method == self.decider != ""
            few = len(known or names) <= MOST_CLASSES or certain
            # A probability may be exactly 0 or 1 in a few examples.
            doubtful = values.dtype.kind == "f" and len(known or names) <= 2
            if not (whole and few) or (doubtful and not certain):
                return False
        self.seen_classes = known or [*map(str, names)] or ["0", "1"] * (seen <= {"0", "1"})
        return worded or bool(self.seen_classes)

    def _ending(self, selected: Any, values: torch.Tensor, returns: str) -> tuple[str | None, str]:
        """Find the function that makes probabilities of its scores, and what it returns."""
        outputs, decided = values.shape[1], self.decided(selected) if self.decides else None
        decided = decided if decided is not None and are_decisions(decided) else None
        if decided is not None:
            self._learn_classes(values.numpy(), decided)
            if len(self.seen_classes) not in (0, max(outputs, 2)):  # a score for each pair, say
                raise ContradictionError(
                    f"The model gives {outputs} scores for {len(self.seen_classes)} classes."
                )
        # How many labels it gives each example, if it decides them one by one.
        counts = decided.sum(axis=1) if decided is not None and decided.ndim == 2 else None
        if returns != "logits" and not ((values < 0) | (values > 1)).any():
            # No sigmoid can be watched here, and so many logits would not all lie from 0 to 1.
            adds_up = outputs > 1 and bool(((values.sum(dim=1) - 1).abs() < 0.01).all())
            one_each = counts is None or bool((counts == 1).all())
            return "softmax" if adds_up and one_each else "sigmoid", "probabilities"
        if counts is not None:
            return "sigmoid", returns
        names_classes = self.returns == "logits" and self.seen_classes
        return "softmax" if decided is not None or names_classes else None, returns

    def _learn_classes(self, scores: Array, decided: Array) -> None:
        """Name the columns of ``scores`` after the model's decisions, if it gives no list."""
        scores = scores if scores.shape[1] > 1 else np.column_stack([-scores, scores])
        width, seen = scores.shape[1], pd.unique(decided.ravel()).tolist()
        if self.seen_classes or decided.ndim > 1:
            return
        fitting = (names for names in self.class_lists() if len(names) == width)
        names = next((names for names in fitting if {*seen} <= {*names}), [])
        if not names and len(seen) == width and not {*seen} <= {*range(width)}:
            means = [scores[decided == name].mean(axis=0) for name in seen]
            names = [seen[n] for n in linear_sum_assignment(np.transpose(means), maximize=True)[1]]
        self.seen_classes = [*map(str, names)] if names != [*range(width)] else []
