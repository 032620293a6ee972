"""Which of a self-explaining network's own concepts go with ours (Appendix H, Table 8)."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from carscope.config.params import DensityParams, SennParams
from carscope.examples.dataset import AuditDataset
from carscope.models.pytorch import TorchModel
from carscope.outputs.activations import Activations
from carscope.paper import senn_network, training
from carscope.paper.data import Recipe, Split
from carscope.probes.car import CAR
from carscope.probes.fitting import first_draws
from carscope.pytorch.devices import load_weights, place
from carscope.stats.estimates import pearson
from carscope.studies.shared.findings import NOT_TRAINED_HERE, Findings, not_run
from carscope.util.names import escape
from carscope.util.seeds import derive_seed

LARGEST_SIDE = 64


def run(
    recipe: Recipe | None,
    dataset: AuditDataset,
    sets: pd.DataFrame,
    senn: SennParams,
    density: DensityParams,
    seed: int,
) -> Findings:
    if recipe is None:
        return not_run("senn", NOT_TRAINED_HERE)
    examples = recipe.examples
    shape = examples.inputs(dataset.scored[:1]).shape[1:]
    if len(shape) != 3 or max(shape[1:]) > LARGEST_SIDE or any(side % 4 for side in shape[1:]):
        return not_run("senn", f"its network takes images of up to {LARGEST_SIDE} pixels a side")
    settings = {"batch_size": 200, "learning_rate": 2e-4, "weight_decay": 0.0}
    params = recipe.params.model_copy(
        update=settings | {"epochs": senn.epochs, "patience": senn.epochs}
    )
    build = partial(senn_network.Senn, shape, len(examples.classes))
    state = training.train(
        build,
        examples,
        params,
        seed=derive_seed(seed, "senn"),
        device=recipe.device,
        objective=senn_network.objective,
    )
    model = place(load_weights(build(), state.best_weights), recipe.device)

    draws = first_draws(sets)
    rows = np.unique(np.concatenate([dataset.scored, *(drawn.rows for drawn in draws)]))
    inputs, count = dataset.inputs.take(rows), len(dataset.scored)
    layers = Activations(rows, *TorchModel(model).run(inputs, ["concepts", "relevances"]))
    by_class = layers.of("relevances", dataset.scored).reshape(count, senn_network.CONCEPTS, -1)
    relevances = by_class[np.arange(count), :, examples.labels[dataset.scored]]
    grid = np.empty((len(draws), senn_network.CONCEPTS))
    for number, drawn in enumerate(draws):
        region = CAR().fit(layers.of("concepts", drawn.rows), drawn.has_concept)
        region.tune_density(density.trials, random_state=derive_seed(seed, "senn", drawn.concept))
        values = region.density(layers.of("concepts", dataset.scored))
        grid[number] = [pearson(relevance, values) for relevance in relevances.T]

    # Order and sign are arbitrary, so each concept gets the partner that suits the whole best.
    matched = set(zip(*linear_sum_assignment(np.nan_to_num(abs(grid)), maximize=True), strict=True))
    table = pd.DataFrame(
        [(draws[c].concept, s + 1, r, (c, s) in matched) for (c, s), r in np.ndenumerate(grid)],
        columns=["concept", "senn_concept", "r", "matched"],
    )
    metrics = {f"senn/r/{escape(m.concept)}": abs(m.r) for m in table.query("matched").itertuples()}
    accuracy = training.evaluate(model, examples, Split.TEST, recipe.device).accuracy
    tables = {"senn": table, "senn_training": pd.DataFrame(state.history)}
    return Findings(tables, metrics | {"senn/model_accuracy": accuracy})
