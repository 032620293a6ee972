"""Time permutation_test beside scikit-learn on real activations, and check that they agree.

carscope run mnist && python benchmarks/permutation.py out/mnist
"""

import argparse
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import permutation_test_score
from sklearn.svm import SVC
from threadpoolctl import threadpool_limits

import carscope


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description="Compare permutation tests, on one thread each.")
    parser.add_argument("folder", help="a run's output folder")
    parser.add_argument("--layer", default="conv1")
    parser.add_argument("--concept", default="loop")
    parser.add_argument("--permutations", type=int, default=100)
    arguments = parser.parse_args()

    region = carscope.load(arguments.folder).probe(arguments.layer, arguments.concept)
    X, y = region.examples_.astype(np.float64), region.has_concept_
    settings = {"n_permutations": arguments.permutations, "random_state": 0}
    print(f"{X.shape[0]} x {X.shape[1]}, {arguments.permutations} permutations, one thread")
    for probe, baseline in [
        (carscope.CAR(), SVC()),
        (carscope.CAV(), SGDClassifier(alpha=0.01, random_state=0)),
    ]:
        with threadpool_limits(1):
            ours, our_time = timed(partial(carscope.permutation_test, probe, X, y, **settings))
            theirs, their_time = timed(partial(permutation_test_score, baseline, X, y, **settings))
        if ours.score != theirs[0] or not np.array_equal(ours.null_scores, theirs[1]):
            raise SystemExit(f"{probe} does not give scikit-learn's scores.")
        print(
            f"{probe}: {our_time:.1f} s against {their_time:.1f} s, "
            f"{their_time / our_time:.1f} times faster, the same scores"
        )


if __name__ == "__main__":
    main()
