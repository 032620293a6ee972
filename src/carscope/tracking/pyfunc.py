"""Loading a model that MLflow saved."""

from pathlib import Path
from typing import Any

from carscope.models.signatures import Signed, signature_types


def flavours_of(folder: Path) -> dict[str, Any]:
    from mlflow.models import Model

    return Model.load(str(folder)).flavors


def signed(model: Any, folder: Path) -> Any:
    """Give a model taken out of its wrapper the columns that the wrapper would give it."""
    from mlflow.models import Model
    from mlflow.pyfunc import PyFuncModel

    schema = Model.load(str(folder)).get_input_schema()
    if isinstance(model, PyFuncModel) or schema is None or schema.is_tensor_spec():
        return model
    return Signed(model, signature_types(schema))


def load_pyfunc(folder: Path, *, unwrap: bool) -> Any:
    """Load the model. With ``unwrap``, return its estimator, which also gives probabilities."""
    from mlflow import pyfunc

    model = pyfunc.load_model(str(folder))
    return model.get_raw_model() if unwrap else model
