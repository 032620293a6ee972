"""The paper's Propositions C.1 (completeness) and D.1 (isometry), on seeded random networks."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import special_ortho_group
from torch import nn

import carscope
from carscope.studies.isometry import rotate

seeds, widths = st.integers(0, 10_000), st.integers(2, 12)


def problem(seed, width):
    torch.manual_seed(seed)
    model, inputs = (
        nn.Sequential(nn.Linear(5, width), nn.Tanh()).double(),
        torch.randn(40, 5).double(),
    )
    return model, inputs, (inputs[:, 0] > inputs[:, 0].median()).numpy()


def region(model, inputs, has_concept, layer, **options):
    return carscope.CAR(**options).fit(
        carscope.activations(model, inputs, layer)[layer], has_concept
    )


@settings(max_examples=15)
@given(seeds, widths, st.sampled_from(["rbf", "matern", "linear", "poly", "sigmoid"]))
def test_attributions_add_up_to_the_change_in_density(seed, width, kernel):
    model, inputs, has_concept = problem(seed, width)
    probe = region(model, inputs, has_concept, "1", kernel=kernel)
    shares = carscope.attribute(probe, model, inputs[:4], layer="1", n_steps=200)
    with torch.no_grad():
        change = probe.density(model(inputs[:4]).numpy()) - probe.density(
            model(0 * inputs[:4]).numpy()
        )
    assert shares.sum(axis=1) == pytest.approx(change, abs=1e-4)


@settings(max_examples=15)
@given(seeds, widths, st.sampled_from(["rbf", "matern"]), st.sampled_from([0.5, "median"]))
def test_a_radial_region_is_the_same_after_an_isometry(seed, width, kernel, gamma):
    model, inputs, has_concept = problem(seed, width)
    model.append(move := nn.Linear(width, width).double())
    move.weight.data = torch.tensor(special_ortho_group.rvs(width, random_state=seed))
    move.bias.data *= 30
    found = []
    for layer in ("1", "2"):
        probe = region(model, inputs[:30], has_concept[:30], layer, kernel=kernel, gamma=gamma)
        hidden = carscope.activations(model, inputs[30:], layer)[layer]
        shares = carscope.attribute(probe, model, inputs[30:], layer=layer, n_steps=8)
        found.append((probe.decision_function(hidden), probe.density(hidden), shares))
    # libsvm stops within 0.001 of the optimum.
    for before, after, tolerance in zip(*found, (5e-3, 1e-9, 1e-6), strict=True):
        assert after == pytest.approx(before, abs=tolerance)


@given(seeds, st.integers(1, 300))
def test_the_studys_rotation_keeps_distances(seed, width):
    random = np.random.default_rng(seed)
    points = random.normal(size=(6, width))
    assert pdist(rotate(points, random.choice([-1, 1], (2, width)))) == pytest.approx(pdist(points))
