"""Running each cached task as a Prefect task."""

import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from prefect import Task
from prefect.client.schemas.objects import State

from carscope.config.memory import Budget
from carscope.pytorch.devices import describe_hardware
from carscope.storage.disk import DiskStore
from carscope.storage.store import Ref
from carscope.tasks.runtime.caching import Run, Step


def literal(name: str) -> str:
    """Escape the name of a run, which Prefect reads as a template."""
    return name.replace("{", "{{").replace("}", "}}")


@dataclass
class PrefectRun(Run):
    store: DiskStore
    results: Path
    states: dict[str, State[Any]] = field(default_factory=dict)
    started: float = field(default_factory=time.time, kw_only=True)

    @classmethod
    def in_home(cls, home: Path, device: str, budget: Budget) -> "PrefectRun":
        return cls(DiskStore.in_home(home), device, budget, home / "prefect" / "results")

    def machine(self) -> dict[str, str]:
        """Return the device and hardware that the model ran on."""
        return {"device": self.device, "hardware": describe_hardware(self.device)}

    def history(self) -> list[dict[str, Any]]:
        return self.tasks

    def produce(self, step: Step) -> Ref:
        """Compute the step, inside its Prefect task."""
        return super().execute(step)

    def execute(self, step: Step) -> Ref:
        outputs = [] if step.output is None else [step.output]

        def compute() -> str:
            if not outputs:
                outputs.append(self.produce(step))
            return step.key

        # The store decides. Prefect's own record would outlive a deleted or damaged file.
        task = Task(
            compute,
            name=step.function.__name__,
            task_run_name=literal(step.name),
            cache_key_fn=lambda context, parameters: step.key,
            refresh_cache=step.output is None,
            persist_result=True,
            result_serializer="json",
            result_storage=self.results,
        )
        upstream = [self.states[key] for key in step.upstream]
        self.states[step.key] = task(return_state=True, wait_for=upstream)
        self.states[step.key].result()
        return outputs[0]
