"""What a deployment runs, and building it again on a worker."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from carscope.flows.from_spec import order_from, with_pinned_model
from carscope.flows.own_model import Order
from carscope.request import Request
from carscope.specs.schema import Spec, read_spec
from carscope.storage.store import Store
from carscope.team.snapshot import restore, sources_in


class Target(BaseModel):
    """A case or a spec. Prefect stores this, so a later release must still read it."""

    format_version: int = 1
    case: str = ""
    spec: str = ""  # its name among the files
    files: str = ""  # their key in the store
    studies: list[str] = []
    settings: dict[str, Any] = {}
    command: list[str] = []  # the same audit, without a deployment
    commit: str = ""

    def request(self, store: Store, folder: Path, home: Path) -> Request:
        given = sources_in(folder, restore(store, self.files, folder)) if self.files else None
        return Request.checked(self.case, self.studies, self.settings, given, home)

    def order(self, store: Store, folder: Path) -> tuple[Order, str | None]:
        """With its weights, which are those of one version if the spec names an alias."""
        spec = with_pinned_model(self._spec(store, folder))
        asked = self.settings, self.studies, self.command, "cpu"
        return order_from(spec, folder / self.spec, *asked)[0], spec.model.weights

    def order_for_step(self, store: Store, folder: Path, device: str, weights: str | None) -> Order:
        """With the run's weights, and without gates, whose baselines no step needs."""
        spec = with_pinned_model(self._spec(store, folder), weights)
        asked = self.settings, self.studies, self.command, device
        return order_from(spec.model_copy(update={"gates": []}), folder / self.spec, *asked)[0]

    def _spec(self, store: Store, folder: Path) -> Spec:
        restore(store, self.files, folder)
        return read_spec(folder / self.spec)
