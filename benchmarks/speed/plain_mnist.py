"""The paper's four main MNIST studies, as one would write them without carscope.

It reads the concept sets and density widths of carscope's run, so that the answers can be compared.
It does less: class scores only at the deepest layer, for one draw, and no report.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from materials import CONCEPTS, LAYERS, Materials
from networks import captum_maps
from probes import plain_width
from sklearn.linear_model import SGDClassifier
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.model_selection import permutation_test_score
from sklearn.svm import SVC


def main(materials: Materials, tables: Path, answer: Path) -> None:
    model, images, labels = materials.model(), materials["images"], materials["labels"][60_000:]
    sets, truth = pd.read_csv(tables / "concept_sets.csv"), materials["truth"][60_000:]
    rows = np.union1d(sets["row"], np.arange(60_000, 70_000))
    parts: dict[str, list[torch.Tensor]] = {layer: [] for layer in LAYERS}
    with torch.no_grad():
        for batch in torch.from_numpy(images[rows]).split(256):
            for layer in LAYERS:
                batch = getattr(model, layer)(batch)
                parts[layer].append(batch.flatten(1))
    hidden = {layer: torch.cat(chunks).numpy() for layer, chunks in parts.items()}

    def examples(layer: str, concept: str, repeat: int, role: str) -> tuple[np.ndarray, np.ndarray]:
        part = sets[(sets[["concept", "repeat", "role"]] == (concept, repeat, role)).all(axis=1)]
        return hidden[layer][np.searchsorted(rows, part["row"])], part["has_concept"].to_numpy(int)

    figures, first = {}, {}
    for layer in LAYERS:
        scores: dict[str, list[float]] = {"car": [], "cav": []}
        for concept in CONCEPTS:
            for repeat in range(10):
                X, y = examples(layer, concept, repeat, "fit")
                held_out = examples(layer, concept, repeat, "holdout")
                for kind, probe in {"car": SVC(), "cav": SGDClassifier(alpha=0.01)}.items():
                    scores[kind].append(probe.fit(X, y).score(*held_out))
                    if repeat == 0:
                        first[concept, kind] = probe
                        p_value = permutation_test_score(probe, X, y, n_jobs=-1)[2]
                        name = f"significance/{kind}/max_p"
                        figures[name] = max(p_value, figures.get(name, 0))
        figures |= {f"accuracy/{kind}/{layer}": np.mean(s) for kind, s in scores.items()}

    test = torch.tensor(hidden["lin2"][-10_000:], requires_grad=True)
    own_class = model.head(test).softmax(dim=1)[np.arange(10_000), labels]
    slopes = torch.autograd.grad(own_class.sum(), test)[0].numpy()
    flags = {
        "tcar": [first[concept, "car"].predict(test.detach()) for concept in CONCEPTS],
        "tcav": [slopes @ first[concept, "cav"].coef_[0] > 0 for concept in CONCEPTS],
    }
    true = pd.DataFrame(truth).groupby(labels).mean().to_numpy().ravel()
    for name, columns in flags.items():
        shares = pd.DataFrame(np.transpose(columns)).groupby(labels).mean().to_numpy().ravel()
        figures[f"global/r_{name}"] = np.corrcoef(shares, true)[0, 1]

    fitted = [examples("lin2", concept, 0, "fit") for concept in CONCEPTS]
    for X, y in fitted:
        distances = euclidean_distances(X, squared=True)
        plain_width(X, y, lambda gamma, squared=distances: np.exp(-gamma * squared))
    # Many widths tie for the best accuracy, and the maps depend on which is taken. So the search
    # above counts for its time, and the "width" benchmark judges its answer.
    chosen = pd.read_csv(tables / "density_trials.csv").query("chosen").set_index("concept")
    gammas = chosen.loc[list(CONCEPTS), "gamma"].tolist()
    points, sides = [X[np.argsort(y)] for X, y in fitted], np.repeat([0, 1], 200)
    *maps, vanilla = captum_maps(model, images[60_000:], labels, points, gammas, sides)
    correlations = [np.corrcoef(m.ravel(), vanilla.ravel())[0, 1] for m in maps]
    figures["attribution/max_r_vanilla"] = np.abs(correlations).max()
    answer.write_text(json.dumps(figures))


if __name__ == "__main__":
    main(Materials(Path(sys.argv[1])), *map(Path, sys.argv[2:]))
