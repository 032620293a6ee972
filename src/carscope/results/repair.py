"""A finished repair."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import pandas as pd

from carscope.errors import InputError
from carscope.results import overview
from carscope.results.result import Result


class RepairResult(Result):
    """What ``repair`` made: the new ``model``, and the evidence from examples that it held out."""

    make_model: Callable[[], Any] | None = None

    @cached_property
    def model(self) -> Any:
        """A repaired copy, of the original's own class. Check ``passed`` before you use it."""
        if self.make_model is None:
            raise InputError(
                "A folder holds weights, and not the model's code. Load the file in its model/ "
                "into your own class."
            )
        return self.make_model()

    @property
    def passed(self) -> bool:
        """Whether every repaired concept is shown to be unused, at an allowed cost."""
        return not self.tables["gates"]["breached"].any()

    @cached_property
    def before(self) -> pd.DataFrame:
        """The original model's verdicts, by concept."""
        return overview.verdicts({"verdicts": self.tables["verdicts_before"]})

    @property
    def after(self) -> pd.DataFrame:
        """The repaired model's, on the same examples."""
        return self.verdicts

    @property
    def groups(self) -> pd.DataFrame:
        """Accuracy before and after, in each class with each concept and without it."""
        return self.tables["groups"]
