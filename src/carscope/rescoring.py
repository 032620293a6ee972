"""New examples' activations, read exactly as a saved run read its own."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from carscope.arrays import Array
from carscope.errors import InputError
from carscope.intake.audit import trying
from carscope.intake.identity import weights_digest
from carscope.method.inputs import Inputs
from carscope.method.layers import read
from carscope.method.sources import as_source, time_first
from carscope.method.tap import Network
from carscope.specs.build import new_examples


def new_activations(
    manifest: Mapping[str, Any],
    model: Any,
    examples: Any,
    layer: str,
    preprocess: Callable[[Any], Any] | None,
) -> tuple[Array, list[str] | None]:
    """The activations, and the examples' names if they came from files."""
    about, names = manifest.get("model", {}), None
    if isinstance(model, str | os.PathLike):
        model, source = new_examples(Path(model), examples)
        names = [source.name(index) for index in range(source.length)]
    else:
        source = as_source(model, examples, preprocess=preprocess)
    if about and weights_digest(model) != manifest["digests"]["weights"]:
        raise InputError(
            "This model's weights are not the audited ones, so the probes do not apply to it. "
            "Load the audited weights in the same precision, or audit this model."
        )
    inputs = Inputs.of(time_first(source) if about.get("sequence_first") else source)
    network = Network(model, about.get("pooling", {}), None, about.get("batch_size", 256))
    with trying(inputs):
        return read(network, inputs, [layer])[0][layer], names
