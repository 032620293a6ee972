"""A finished repair."""

from functools import cached_property
from typing import Any

import pandas as pd

from carscope.errors import InputError
from carscope.report.outcomes import outcome_of, repair_outcome
from carscope.results import overview
from carscope.results.result import Result


class RepairResult(Result):
    """What ``repair`` made: the new ``model``, its ``outcome``, and the evidence for that.

    ``before`` and ``after`` are the two models' verdicts. ``tables["gates"]`` has each check that
    the repair was held to, and ``save`` also writes the model, in ``model/``.

    Examples
    --------
    >>> import carscope, torch
    >>> model, X = torch.nn.Linear(2, 2), torch.randn(600, 2)
    >>> model.weight.data = torch.tensor([[0.0, 0.0], [4.0, 4.0]])
    >>> flag = carscope.edits.column(1, absent=-1, present=1)
    >>> fixed = carscope.repair(model, X, (X[:, 0] > 0).long(), concepts={"flag": flag})
    >>> fixed.passed, fixed.headline, fixed.model is model
    (True, 'The repair worked.', False)
    """

    @cached_property
    def model(self) -> Any:
        """The repaired model, as it was proved. Check ``passed`` before you use it."""
        raise InputError(
            "A folder holds weights, and not the model's code. Load the file in its model/ "
            "into your own class."
        )

    @property
    def outcome(self) -> str:
        """One of "removed", "reduced", "not_needed" and "failed"."""
        return outcome_of(self._rows)

    @property
    def passed(self) -> bool:
        """Whether the outcome is "removed" or "not_needed"."""
        return self.outcome in ("removed", "not_needed")

    @property
    def headline(self) -> str:
        """The outcome, as a sentence."""
        return repair_outcome(self._rows)

    @cached_property
    def before(self) -> pd.DataFrame:
        """The original model's verdicts, by concept."""
        return overview.verdicts({"verdicts": self.tables["verdicts_before"]})

    @property
    def after(self) -> pd.DataFrame:
        """The repaired model's verdicts, on the same examples."""
        return self.verdicts

    @property
    def groups(self) -> pd.DataFrame:
        """Accuracy before and after, in each class with each concept and without it."""
        return self.tables["groups"]
