"""Whole audits, against the model's own passes or a cold run."""

import json
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
import subjects
from contest import Contest, Timed, on_the_processor, require
from materials import CARSCOPE, Materials, run

SPEC = """
version: 1
model:
  factory: model.py:build
  preprocess: {size: 112, mean: [0.485, 0.456, 0.406], std: [0.229, 0.224, 0.225]}
data: {images: photographs}
concepts:
  caption: {edit: {overlay: {text: SAMPLE}}}
  blurred: {edit: {blur: {radius: 2}}}
"""
MORE = "  compressed: {edit: {jpeg: {quality: 20}}}\n"
COUNTING = """
import timm

def note(module, inputs):
    with open("{log}", "a") as log:
        print(len(inputs[0]), file=log)

def build():
    model = timm.create_model("resnet18.a1_in1k", pretrained=True)
    model.register_forward_pre_hook(note)
    return model
"""


def against_one_pass(title: str, make: Callable[[Path], subjects.Subject]) -> Contest:
    def ours(materials: Materials) -> Callable[[], Any]:
        subject = make(materials.data)
        import_module("carscope.api.audit")  # as the baseline's libraries are imported untimed
        return partial(
            on_the_processor, lambda: subject.audit().verdicts["effect"].abs().to_numpy()
        )

    def bare(materials: Materials) -> Callable[[], Any]:
        subject = make(materials.data)
        edited = [
            edit.add(example) for edit in subject.concepts.values() for example in subject.examples
        ]

        def effects() -> Any:
            outputs = subject.probabilities([*subject.examples, *edited])
            before, *after = np.split(outputs, len(subject.concepts) + 1)
            return [abs((changed - before).mean(axis=0)) for changed in after]

        return partial(on_the_processor, effects)

    def same(ours: Any, theirs: Any) -> str:
        gaps = [abs(by_class - effect).min() for effect, by_class in zip(ours, theirs, strict=True)]
        return require(max(gaps) < 1e-5, "same effects")

    return Contest(title, ours, bare, same, real_data=True)


def through_a_spec(after_the_others: bool) -> Callable[[Materials], Callable[[], Any]]:
    def side(materials: Materials) -> Callable[[], Any]:
        folder = materials.folder / "spec"
        shutil.rmtree(folder, ignore_errors=True)
        (folder / "photographs").mkdir(parents=True)
        for number, image in enumerate(subjects.photographs(materials.data, 112)):
            image.save(folder / f"photographs/{number}.png")
        log, spec = folder / "rows.log", folder / "audit.yaml"
        (folder / "model.py").write_text(COUNTING.format(log=log))

        def audit(text: str) -> Any:
            spec.write_text(text)
            log.write_text("")
            run([*CARSCOPE, "audit", spec, "--out", folder / "out"], folder / "home")
            rows = sum(map(int, log.read_text().split()))
            return rows, json.loads((folder / "out/metrics.json").read_text())

        if after_the_others:
            audit(SPEC)
        return partial(audit, SPEC + MORE)

    return side


def same_metrics(ours: Any, theirs: Any) -> str:
    how = f"same metrics; {ours[0]:,} inputs run ({subjects.PAIRS} are new) against {theirs[0]:,}"
    return require(ours[1] == theirs[1], how)


def significance_on_digits(materials: Materials) -> Callable[[], Any]:
    def work() -> Timed:
        with tempfile.TemporaryDirectory() as home:
            out = Path(home, "out")
            run([*CARSCOPE, "run", "digits", "--study", "significance", "--out", out], Path(home))
            steps = json.loads((out / "manifest.json").read_text())["tasks"]
        (seconds,) = (step["seconds"] for step in steps if step["name"] == "study significance")
        return Timed(seconds, None)

    return work


def many_concepts(materials: Materials) -> Callable[[], Any]:
    subject = subjects.small_network()
    return lambda: subject.audit().notes


CONTESTS = {
    "resnet": against_one_pass("ResNet-18 at 112 pixels, 400 pairs, 2 classes", subjects.resnet),
    "resnet-1000": against_one_pass(
        "ResNet-18 at 128 pixels, 300 pairs, 1,000 classes",
        partial(subjects.resnet, classes=1000, side=128, count=300),
    ),
    "vit": against_one_pass("ViT-B at 112 pixels, 400 pairs, 2 classes", subjects.vit),
    **{
        f"distilbert-{count}": against_one_pass(
            f"DistilBERT, {count:,} sentences, 3 edits", partial(subjects.distilbert, count=count)
        )
        for count in (200, 1000)
    },
    "one-more": Contest(
        "A third concept in a spec, against a cold run",
        through_a_spec(after_the_others=True),
        through_a_spec(after_the_others=False),
        same_metrics,
        all_cores=True,
        real_data=True,
    ),
    "significance": Contest(
        "The `significance` study on `digits`", significance_on_digits, all_cores=True
    ),
    "concepts": Contest(
        "20 pixels of the digits as concepts, in two hidden layers", many_concepts, all_cores=True
    ),
}
