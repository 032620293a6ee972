"""Laying a repaired model out as an MLflow model, and checking that MLflow loads it."""

import logging
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import packages_distributions, version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import nn

from carscope.errors import CarscopeError, first_line
from carscope.pytorch.batch import Batch
from carscope.pytorch.nested import tensors_in


def package_estimator(model: Any, examples: Any, file: Path, folder: Path) -> None:
    """``file`` is the same model in skops' format, and ``examples`` are as it takes them."""
    import mlflow.sklearn
    from skops import io

    types = io.get_untrusted_types(file=file)
    libraries = ["sklearn", "skops", "pandas", *(name.partition(".")[0] for name in types)]
    with _quietly():
        mlflow.sklearn.save_model(
            model,
            str(folder),
            serialization_format="skops",
            skops_trusted_types=types,
            pip_requirements=_requirements(libraries),
        )
        predicted = mlflow.sklearn.load_model(str(folder)).predict(examples)
    if not np.array_equal(predicted, model.predict(examples)):
        raise CarscopeError(
            "As MLflow loads it, the model predicts otherwise. It is not registered."
        )


def package_network(model: nn.Module, batch: Batch, file: Path, folder: Path) -> list[str]:
    """As an exported graph, beside ``file``, its weights. Returns a note if it cannot be traced."""
    import mlflow.pytorch
    from mlflow.models import ModelSignature
    from mlflow.types import Schema, TensorSpec

    notes = []
    try:
        given = [tensor.cpu() for tensor in (*batch.args, *batch.kwargs.values())]
        arrays, plain = [t.numpy() for t in given], _ByPosition(model.cpu(), batch).eval()
        specs = [  # tokens vary in length too
            TensorSpec(
                a.dtype, (-1, *(-1 if a.dtype.kind == "i" else n for n in a.shape[1:])), name
            )
            for a, name in zip(arrays, plain.names if arrays[1:] else [None], strict=True)
        ]
        with _quietly(), torch.no_grad():
            mlflow.pytorch.save_model(
                plain,
                str(folder),
                signature=ModelSignature(Schema([*specs])),
                input_example=arrays[0] if len(arrays) == 1 else tuple(given),
                serialization_format="pt2",
                pip_requirements=_requirements(["torch"]),
            )
            # With fewer examples than it was traced on.
            fewer = [tensor[1:] for tensor in given]
            outputs = mlflow.pytorch.load_model(str(folder))(*fewer)
            torch.testing.assert_close(outputs, plain(*fewer), rtol=1e-3, atol=1e-4)
    except Exception as error:  # tracing runs the user's code, and can fail anywhere in it
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        notes.append(
            "The registered version holds only the weights, which a spec loads and MLflow does "
            f"not, as torch.export cannot trace the model: {first_line(error):.200}."
        )
    shutil.copy(file, folder)
    return notes


class _ByPosition(nn.Module):
    """MLflow passes a model its inputs by position, and takes one tensor back."""

    def __init__(self, model: nn.Module, like: Batch) -> None:
        super().__init__()
        self.model, self._count, self._keywords = model, len(like.args), [*like.kwargs]
        self.names = [*(f"input_{n}" for n in range(self._count)), *self._keywords]
        self._time_first = like.sequence_first

    # Each by name, as MLflow cannot mark the sizes of *inputs as variable.
    def forward(self, first: Any, second: Any = None, third: Any = None, fourth: Any = None) -> Any:
        inputs = (first, second, third, fourth)[: len(self.names)]
        keywords = dict(zip(self._keywords, inputs[self._count :], strict=True))
        if keywords:
            output = self.model(*inputs[: self._count], **keywords)
        else:
            output = Batch(inputs, {}, 0, self._time_first).run(self.model)
        return tensors_in(output).get(("logits",), output)


def _requirements(libraries: list[str]) -> list[str]:
    """Given outright, as MLflow would otherwise start a process and may ask an index."""
    known = packages_distributions()
    names = {name for library in libraries for name in known.get(library, ())}
    return [f"{name}=={version(name).partition('+')[0]}" for name in sorted(names)]


@contextmanager
def _quietly() -> Iterator[None]:
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(disabled)
