"""A plain function from a batch of raw examples to their scores or classes."""

from typing import Any

from carscope.models.base import Model
from carscope.models.predictor import Predictor
from carscope.models.settings import ModelSettings


class Function(Predictor):
    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        return cls.reading(model, preprocess, settings, [], "") if callable(model) else None

    def call(self, method: str, prepared: Any) -> Any:
        return self.model(prepared)
