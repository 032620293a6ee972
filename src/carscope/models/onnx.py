"""An ONNX Runtime session. Its outputs take the place of an estimator's methods."""

import re
from collections.abc import Callable, Iterator
from typing import Any, Self

from carscope.errors import InputError, unknown
from carscope.examples.selection import Selection
from carscope.examples.sparse import SparseRows
from carscope.models.base import Model
from carscope.models.categories import Encoded
from carscope.models.onnx_calls import as_converted, feed_of, run_in_batches
from carscope.models.onnx_graph import GraphEncoders, class_lists
from carscope.models.predictor import Predictor
from carscope.models.settings import ModelSettings
from carscope.util.wording import listed


class OnnxModel(Predictor):
    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        if not all(hasattr(model, name) for name in ("get_inputs", "get_outputs", "run")):
            return None
        scores = _scores_output(model, settings.output)
        return cls.reading(model, preprocess, settings, [scores], _label_output(model))

    def call(self, method: str, prepared: Any) -> Any:
        return run_in_batches(self.model, method, feed_of(self.model, prepared))

    def chosen(self, returned: Any) -> Any:
        return returned

    def takes_text(self, column: str) -> bool:
        types = {taken.name: taken.type for taken in self.model.get_inputs()}
        is_text = types.get(column, types.get(as_converted(column))) == "tensor(string)"
        return (is_text and not self.preprocess) or super().takes_text(column)

    def suited_to(self, inputs: Selection, room: float) -> Self:
        if isinstance(inputs.source(), SparseRows) and not self.preprocess:
            raise InputError(
                "The inputs are a sparse matrix, which ONNX does not take. Pass a dense array, "
                "with NaN in the absent cells if the model took those as missing, as XGBoost does."
            )
        return super().suited_to(inputs, room)

    def class_lists(self) -> Iterator[list[Any]]:
        return class_lists(self.model)

    def encoder_watchers(self) -> list[Callable[[Any], list[Encoded]]]:
        graph = GraphEncoders(self.model)
        in_graph = [lambda selected: graph(self.prepared(selected))] if graph.known else []
        return [*super().encoder_watchers(), *in_graph]


def _scores_output(session: Any, asked: str) -> str:
    outputs = {output.name: output.type for output in session.get_outputs()}
    if asked and asked not in outputs:
        raise unknown("output", asked, outputs)
    scores = [name for name, kind in outputs.items() if re.search("float|double", kind)]
    scores = ["logits"] if "logits" in scores else scores or list(outputs)
    if not asked and scores[1:]:
        raise InputError(
            f"The model has several outputs. Set output to one of: {listed(map(repr, scores))}."
        )
    return asked or scores[0]


def _label_output(session: Any) -> str:
    """The name of the output that holds its decisions, if it has one."""
    for output in session.get_outputs():
        holds_classes = re.fullmatch(r"tensor\((u?int\d+|string|bool)\)", output.type)
        if holds_classes and re.search("label|class|pred", output.name, re.IGNORECASE):
            return output.name
    return ""
