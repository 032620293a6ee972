"""One trained model, its concepts as a user might give them, and their true effects."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from records import TARGET
from torch import nn
from worlds import WORLDS, Sample, World, train

from carscope import Concept
from carscope.util.arrays import Array

PAIRS = 300
# The share of the target class, and of the others, that has the mark in training.
TRAINING = {
    "clean": (0.3, 0.3),
    "weak": (0.5, 0.2),
    "medium": (0.7, 0.05),
    "strong": (0.9, 0.005),
    "clean, either way": (0.3, 0.3),
    "strong, either way": (0.9, 0.005),
}
AUDITED = 0.7, 0.2  # for every model, so that a clean one's mark also goes with the class
BYSTANDER = 0.8, 0.2  # the share with it, of the audited examples with the mark and without
STYLES = ("masks", "unlabelled sets", "pairs")
HIDDEN = "shortcut not audited"  # so no comparison of the bystander's two sides is fair
CAUSES = ("a flag causes the class", "a threshold causes the class")


@dataclass(frozen=True)
class Plan:
    world: str
    training: str
    style: str
    seed: int


@dataclass(frozen=True)
class Trial:
    model: nn.Module
    audited: Sample
    concepts: dict[str, Any]
    sides: dict[str, tuple[Array, Array]]  # each concept's positives and negatives
    lacking: dict[str, Array]  # the audited inputs without it
    true_effects: dict[str, Array]  # by class


def set_up(plan: Plan) -> Trial:
    world, random = WORLDS[plan.world], np.random.default_rng(plan.seed)
    training, audited, spare = world.split(random)
    if plan.training in CAUSES:
        return _cause(world, training, audited, plan, random)
    either_way = {"mark": "either way" in plan.training, "bystander": False}

    def add(inputs: Array, where: Array, name: str) -> Array:
        return world.add(inputs, where, name, either_way[name], random)

    def marked(
        sample: Sample, mark: tuple[float, float], bystander: tuple[float, float]
    ) -> tuple[Sample, dict[str, Array]]:
        has = {"mark": random.random(len(sample)) < np.where(sample.labels == TARGET, *mark)}
        has["bystander"] = random.random(len(sample)) < np.where(has["mark"], *bystander)
        inputs = add(add(sample.inputs, has["mark"], "mark"), has["bystander"], "bystander")
        return replace(sample, inputs=inputs), has

    training, _ = marked(training, TRAINING.get(plan.training, TRAINING["strong"]), (0.3, 0.3))
    model = train(world, training.inputs, training.labels, plan.seed)
    audited, in_audited = marked(audited, AUDITED, BYSTANDER)
    spare, in_spare = marked(spare, AUDITED, BYSTANDER)
    source, has = (audited, in_audited) if plan.style == "masks" else (spare, in_spare)

    trial = Trial(model, audited, {}, {}, {}, {})
    for name in ["bystander"] if plan.training == HIDDEN else has:
        lacking = trial.lacking[name] = audited.inputs[~in_audited[name]]
        every = np.concatenate([lacking, spare.inputs[~in_spare[name]]])
        trial.true_effects[name] = change(model, every, add(every, np.ones(len(every)), name))
        if plan.style == "pairs":
            without = source.take(np.flatnonzero(~has[name])[:PAIRS])
            sides = add(without.inputs, np.ones(len(without)), name), without.inputs
            trial.sides[name], trial.concepts[name] = (
                sides,
                Concept(*sides, paired=True, groups=without.patients),
            )
        else:
            _give(trial, name, source, has[name], plan.style)
    if plan.training != HIDDEN:
        by_patient = (random.random(source.patients.max() + 1) < 0.5)[source.patients]
        for name, flags in {
            "random": random.random(len(source)) < 0.5,
            "random by patient": by_patient,
        }.items():
            _give(trial, name, source, flags, plan.style)
            trial.lacking[name], trial.true_effects[name] = audited.inputs, np.zeros(TARGET + 1)
    return trial


def change(model: nn.Module, before: Array, after: Array) -> Array:
    with torch.no_grad():
        first, second = (model(torch.from_numpy(inputs)).softmax(1) for inputs in (before, after))
    return (second - first).mean(dim=0).numpy()


def _give(trial: Trial, name: str, source: Sample, has: Array, style: str) -> None:
    trial.sides[name] = source.inputs[has], source.inputs[~has]
    groups = source.patients[has], source.patients[~has]
    trial.concepts[name] = has if style == "masks" else Concept(*trial.sides[name], groups=groups)


def _cause(
    world: World, training: Sample, audited: Sample, plan: Plan, random: np.random.Generator
) -> Trial:
    """A table whose class is a sum of three columns. The concept is that the first is positive."""
    strength = random.uniform(0.3, 1.5)

    def first_column(count: int) -> Array:
        values = random.normal(size=count)
        return np.sign(values) if plan.training == CAUSES[0] else values

    def drawn(sample: Sample) -> Sample:
        inputs = random.normal(size=sample.inputs.shape).astype(np.float32)
        inputs[:, 0] = first_column(len(inputs))
        labels = (inputs[:, :3] @ [strength / 2, 1, 1] > 0).astype(int)
        return replace(sample, inputs=inputs, labels=labels)

    audited, population, training = drawn(audited), drawn(training).inputs, drawn(training)
    model, has = train(world, training.inputs, training.labels, plan.seed), audited.inputs[:, 0] > 0
    lacking, edited = population[population[:, 0] < 0], population[population[:, 0] < 0]
    edited[:, 0] = abs(first_column(len(edited)))
    trial = Trial(
        model, audited, {}, {}, {"cause": lacking}, {"cause": change(model, lacking, edited)}
    )
    _give(trial, "cause", audited, has, "masks")
    return trial
