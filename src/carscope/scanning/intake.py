"""Checking a model and its examples for a scan."""

from torch import nn

from carscope.config.params import AuditParams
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
