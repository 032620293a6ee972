"""Loading a whole model that is not PyTorch's. Nothing that can run code is loaded unasked."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import joblib

from carscope.config import environment
from carscope.errors import InputError, user_code
from carscope.util.extras import optional_library
from carscope.util.wording import listed

# What skops does not trust by itself, though fitted estimators hold it.
ESTIMATOR_PARTS = (
    "sklearn.",
    "carscope.estimators.Blind",
    "xgboost.core.Booster",
    "xgboost.sklearn.",
    "lightgbm.basic.Booster",
    "lightgbm.sklearn.",
)
HARMLESS = (
    "numpy.dtype",
    "collections.OrderedDict",
    "collections.defaultdict",
    "functools.partial",
    "sklearn.utils.validation.check_array",
)
SAFE_LOADERS = ("mlflow.sklearn", "mlflow.xgboost", "mlflow.lightgbm", "mlflow.onnx")
REMEDY = "Check the file, and that the libraries are those that it was saved with"


def load_saved(path: Path, name: str, allow_pickle: bool) -> Any:
    environment.set_defaults(environment.NO_TELEMETRY)
    with user_code(f"Loading {name}", REMEDY):
        if path.is_dir():
            return _from_mlflow(path, name, allow_pickle)
        suffixes = path.name.lower().split(".")[1:]
        if suffixes[-1:] in (["onnx"], ["ort"]):
            runtime = optional_library("onnxruntime")
            return runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
        if suffixes[-1:] == ["skops"]:
            from skops import io

            types = io.get_untrusted_types(file=path)
            _require_trusted(types, name, allow_pickle)
            return io.load(path, trusted=types)
        if not {"pkl", "pickle", "joblib", "sav"} & {*suffixes}:
            raise InputError(
                f"{name} must end in .onnx, .skops, .pkl or .joblib. Load any other file in a "
                "factory. For a PyTorch model's weights, set model.weights."
            )
        if not allow_pickle:
            raise _runs_code(name, "is a pickle")
        return joblib.load(path)


def _from_mlflow(folder: Path, name: str, allow_pickle: bool) -> Any:
    if not (folder / "MLmodel").is_file():
        if (repaired := folder / "model.skops").is_file():  # a repair's model/
            return load_saved(repaired, name, allow_pickle)
        raise InputError(f"{name} has no MLmodel file. Name an MLflow model, or a model's file.")
    from carscope.tracking.pyfunc import flavours_of, load_pyfunc, signed

    flavours = flavours_of(folder)
    loader = flavours.get("python_function", {}).get("loader_module", "")
    flavour = flavours.get(loader.removeprefix("mlflow."), {})
    is_booster = flavour.get("model_class") == "lightgbm.basic.Booster"
    native = is_booster or loader in ("mlflow.xgboost", "mlflow.onnx")
    has_code = any(other.get("code") for other in flavours.values())
    safe = loader in SAFE_LOADERS and (native or flavour.get("serialization_format") == "skops")
    if not allow_pickle and (has_code or not safe):
        raise _runs_code(name, "holds a pickle or Python code")
    named = [*(flavour.get("skops_trusted_types") or []), flavour.get("model_class")]
    _require_trusted(filter(None, named), name, allow_pickle)
    if loader == "mlflow.onnx":
        return signed(load_saved(folder / flavour["data"], name, allow_pickle), folder)
    return signed(load_pyfunc(folder, unwrap=loader in SAFE_LOADERS), folder)


def _require_trusted(types: Iterable[str], name: str, allow_pickle: bool) -> None:
    def trusted(kind: str) -> bool:
        is_class = kind.rpartition(".")[2].lstrip("_")[:1].isupper() and ".externals." not in kind
        return kind in HARMLESS or (kind.startswith(ESTIMATOR_PARTS) and is_class)

    if (odd := [kind for kind in types if not trusted(kind)]) and not allow_pickle:
        raise _runs_code(name, f"holds {listed(odd, 4)}")


def _runs_code(name: str, cause: str) -> InputError:
    return InputError(
        f"{name} {cause}, which could run code. Set model.allow_pickle if you trust it, or save "
        "the model as ONNX, or with skops and only scikit-learn's own steps."
    )
