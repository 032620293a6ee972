"""What a deployment runs, and building it again on a worker."""

from pathlib import Path
from typing import Any

from pydantic import BaseModel

from carscope.flows.from_spec import order_from, with_pinned_model
from carscope.flows.own_model import Order
from carscope.request import Request
from carscope.specs.schema import read_spec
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

    def order(
        self, store: Store, folder: Path, device: str, weights: str | None = None
    ) -> tuple[Order, str | None]:
        """With the ``weights`` that it has, which are those of one version if given an alias."""
        restore(store, self.files, folder)
        path = folder / self.spec
        spec = with_pinned_model(read_spec(path), weights)
        order = order_from(spec, path, self.settings, self.studies, self.command, device)[0]
        return order, spec.model.weights
