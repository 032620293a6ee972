"""Which models and examples a repair takes."""

from carscope.intake.audit import CheckedAudit
from carscope.models.predictor import Predictor
from carscope.repairing.cloning import can_refit


def why_not_repairable(audit: CheckedAudit) -> str:
    """With the remedy. It is empty if they are."""
    network, head = audit.network, audit.network.head
    if isinstance(network.module, Predictor) and (
        network.module.score or not can_refit(network.module.model)
    ):
        return (
            "This model cannot be refitted. A repair takes a PyTorch classifier, or a fitted "
            "classifier with scikit-learn's interface."
        )
    if not network.kind.exclusive or (head and head.readout):
        kind = (
            "read through choices or score"
            if head and head.readout
            else f"a {network.kind.name} model"
        )
        return (
            f"A repair takes a classifier with one class an example, and this is {kind}. Retrain "
            "it on examples with the concept and without, then audit it again."
        )
    if not audit.dataset.labelled:
        return "A repair needs the examples' labels, to keep the model accurate. Give them."
    return ""
