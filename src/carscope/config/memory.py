"""The memory budget, and how it is shared out."""

from dataclasses import dataclass

GB = 1e9
RESERVED = 1.4 * GB  # Python, PyTorch, MLflow, the private Prefect server, and blocks being read


@dataclass(frozen=True)
class Budget:
    """The memory that a run may use. What is not reserved is split into two equal shares."""

    gigabytes: float

    @property
    def share(self) -> float:
        """The bytes in a share. One is for a batch in the model, and one for what a step keeps."""
        return (self.gigabytes * GB - RESERVED) / 2

    def excess(self, size: float) -> str:
        """Say what budget ``size`` bytes need, or return "" if they fit in a share."""
        if size <= self.share:
            return ""
        needed = -(-(RESERVED + 2 * size) // (GB / 10)) / 10
        return f"it needs memory_gb={needed:g}, and has {self.gigabytes:g}"
