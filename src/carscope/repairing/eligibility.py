"""Which models and examples a repair takes."""

from carscope.intake.audit import CheckedAudit


def why_not_repairable(audit: CheckedAudit) -> str:
    """With the remedy. It is empty if they are."""
    model, head = audit.model, audit.model.head
    if reason := model.why_not_refittable():
        return reason
    if not model.kind.exclusive or head.readout:
        kind = "read through choices or score" if head.readout else f"a {model.kind.name} model"
        return (
            f"A repair takes a classifier with one class an example, and this is {kind}. Retrain "
            "it on examples with the concept and without, then audit it again."
        )
    if not audit.dataset.labelled:
        return "A repair needs the examples' labels, to keep the model accurate. Give them."
    return ""
