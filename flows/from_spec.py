"""A spec's file to an order."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from carscope.flows.own_model import Order
from carscope.gate_setup import checked_gates
from carscope.specs.build import plan
from carscope.specs.places import Places, plain
from carscope.specs.schema import Spec
from carscope.tracking.registry import pinned


def with_pinned_model(spec: Spec, weights: str | None = None) -> Spec:
    """With ``weights``, or else the version that a registry alias names now."""
    if weights is None and (spec.model.weights or "").startswith("models:/"):
        weights = pinned(spec.model.weights or "")
    if not weights:
        return spec
    return spec.model_copy(update={"model": spec.model.model_copy(update={"weights": weights})})


def order_from(
    spec: Spec,
    path: Path,
    chosen: Mapping[str, Any],
    studies: Sequence[str],
    command: list[str],
    device: str | None = None,
) -> tuple[Order, str]:
    """With the device that its model is on."""
    spec, name = with_pinned_model(spec), spec.name or plain(path.stem)
    planned, places = plan(spec, path, chosen, studies, device), Places(path.absolute().parent)
    gates = checked_gates(spec.gates, planned.audit, planned.studies, name, places)
    order = Order(planned.audit, name, planned.studies, command, gates)
    model, data = spec.model, spec.data
    if (model.weights or "").startswith(("models:/", "runs:/")):
        order.source["model"] = model.weights or ""
    else:
        named = model.factory or model.torchvision or model.timm or model.huggingface
        order.source["model"] = places.name(places.path(model.weights or named or ""))
    files = data.table or data.images or data.text or data.series or ""
    order.source["data"] = places.name(places.path(files))
    return order, planned.device
