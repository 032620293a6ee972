"""Whether each probe beats shuffled labels, corrected over all layers and concepts."""

from functools import lru_cache, partial
from itertools import product

import numpy as np
import pandas as pd

from carscope.concepts.sets import ConceptSet
from carscope.config.params import CarParams, CavParams, SignificanceParams
from carscope.outputs.activations import Activations
from carscope.probes.fast.gram import Gram
from carscope.probes.fitting import first_draws, unfitted_probes
from carscope.probes.permutation import PermutationTest, corrected
from carscope.studies.shared.findings import Findings
from carscope.util import progress
from carscope.util.seeds import derive_seed
from carscope.util.threads import thread_count
from carscope.util.wording import listed, quoted


def run(
    sets: pd.DataFrame,
    activations: Activations,
    car: CarParams,
    cav: CavParams,
    significance: SignificanceParams,
    thorough: bool,
    seed: int,
) -> Findings:
    draws = first_draws(sets)
    testable = [drawn for drawn in draws if _fewest_groups(drawn) > 1]
    untested = listed(quoted(drawn.concept) for drawn in draws if _fewest_groups(drawn) < 2)
    notes = [f"One side of {untested} comes from a single group, so chance cannot be tested."]
    if not testable:
        return Findings({}, {}, notes=notes)
    families: dict[str, dict[tuple[str, str], PermutationTest]] = {
        kind: {} for kind in significance.probes
    }
    pairs, threads = list(product(activations.by_layer, testable)), thread_count()

    @lru_cache(maxsize=1)
    def gram_of(pair: int) -> Gram:
        layer, drawn = pairs[pair]
        return Gram(activations.view(layer, drawn.rows))

    for pair, (layer, drawn) in enumerate(progress.track(pairs, "layer-concept pairs")):
        probes = unfitted_probes(car, cav, seed, layer, drawn.concept, drawn.repeat)
        folds = significance.folds if drawn.folds is None else len(set(drawn.folds))
        grouped = drawn.folds is not None or len(set(drawn.groups)) < len(drawn.rows)
        folds = min(folds, _fewest_groups(drawn))
        for kind, family in families.items():
            test = family[layer, drawn.concept] = PermutationTest(
                probes[kind],
                partial(gram_of, pair),
                drawn.has_concept,
                folds=folds,
                groups=drawn.groups if grouped else None,
                balanced=grouped,
                random_state=derive_seed(seed, "permutations", layer, drawn.concept),
                stop_above=None if thorough else significance.level,
            )
            test.extend_to(significance.permutations, n_jobs=threads)

    rows, metrics = [], {}
    level, cap = significance.level, significance.max_permutations
    for kind, family in families.items():
        concepts = [concept for _, concept in family]
        q_values = corrected(
            [*family.values()], level=level, cap=cap, n_jobs=threads, families=concepts
        )
        for ((layer, concept), test), q_value in zip(family.items(), q_values, strict=True):
            rows.append(
                {
                    "layer": layer,
                    "concept": concept,
                    "probe": kind,
                    "cv_accuracy": test.score,
                    "null_mean": test.null_mean,
                    "null_max": np.max(test.null_scores),
                    "permutations": test.count,
                    "p_value": test.p_value,
                    "q_value": q_value,
                    "significant": q_value <= level,
                }
            )
        metrics[f"significance/{kind}/max_p"] = max(test.p_value for test in family.values())
        metrics[f"significance/{kind}/share_significant"] = float(np.mean(q_values <= level))
    return Findings({"significance": pd.DataFrame(rows)}, metrics, notes=notes if untested else [])


def _fewest_groups(drawn: ConceptSet) -> int:
    return min(len(set(drawn.groups[drawn.has_concept == side])) for side in (0, 1))
