"""Each kernel's accuracy on the examples it was fitted on, and on held-out ones (Figure 8)."""

import pandas as pd

from carscope.config.params import CarParams
from carscope.outputs.activations import Activations
from carscope.probes.car import BoundedCAR
from carscope.probes.fast.gram import Gram
from carscope.probes.kernels import FORMULAS
from carscope.probes.tuning import convergence
from carscope.studies.shared.findings import Findings
from carscope.studies.shared.scoring import scoring_splits
from carscope.util import progress
from carscope.util.wording import listed


def run(sets: pd.DataFrame, activations: Activations, car: CarParams) -> Findings:
    layer, rows = activations.deepest, []
    for scoring in progress.track(scoring_splits(sets), "concept sets"):
        drawn = scoring.members
        gram = Gram(activations.view(layer, drawn.rows))
        for kernel in FORMULAS:
            probe = BoundedCAR(kernel, C=car.C, gamma=car.gamma)
            with convergence() as unfinished:
                scores = [scoring.accuracy(probe, gram, on_fitted=on) for on in (True, False)]
            rows.append((layer, drawn.concept, drawn.repeat, kernel, *scores, not unfinished))
    columns = ["layer", "concept", "repeat", "kernel", "train_accuracy", "accuracy", "converged"]
    table = pd.DataFrame(rows, columns=columns)
    metrics = {
        f"kernels/{figure}/{kernel}": value
        for figure in ("accuracy", "train_accuracy")
        for kernel, value in table.groupby("kernel", sort=False)[figure].mean().items()
    }
    stopped = listed(table.loc[~table["converged"], "kernel"].unique())
    note = f"In the kernels study, the solver stopped at its bound for some fits of: {stopped}."
    return Findings({"kernels": table}, metrics, notes=[note] if stopped else [])
