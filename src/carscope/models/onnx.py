"""An ONNX Runtime session. Its outputs take the place of an estimator's methods."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, Self

import numpy as np
import pandas as pd

from carscope.errors import InputError, unknown
from carscope.examples.selection import Selection
from carscope.examples.sparse import SparseRows
from carscope.models.base import Model
from carscope.models.categories import Encoded
from carscope.models.predictor import Predictor
from carscope.models.settings import ModelSettings
from carscope.util.arrays import Array, as_numpy
from carscope.util.extras import optional_library
from carscope.util.wording import listed

TYPES = {"float": "float32", "double": "float64", "string": "object"}
CATEGORIES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")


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
        """Yield the last node's first. An ensemble's members have some too."""
        if (model := _model_of(self.model)) is None:
            return
        for node in reversed(model.graph.node):
            yield from (_values(a) for a in node.attribute if a.name.startswith("classlabels_"))
        for tensor in model.graph.initializer:
            if tensor.name.startswith("classes"):
                yield optional_library("onnx").numpy_helper.to_array(tensor).ravel().tolist()

    def encoder_watchers(self) -> list[Callable[[Any], list[Encoded]]]:
        graph, watchers = _model_of(self.model), super().encoder_watchers()
        if graph is None or not (encoders := _encoders_in(graph)):
            return watchers
        front = _front(graph, dict(encoders))

        def watch(selected: Any) -> list[Encoded]:
            feed = feed_of(self.model, self.prepared(selected))
            return [
                Encoded(None, pd.Series(np.ravel(run_in_batches(front, name, feed))), known)
                for name, known in encoders
            ]

        return [*watchers, watch]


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


def run_in_batches(session: Any, output: str, feed: Mapping[str, Array]) -> Any:
    """One of its outputs: an array, or a DataFrame where it names the classes."""
    count, fixed = len(next(iter(feed.values()))), [*session.get_inputs()[0].shape, None][0]
    size, rows = fixed if isinstance(fixed, int) else count, []
    for start in range(0, count, size):  # a model that was exported for one size of batch
        places = np.arange(start, start + size).clip(max=count - 1)
        rows += list(session.run([output], {key: cells[places] for key, cells in feed.items()})[0])
    return pd.DataFrame(rows[:count]) if isinstance(rows[0], Mapping) else np.array(rows[:count])


def as_converted(column: Any) -> str:
    """Converters write a column's name with underscores."""
    return re.sub(r"\W", "_", str(column))


def feed_of(session: Any, examples: Any) -> dict[str, Array]:
    inputs = session.get_inputs()
    if isinstance(examples, pd.DataFrame):
        columns = {as_converted(name): cells for name, cells in examples.items()}
        columns |= dict(examples.items())
        examples = columns if inputs[1:] or inputs[0].name in columns else examples
    if not isinstance(examples, Mapping):
        values = examples if isinstance(examples, tuple) else (examples,)
        examples = dict(zip([wanted.name for wanted in inputs], values, strict=False))
    if missing := [wanted.name for wanted in inputs if wanted.name not in examples]:
        raise InputError(
            f"The model also takes {listed(map(repr, missing))}. Add columns of those names, or "
            "have preprocess return a dict with them."
        )
    return {wanted.name: _typed(as_numpy(examples[wanted.name]), wanted) for wanted in inputs}


def _typed(values: Any, wanted: Any) -> Array:
    kind = wanted.type.removeprefix("tensor(").removesuffix(")")
    array = np.asarray(values, dtype=TYPES.get(kind, kind))
    if kind.startswith(("int", "uint")) and not np.array_equal(array, values):
        raise InputError(f"The model's input {wanted.name!r} takes whole numbers. Give it those.")
    return array[:, None] if array.ndim == 1 and len(wanted.shape) == 2 else array


def _encoders_in(model: Any) -> list[tuple[str, list[Any]]]:
    """List the name of each encoder's input, with the categories that it knows."""
    encoders = []
    for node in model.graph.node:
        lists = [_values(a) for a in node.attribute if a.name in CATEGORIES]
        # An imputer's LabelEncoder has one key, the mark of a missing value.
        if lists and (node.op_type == "OneHotEncoder" or len(lists[0]) > 1):
            encoders.append((node.input[0], lists[0]))
    return encoders


def _front(model: Any, wanted: dict[str, list[Any]]) -> Any:
    """Make a session of the part of the graph that leads up to its encoders."""
    onnx, needed, nodes = optional_library("onnx"), {*wanted}, []
    for node in reversed(model.graph.node):
        if needed & {*node.output}:
            needed |= {*node.input}
            nodes.append(node)
    outputs = [onnx.helper.make_empty_tensor_value_info(name) for name in wanted]
    weights = [tensor for tensor in model.graph.initializer if tensor.name in needed]
    graph = onnx.helper.make_graph(nodes[::-1], "front", model.graph.input, outputs, weights)
    front = onnx.helper.make_model(
        graph, opset_imports=model.opset_import, ir_version=model.ir_version
    )
    return optional_library("onnxruntime").InferenceSession(
        front.SerializeToString(), providers=["CPUExecutionProvider"]
    )


def _model_of(session: Any) -> Any:
    """None for ONNX Runtime's own format, which only it can read."""
    path, content = (getattr(session, name, None) for name in ("_model_path", "_model_bytes"))
    if path and not str(path).lower().endswith(".ort"):
        return optional_library("onnx").load(path, "protobuf", load_external_data=False)
    if content and content[4:8] != b"ORTM":
        return optional_library("onnx").load_from_string(content)
    return None


def _values(attribute: Any) -> list[Any]:
    return [text.decode() for text in attribute.strings] or [*attribute.ints]
