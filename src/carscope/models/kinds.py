"""Finding the kind of a user's model. Python calls and specs both come through here."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import nn

from carscope.errors import InputError
from carscope.models.base import Model
from carscope.models.estimator import Estimator
from carscope.models.keras import KerasModel
from carscope.models.language import LanguageModel
from carscope.models.onnx import OnnxModel
from carscope.models.pipeline import Pipeline
from carscope.models.predictor import Predictor
from carscope.models.processors import tokenizer_of
from carscope.models.pytorch import TorchModel
from carscope.models.settings import ModelSettings
from carscope.models.signatures import Signed

# The first that takes the model reads it.
KINDS: Sequence[type[Model]] = (
    Pipeline,
    LanguageModel,
    KerasModel,
    TorchModel,
    OnnxModel,
    Estimator,
    Predictor,
)


def as_model(model: Any, preprocess: Any, settings: ModelSettings) -> Model:
    if settings.choices is not None and settings.score is not None:
        raise InputError("choices and score both say what the outputs are. Give one.")
    if settings.chat is not None and settings.choices is None:
        raise InputError("chat is for a language model's prompts. Give choices too.")
    if settings.token and not (tokenizer_of(preprocess) and isinstance(model, nn.Module)):
        raise InputError(
            "token needs a PyTorch model, with a Hugging Face tokenizer as preprocess."
        )
    if isinstance(model, Signed):
        model, settings = model.model, replace(settings, signed=model)
    for kind in () if isinstance(model, type) else KINDS:
        if (taken := kind.of(model, preprocess, settings)) is not None:
            return taken
    raise InputError(
        f"The model is a {type(model).__name__}. Pass a torch.nn.Module, a function, an ONNX "
        "Runtime session, or a fitted object with predict_proba, decision_function or predict."
    )
