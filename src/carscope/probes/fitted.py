"""An audit whose probes have been fitted, which is what most studies start from."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from carscope.examples.dataset import AuditDataset
from carscope.models.layers.tap import Network
from carscope.outputs.activations import Activations
from carscope.probes.fitting import ProbeKey
from carscope.probes.probe import Probe
from carscope.util.arrays import Array


@dataclass(frozen=True, eq=False)
class FittedAudit:
    model: Network
    dataset: AuditDataset
    truth: pd.DataFrame  # by row of the dataset and concept: 1, 0 or NaN
    sets: pd.DataFrame  # the concept sets
    activations: Activations
    probes: Mapping[ProbeKey, Probe]

    @cached_property
    def members(self) -> Array:
        """Whether each scored example is in each class."""
        return self.dataset.members(self.model.kind, self.activations)
