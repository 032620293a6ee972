"""Activations, attribution and TCAV, against a bare pass and Captum."""

import random
import tempfile
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients
from captum.concept import TCAV, Concept
from contest import Contest, require
from materials import LAYERS, SIDES, Materials, resnet
from scipy.stats import ttest_ind
from torch.utils.data import DataLoader

import carscope
from carscope import audit as run_audit
from carscope.examples.selection import Selection
from carscope.explain.attribution import IntegrationPath, attribute_all
from carscope.models.pytorch import TorchModel

EXPLAINED, BLOCKS = slice(60_000, 60_500), ["layer2", "layer3", "layer4"]
SET_SIZE, RANDOM_SETS = 50, 10


def captum_maps(model: Any, images: Any, labels: Any, sets: Any, gammas: Any, sides: Any) -> Any:
    """For each concept's density at the last hidden layer, and then for the class."""

    def density(examples: Any, gamma: float) -> Callable[[Any], Any]:
        points, weights = torch.tensor(examples), torch.tensor(2.0 * sides - 1).float() / 200
        body = model[:-1]
        return lambda x: torch.exp(-gamma * torch.cdist(body(x), points).square()) @ weights

    functions = [(density(*pair), None) for pair in zip(sets, gammas, strict=True)]
    functions.append((lambda x: model(x).softmax(dim=1), torch.from_numpy(labels)))
    # Four examples a call, and so 200 points. No other size was reliably faster.
    parts = [slice(start, start + 4) for start in range(0, len(images), 4)]
    maps = [
        IntegratedGradients(function).attribute(
            torch.from_numpy(images[part]), target=None if target is None else target[part]
        )
        for function, target in functions
        for part in parts
    ]
    return torch.cat(maps).detach().numpy().reshape(len(functions), *images.shape)


def attributing(ours: bool) -> Callable[[Materials], Callable[[], Any]]:
    def side(materials: Materials) -> Callable[[], Any]:
        model, sets = materials.model(), materials["lin2"]
        images, labels = materials["images"][EXPLAINED].copy(), materials["labels"][EXPLAINED]
        regions = [carscope.CAR().fit(X, SIDES).tune_density() for X in sets]
        if not ours:
            gammas = [region.density_gamma_ for region in regions]
            return lambda: captum_maps(model, images, labels, sets, gammas, SIDES)
        path, inputs = (
            IntegrationPath("integrated_gradients", 50, 0),
            Selection.of(TorchModel(model).examples(images)),
        )
        return lambda: np.array(
            [
                a.maps
                for a in attribute_all(TorchModel(model), inputs, regions, "lin2", path, labels)
            ]
        )

    return side


def same_maps(ours: Any, theirs: Any) -> str:
    error = np.linalg.norm(ours - theirs) / np.linalg.norm(theirs)
    return require(error < 1e-3, f"relative error {error:.0e}")


def tcav_materials(materials: Materials) -> tuple[Any, list[Any], list[Any], Any, int]:
    """Each digit is a concept. The class is the one that ResNet-18 most often calls a digit."""
    labels, draws, model = materials["labels"][:60_000], np.random.default_rng(0), resnet()
    concepts = [np.flatnonzero(labels == digit)[:SET_SIZE] for digit in range(10)]
    others = draws.permutation(np.arange(1000, 60_000))[: SET_SIZE * (RANDOM_SETS + 1)]
    rows = np.concatenate([*concepts, others, np.arange(60_000, 60_100)])
    *sets, first, second = materials.enlarged(rows, side=112).split(SET_SIZE)
    with torch.no_grad():
        target = model(first[:16]).argmax(dim=1).mode().values.item()
    return model, sets[:10], sets[10:], torch.cat([first, second]), target


def our_tcav(materials: Materials) -> Callable[[], Any]:
    model, concepts, randoms, inputs, target = tcav_materials(materials)
    named = {str(n): carscope.Concept(images, randoms[0]) for n, images in enumerate(concepts)}
    params = {"significance.probes": "cav", "concepts.repeats": 1, "density.trials": 1}

    def audit() -> Any:
        result = run_audit(
            model,
            inputs,
            np.full(len(inputs), target),
            concepts=named,
            layers=BLOCKS,
            pooling="none",
            studies=["significance", "global"],
            params=params,
        )
        scores = result.tables["global"]
        return scores.pivot(index="concept", columns="layer", values="tcav_logit").to_numpy()

    return audit


def captums_tcav(materials: Materials) -> Callable[[], Any]:
    model, concepts, randoms, inputs, target = tcav_materials(materials)
    every = [Concept(n, str(n), DataLoader(s, 16)) for n, s in enumerate([*concepts, *randoms])]
    # The last of these is random too, and gives the scores that the t-test compares with.
    pairs = [[tested, other] for tested in [*every[:10], every[-1]] for other in every[10:-1]]

    def interpret() -> Any:
        random.seed(0)  # Captum splits each set with it
        np.random.seed(0)
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            tcav = TCAV(model, BLOCKS, save_path=folder)
            by_pair = tcav.interpret(inputs, pairs, target=target)
        scores = [[by_pair[f"{a.id}-{b.id}"][n]["sign_count"][0] for n in BLOCKS] for a, b in pairs]
        *real, chance = np.array(scores).reshape(11, RANDOM_SETS, 3)
        return np.array(real), ttest_ind(real, chance[None], axis=1).pvalue

    return interpret


def alike_scores(ours: Any, theirs: Any) -> str:
    """A vector varies with its negatives, so ours is held to how much Captum's own vary."""
    mean = theirs[0].mean(axis=1)
    gap, spread = abs(ours - mean).mean(), abs(theirs[0] - mean[:, None]).mean()
    how = f"scores {gap:.2f} from Captum's mean; its own draws are {spread:.2f} from it"
    return require(gap <= 1.5 * spread, how)


def passes(name: str, network: Any, images: Any, layers: Any, size: int) -> Contest:
    def side(ours: bool) -> Callable[[Materials], Callable[[], Any]]:
        def set_up(materials: Materials) -> Callable[[], Any]:
            model, inputs = network(materials), images(materials)

            @torch.no_grad()
            def bare() -> Any:
                return torch.cat([model(batch) for batch in inputs.split(size)]).numpy()

            def read() -> Any:
                return carscope.activations(model, inputs, layers, batch_size=size)[layers[-1]]

            return read if ours else bare

        return set_up

    def same(ours: Any, theirs: Any) -> str:
        return require(np.allclose(ours, theirs, atol=1e-4), "same outputs")

    return Contest(f"Activations, {name}", side(True), side(False), same, repeats=7)


CONTESTS = {
    "attribution": Contest(
        "Attribution, 4 concepts and vanilla, 500 digits",
        attributing(ours=True),
        attributing(ours=False),
        same_maps,
        repeats=3,
    ),
    "tcav": Contest(
        "TCAV with significance, 10 concepts, 3 ResNet-18 layers, 112 pixels",
        our_tcav,
        captums_tcav,
        alike_scores,
    ),
    "activations": passes(
        "4 layers of ResNet-18, 128 images",
        lambda materials: resnet(),
        lambda materials: materials.enlarged(np.arange(128)).contiguous(),
        [*BLOCKS, "fc"],
        16,
    ),
    "activations-small": passes(
        "5 layers of the MNIST network, 10,000 digits",
        Materials.model,
        lambda materials: torch.from_numpy(materials["images"][60_000:].copy()),
        [*LAYERS, "head"],
        256,
    ),
}
