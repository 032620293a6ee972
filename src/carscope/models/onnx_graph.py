"""What an ONNX model's graph says of its classes, and of the categories that it knows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from carscope.models.categories import Encoded
from carscope.models.onnx_calls import feed_of, run_in_batches
from carscope.util.extras import optional_library

CATEGORIES = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")


def class_lists(session: Any) -> Iterator[list[Any]]:
    """Each list of classes in the graph, the last node's first. An ensemble's members have some."""
    if (model := _model_of(session)) is None:
        return
    for node in reversed(model.graph.node):
        yield from (_values(a) for a in node.attribute if a.name.startswith("classlabels_"))
    for tensor in model.graph.initializer:
        if tensor.name.startswith("classes"):
            yield optional_library("onnx").numpy_helper.to_array(tensor).ravel().tolist()


class GraphEncoders:
    """The part of a graph that leads up to its encoders, which gives what they would be given."""

    def __init__(self, session: Any) -> None:
        self._session = session
        self.known: list[tuple[str, list[Any]]] = []  # after the name of the encoder's input
        if (model := _model_of(session)) is None:
            return
        for node in model.graph.node:
            lists = [_values(a) for a in node.attribute if a.name in CATEGORIES]
            # An imputer's LabelEncoder has one key, the mark of a missing value.
            if lists and (node.op_type == "OneHotEncoder" or len(lists[0]) > 1):
                self.known.append((node.input[0], lists[0]))
        if self.known:
            self._front = _front(model, dict(self.known))

    def __call__(self, examples: Any) -> list[Encoded]:
        feed = feed_of(self._session, examples)
        return [
            Encoded(None, pd.Series(np.ravel(run_in_batches(self._front, name, feed))), known)
            for name, known in self.known
        ]


def _front(model: Any, wanted: dict[str, list[Any]]) -> Any:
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
