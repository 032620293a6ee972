"""A Keras 3 model on the PyTorch backend. It is a module, but keeps its layers out of sight."""

import sys
from typing import Any

from torch import nn

from carscope.models.base import Model
from carscope.models.identity import content_digest
from carscope.models.pytorch import TorchModel
from carscope.models.settings import ModelSettings


class KerasModel(TorchModel):
    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        keras = sys.modules.get("keras")
        is_ours = keras and isinstance(model, nn.Module) and isinstance(model, keras.Model)
        return super().of(_Layers(model), preprocess, settings) if is_ours else None

    @property
    def original(self) -> Any:
        return self.module.whole

    @property
    def channel_axis(self) -> int:
        formats = {getattr(layer, "data_format", None) for layer in self.module.modules()}
        return 1 if "channels_first" in formats else -1

    @property
    def decides(self) -> bool:
        return False  # its predict gives the same scores

    def weights_digest(self) -> str:
        return content_digest([weights.value for weights in self.original.weights])

    def why_not_refittable(self) -> str:
        return Model.why_not_refittable(self)


class _Layers(nn.Module):
    """Shows the layers as submodules, under their names in Keras."""

    whole: Any

    def __init__(self, whole: Any) -> None:
        super().__init__()
        vars(self)["whole"] = whole
        for layer in whole.layers:
            self.add_module(layer.name, _Layers(layer) if hasattr(layer, "layers") else layer)

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        return self.whole(kwargs or (args if args[1:] else args[0]), training=False)
