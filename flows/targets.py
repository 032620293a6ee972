"""What a deployment runs, and building it again on a worker."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel

from carscope.config.params import Action
from carscope.errors import InputError
from carscope.paper.request import Request
from carscope.specs.schema import read_spec
from carscope.storage.disk import DiskStore
from carscope.team.snapshot import restore, sources_in

if TYPE_CHECKING:  # PyTorch takes seconds to import, and deploying a case needs none of it
    from carscope.flows.model_plan import ModelPlan

FORMAT_VERSION = 2  # version 1 has no action


class Target(BaseModel):
    """A case or a spec. Prefect stores this, so a later release must still read it."""

    format_version: int = FORMAT_VERSION
    case: str = ""
    spec: str = ""  # its name among the files
    action: Action = Action.AUDIT
    gpu_only: bool = False  # the model cannot even be built elsewhere
    files: str = ""  # their key in the store
    studies: list[str] = []
    settings: dict[str, Any] = {}
    command: list[str] = []  # the same audit, without a deployment
    commit: str = ""

    def require_readable(self) -> None:
        if not 1 <= self.format_version <= FORMAT_VERSION:
            raise InputError(
                f"This deployment has format {self.format_version}, and this carscope reads up to "
                f"{FORMAT_VERSION}. Upgrade carscope on the workers, or deploy it again."
            )

    def request(self, store: DiskStore, folder: Path, home: Path) -> Request:
        given = sources_in(folder, restore(store, self.files, folder)) if self.files else None
        return Request.checked(self.case, self.studies, self.settings, given, home)

    def plan(
        self, store: DiskStore, folder: Path, device: str, step: Mapping[str, Any] | None = None
    ) -> tuple[ModelPlan, str | None]:
        """The spec's plan, and the URI of its weights with any alias resolved to a version.

        For one ``step`` of a run, it has the weights of that run's subject, and no gates.
        """
        from carscope.flows.spec_plan import plan_from_spec, with_pinned_model

        restore(store, self.files, folder)
        spec = with_pinned_model(read_spec(folder / self.spec), step["weights"] if step else None)
        spec = spec.model_copy(update={"gates": []}) if step else spec
        asked = self.settings, self.studies, self.command, device, self.action
        return plan_from_spec(spec, folder / self.spec, *asked)[0], spec.model.stored_at or None
