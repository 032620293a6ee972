"""Checking a model and its examples for a scan."""

from typing import Any

import numpy as np
from PIL import Image
from torch import nn

from carscope.config.params import AuditParams
from carscope.examples.arrays import Series
from carscope.examples.base import Examples
from carscope.examples.problems import Problems
from carscope.intake.audit import (
    MORE_EXAMPLES,
    WITH_LAYERS,
    CheckedAudit,
    Intake,
    with_default_examples,
)
from carscope.models.base import Model
from carscope.models.layers.tap import head_input
from carscope.pytorch.modules import named_layers
from carscope.scanning.photographs import SMALLEST
from carscope.scanning.sources import is_image
from carscope.util.arrays import Array, as_numpy
from carscope.vision.pictures import image_size
from carscope.vision.pretrained import DINO, SIGLIP
from carscope.vision.subjects import marked_masks


def check_for_scan(
    model: Model, data: Examples, params: AuditParams, problems: Problems
) -> CheckedAudit:
    """Check a model and its examples, and keep only the model's deepest layer, if it has any."""
    studies = WITH_LAYERS if model.has_layers else ("verdicts",)
    params = with_default_examples(params, MORE_EXAMPLES)
    audit = Intake(model, data, {}, params, problems, studies).finish()
    if not audit.params.layers:
        return audit
    layer, about = audit.params.layers[-1], audit.about_model
    module, width = named_layers(model.original).get(layer), about["widths"][layer]
    # A head on frozen features is the only layer with weights, and its logits hide any cluster.
    if isinstance(module, nn.Linear) and module.out_features == width <= len(audit.dataset.classes):
        return audit.at_layers({head_input(layer): "none"}, {head_input(layer): module.in_features})
    return audit.at_layers({layer: about["pooling"][layer]}, {layer: width})


def subject_masks(marks: Any, audit: CheckedAudit, what: str) -> Array | None:
    """Turn a box or a mask for each of the user's images into a mask for each scanned one."""
    if marks is None:
        return None
    inputs = audit.dataset.inputs
    source, scanned = inputs.source(), {*inputs.index.tolist()}

    def size_of(place: int) -> tuple[int, int] | None:
        return image_size(source.read(place), what) if place in scanned else None

    return marked_masks(marks, len(source), size_of, what)[inputs.index]


def uses_reference(audit: CheckedAudit) -> bool:
    """Whether these are photographs, and the general models are wanted for them."""
    inputs = audit.dataset.inputs
    first = as_numpy(inputs.raw(0))
    is_array = isinstance(first, np.ndarray) and is_image(
        first, isinstance(inputs.source(), Series)
    )
    is_photograph = (is_array or isinstance(first, Image.Image)) and min(
        image_size(first, "")
    ) >= SMALLEST
    return is_photograph and audit.params.scan.encoder == "reference"


def lacking_models(audit: CheckedAudit) -> dict[str, str]:
    """Fetch the general models if they are wanted, and say why any cannot be had."""
    wanted = (DINO, SIGLIP) if uses_reference(audit) else ()
    return {model.name: reason for model in wanted if (reason := model.why_not_at_hand())}
