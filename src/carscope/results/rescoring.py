"""Reading the activations of new examples with the settings of a saved run."""

import hashlib
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.intake.settling import trying
from carscope.models.features import features
from carscope.models.kinds import as_model
from carscope.models.settings import ModelSettings
from carscope.outputs.head import NoHead
from carscope.pytorch.modules import unwrapped
from carscope.specs.build import new_examples
from carscope.storage.codecs import encode
from carscope.util.arrays import Array, as_numpy

SAVED_SETTINGS = ("choices", "chat", "token", "sequence_first")


def new_activations(
    manifest: Mapping[str, Any],
    model: Any,
    examples: Any,
    layer: str,
    preprocess: Callable[[Any], Any] | None,
) -> tuple[Array, list[str] | None]:
    """Run the audited model. Return the activations, and any file names of the examples."""
    about, names = manifest.get("model", {}), None
    if isinstance(model, str | os.PathLike):
        taken, source = new_examples(Path(model), examples)
        names = [*map(source.name, range(len(source)))]
    else:
        settings = ModelSettings(**{name: about[name] for name in SAVED_SETTINGS if name in about})
        taken = as_model(model, preprocess, settings)
        source = taken.examples(examples)
    inputs = Selection.of(source)
    if "scales" in about and not taken.has_layers:  # its regions are on its inputs
        return features(inputs.selected(), about["scales"]).numpy(), names
    digest = taken.weights_digest() if about else _file_digest(taken.original)
    if digest != manifest["digests"]["weights"]:
        raise InputError(
            "This model's weights are not the audited ones, so the probes do not apply to it. "
            "Load the audited weights in the same precision, or audit this model."
        )
    pooling, size = about.get("pooling", {}), about.get("batch_size", 256)
    headless = replace(taken, pooling=pooling, head=NoHead(), batch_size=size)
    with trying(inputs):
        return headless.run(inputs, [layer])[0][layer], names


def _file_digest(model: Any) -> str:
    """Digest the weights as a case's manifest does: as the file weights.safetensors."""
    weights = {name: as_numpy(value) for name, value in unwrapped(model).state_dict().items()}
    return hashlib.sha256(encode("weights.safetensors", weights)).hexdigest()
