"""What carscope's objects are called on the Prefect server."""

from enum import StrEnum


class WorkPool(StrEnum):
    CPU = "cpu"
    GPU = "gpu"


CPU, GPU = WorkPool.CPU, WorkPool.GPU
WORKER_TYPE = "carscope"
# A run mostly waits for its steps, so it must not take the place of one.
RUNS, STEPS = "runs", "steps"  # work queues
RUN_FLOW, STEP_FLOW = "carscope", "carscope-step"
FLOWS = {RUNS: "carscope.flows.deployed:run_deployed", STEPS: "carscope.flows.deployed:run_step"}
TAG = "carscope"
PULSE, SILENCE = 5, 45  # seconds between a worker's signs that it has a run; until it is lost
ATTEMPTS = 3  # of a step or a whole run that loses its worker
