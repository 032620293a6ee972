"""Whole audits, against the model's own passes and against the first release."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import subjects
from contest import Contest, Timed, require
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
MANY_CONCEPTS = """
import sys, time
sys.path.append(sys.argv[1])
import subjects

subject, started = subjects.small_network(), time.perf_counter()
result = subject.audit()
print(time.perf_counter() - started)
result.tables["significance"].to_csv(sys.argv[2])
"""


def against_one_pass(title: str, make: Callable[[Path], subjects.Subject]) -> Contest:
    def ours(materials: Materials) -> Callable[[], Any]:
        subject = make(materials.data)
        return lambda: subject.audit().verdicts["effect"].abs().to_numpy()

    def bare(materials: Materials) -> Callable[[], Any]:
        subject = make(materials.data)
        edited = [
            own.add(example) for own in subject.concepts.values() for example in subject.examples
        ]

        def effects() -> Any:
            found = subject.probabilities([*subject.examples, *edited])
            before, *after = np.split(found, len(subject.concepts) + 1)
            return [abs((own - before).mean(axis=0)) for own in after]

        return effects

    def same(ours: Any, theirs: Any) -> str:
        gaps = [abs(by_class - own).min() for own, by_class in zip(ours, theirs, strict=True)]
        return require(max(gaps) < 1e-5, "same effects")

    return Contest(title, "3x the time", ours, bare, same, all_cores=True, real_data=True)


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


def on_digits(released: bool) -> Callable[[Materials], Callable[[], Any]]:
    def side(materials: Materials) -> Callable[[], Any]:
        def work() -> Timed:
            with tempfile.TemporaryDirectory() as name:
                out, words = Path(name, "out"), ["run", "digits", "--study", "significance"]
                run([*CARSCOPE, *words, "--out", out], Path(name), materials.release(released))
                steps = json.loads((out / "manifest.json").read_text())["tasks"]
                (seconds,) = (s["seconds"] for s in steps if s["name"] == "study significance")
                return Timed(seconds, pd.read_csv(out / "tables/significance.csv"))

        return work

    return side


def many_concepts(released: bool) -> Callable[[Materials], Callable[[], Any]]:
    def side(materials: Materials) -> Callable[[], Any]:
        def work() -> Timed:
            with tempfile.TemporaryDirectory() as name:
                table, here = Path(name, "significance.csv"), Path(__file__).parent
                words = [sys.executable, "-Pc", MANY_CONCEPTS, here, table]
                seconds = float(run(words, Path(name), materials.release(released)))
                return Timed(seconds, pd.read_csv(table))

        return work

    return side


def same_tests(ours: pd.DataFrame, theirs: pd.DataFrame) -> str:
    passed, gaps = (
        theirs["significant"],
        (ours.filter(like="null") - theirs.filter(like="null")).abs(),
    )
    agrees = ours["significant"].equals(passed) and np.allclose(
        *(own.loc[passed, ["cv_accuracy", "p_value"]] for own in (ours, theirs))
    )
    how = (
        f"same outcomes, and same p for the {passed.sum()} of {len(passed)} that pass; `null_mean` "
        f"within {gaps['null_mean'].max():.3f}, `null_max` within {gaps['null_max'].max():.3f}"
    )
    return require(agrees, how)


CONTESTS = {
    "resnet": against_one_pass("ResNet-18, 400 pairs, 2 classes", subjects.resnet),
    "resnet-1000": against_one_pass(
        "ResNet-18, 400 pairs, 1,000 classes", partial(subjects.resnet, classes=1000)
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
        "only new inputs",
        through_a_spec(after_the_others=True),
        through_a_spec(after_the_others=False),
        same_metrics,
        all_cores=True,
        real_data=True,
    ),
    **{
        name: Contest(title, "5x", side(False), side(True), same_tests, all_cores=True)
        for name, title, side in (
            ("significance", "`significance` on `digits`, against the release", on_digits),
            ("concepts", "20 concepts on a small network, against the release", many_concepts),
        )
    },
}
