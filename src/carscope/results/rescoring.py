"""Reading the activations of new examples with the settings of a saved run."""

import hashlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from carscope.errors import InputError
from carscope.examples.kinds import time_first
from carscope.intake.settling import trying
from carscope.models.examples import source_of
from carscope.models.identity import weights_digest
from carscope.models.kinds import ModelSettings, adapt
from carscope.models.layers.tap import Network
from carscope.models.pytorch import read
from carscope.pytorch.batch import Inputs
from carscope.pytorch.modules import unwrapped
from carscope.specs.build import new_examples
from carscope.storage.codecs import encode
from carscope.util.arrays import Array, as_numpy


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
        adapted, source = new_examples(Path(model), examples)
        names = [source.name(index) for index in range(source.length)]
    else:
        settings = {name: about[name] for name in ("choices", "chat", "token") if name in about}
        adapted = adapt(model, preprocess, ModelSettings(**settings))
        source = source_of(adapted, examples)
    if predictor := adapted.predictor:  # its regions are on its inputs, so it need not run
        predictor.collator.scales = about.get("scales")
        if "scales" in about:
            return as_numpy(source.load(np.arange(source.length)).tensors()[0]), names
    model = adapted.module
    if (weights_digest if about else _file_digest)(model) != manifest["digests"]["weights"]:
        raise InputError(
            "This model's weights are not the audited ones, so the probes do not apply to it. "
            "Load the audited weights in the same precision, or audit this model."
        )
    inputs = Inputs.of(time_first(source) if about.get("sequence_first") else source)
    network = Network(model, about.get("pooling", {}), None, about.get("batch_size", 256))
    with trying(inputs):
        return read(network, inputs, [layer])[0][layer], names


def _file_digest(model: Any) -> str:
    """A case's manifest has the digest of its weights.safetensors."""
    weights = {name: as_numpy(value) for name, value in unwrapped(model).state_dict().items()}
    return hashlib.sha256(encode("weights.safetensors", weights)).hexdigest()
