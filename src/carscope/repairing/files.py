"""Writing a repaired estimator, and checking that the file gives that estimator back."""

from typing import Any

import numpy as np
from scipy.special import softmax

from carscope.errors import InputError, user_code
from carscope.repairing.estimator import Estimators

TOLERANCE = 1e-6  # in probability
REMEDY = "Give the pipeline's functions names in a module, or use only scikit-learn's own steps"


def saved_estimator(estimators: Estimators, model: Any) -> bytes:
    """In skops' format. It raises InputError if that does not load and predict alike."""
    from skops import io

    rows = estimators.design.rows
    with user_code("Saving it with skops and loading it back", REMEDY):
        content = io.dumps(model)
        loaded = io.loads(content, trusted=io.get_untrusted_types(data=content))
    wanted, found = (softmax(estimators.logits(own, rows), axis=1) for own in (model, loaded))
    if not np.allclose(wanted, found, rtol=0, atol=TOLERANCE):
        raise InputError(f"Saved with skops and loaded back, it predicts otherwise. {REMEDY}.")
    return content
