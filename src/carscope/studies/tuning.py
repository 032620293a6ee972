"""Tuned probes beside the defaults, on examples that the search did not see (Appendix A)."""

import numpy as np
import pandas as pd

from carscope.config.params import CarParams, CavParams, TuningParams
from carscope.outputs.activations import Activations
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import KEY_COLUMNS, ProbeKey, keyed, search_for, unfitted_probes
from carscope.probes.tuning import convergence
from carscope.studies.shared.findings import Findings
from carscope.studies.shared.scoring import scoring_splits
from carscope.util import progress

FIGURES = ("default_accuracy", "tuned_accuracy")


def run(
    sets: pd.DataFrame,
    activations: Activations,
    car: CarParams,
    cav: CavParams,
    tuning: TuningParams,
    seed: int,
) -> Findings:
    layer, rows, trials = activations.deepest, [], {}
    for scoring in progress.track(scoring_splits(sets), "concept sets"):
        drawn = scoring.members
        gram = Gram(activations.view(layer, drawn.rows))
        defaults = unfitted_probes(car, cav, seed, layer, drawn.concept, drawn.repeat)
        for kind in ("car", "cav"):
            key, correct, tried = ProbeKey(layer, drawn.concept, drawn.repeat, kind), [], []
            for fold, (train, test) in enumerate(scoring.rounds):
                probe, table = search_for(tuning, seed, key)(defaults[kind], gram, train, drawn)
                with convergence():
                    correct.append(scoring.correct(probe, gram, train, test))
                tried.append(table.assign(fold=fold))
            trials[key], right = pd.concat(tried), np.concatenate(correct)
            rows.append((*key, len(right), scoring.accuracy(defaults[kind], gram), right.mean()))
    table = pd.DataFrame(rows, columns=[*KEY_COLUMNS, "examples", *FIGURES])
    metrics = {
        f"tuning/{kind}/{figure}": scores[figure].mean()
        for kind, scores in table.groupby("probe")
        for figure in FIGURES
    }
    return Findings({"tuning": table, "tuning_trials": keyed(trials)}, metrics)
