"""Loading a model that MLflow saved."""

from pathlib import Path
from typing import Any


def flavours_of(folder: Path) -> dict[str, Any]:
    from mlflow.models import Model

    return Model.load(str(folder)).flavors


def load_pyfunc(folder: Path, *, unwrap: bool) -> Any:
    """The estimator inside has probabilities and names, where its wrapper gives only classes."""
    from mlflow import pyfunc

    model = pyfunc.load_model(str(folder))
    return model.get_raw_model() if unwrap else model
