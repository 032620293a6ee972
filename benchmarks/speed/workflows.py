"""Scans, repairs and the demo, against the plain work that each is built on."""

import os
import shutil
import tempfile
from collections.abc import Callable
from functools import partial, wraps
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import subjects
import torch
from contest import Contest, Timed, on_the_processor, require
from materials import CARSCOPE, THREADS, Materials, run
from PIL import Image
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression

import carscope

WATER = "Albatross|Auklet|Cormorant|Frigatebird|Fulmar|Gadwall|Grebe"
MANY, MEMORY_GB = 100_000, 4
MANY_SPEC = f"""
version: 1
model:
  factory: model.py:build
  preprocess: {{size: 64}}
data: {{images: images}}
concepts:
  framed: {{edit: {{border: {{width: 0.1}}}}}}
params: {{examples: all, memory_gb: {MEMORY_GB}}}
"""
MANY_MODEL = """
import timm, torch


def build():
    torch.manual_seed(0)
    return timm.create_model("mobilenetv3_small_100.lamb_in1k", pretrained=True, num_classes=2)
"""


def water_birds(data: Path, count: int) -> tuple[subjects.Subject, Any]:
    """A head that tells water birds from land birds, fitted on these photographs' mirror images."""
    subject = subjects.resnet(data, count=count)
    labels = pd.Series(map(str, subjects.bird_files(data, count))).str.contains(WATER).to_numpy(int)
    model: Any = subject.model
    with torch.no_grad():
        batches = torch.stack([*map(subject.preprocess, subject.examples)]).flip(3).split(32)
        features = [model.forward_features(b.to(subjects.DEVICE)).mean(dim=(2, 3)) for b in batches]
        fitted = LogisticRegression(C=0.03).fit(torch.cat(features).cpu(), labels)
        for own, values in ((model.fc.weight, fitted.coef_), (model.fc.bias, fitted.intercept_)):
            own.copy_(torch.tensor(np.concatenate([-values, values]) / 2))
    return subject, labels


def scanning(count: int) -> Contest:
    def ours(materials: Materials) -> Callable[[], Any]:
        from carscope.scanning import photographs
        from carscope.vision import encoders, pretrained

        subject, labels = water_birds(materials.data, count)
        scan, apart = carscope.scan, {"DINOv2": 0.0, "SigLIP": 0.0}
        for model in (pretrained.DINO, pretrained.SIGLIP):
            model.model()

        def counted(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
            @wraps(function)
            def call(*arguments: Any) -> Any:
                seconds, answer = on_the_processor(partial(function, *arguments))
                apart[name] += seconds
                return answer

            return call

        def work() -> Timed:
            with (
                patch.object(encoders, "_encoded", counted("DINOv2", encoders._encoded)),
                patch.object(photographs, "names_of", counted("SigLIP", photographs.names_of)),
            ):
                given = subject.model, subject.examples, labels
                seconds, found = on_the_processor(
                    lambda: scan(*given, preprocess=subject.preprocess)
                )
            confirmed = found.findings.query("status == 'confirmed'")["subject"].tolist()
            return Timed(seconds - sum(apart.values()), (confirmed, found.metrics, apart))

        return work

    def bare(materials: Materials) -> Callable[[], Any]:
        subject = subjects.resnet(materials.data, count=count)
        return partial(on_the_processor, partial(subject.probabilities, subject.examples))

    def outcome(ours: Any, _: Any) -> str:
        confirmed, metrics, apart = ours
        costs = ", ".join(f"{name} {seconds:.3g} s" for name, seconds in apart.items())
        how = f"background confirmed; {metrics['scan/edited_examples']:,.0f} edits; apart: {costs}"
        return require("background" in confirmed, how)

    return Contest(f"A scan of {count:,} images", ours, bare, outcome, real_data=True)


def census(materials: Materials) -> tuple[Any, pd.DataFrame, pd.Series]:
    """Boosted trees that were fitted on half of Adult, and the other half."""
    (file,) = (materials.data / "adult").glob("adult.data*")
    table = pd.read_csv(file, header=None, skipinitialspace=True).rename(columns=str)
    labels = table.pop("14") == ">50K"
    table = table.drop(columns=["5", "7"]).rename(columns={"9": "sex"})  # less its two proxies
    table = table.astype(dict.fromkeys(table.select_dtypes(exclude="number"), "category"))
    model = HistGradientBoostingClassifier(random_state=0).fit(table[::2], labels[::2])
    return model, table[1::2], labels[1::2]


def repairing(materials: Materials) -> Callable[[], Any]:
    repair, given, concepts = (
        carscope.repair,
        census(materials),
        {"sex": carscope.edits.column("sex")},
    )
    return partial(on_the_processor, lambda: repair(*given, concepts=concepts).outcome)


def plain_fit(materials: Materials) -> Callable[[], Any]:
    model, table, labels = census(materials)
    return partial(on_the_processor, lambda: model.fit(table, labels).n_iter_)


def demo(**variables: str) -> Callable[[Materials], Callable[[], Any]]:
    def work() -> str:
        with tempfile.TemporaryDirectory() as home, patch.dict(os.environ, variables):
            run([*CARSCOPE, "demo", Path(home, "demo")], Path(home))
            return carscope.load(Path(home, "demo/repair")).outcome

    return lambda _: work


def many_images(materials: Materials) -> Callable[[], Any]:
    """Each image is another crop of one of CUB's photographs."""
    folder, random = materials.folder / "many", np.random.default_rng(0)
    if not (folder / "audit.yaml").exists():
        (folder / "images").mkdir(parents=True, exist_ok=True)
        photographs: list[Image.Image] = subjects.photographs(materials.data, 128, 2000)
        for number in range(MANY):
            left, top = random.integers(64, size=2).tolist()
            crop = photographs[number % len(photographs)].crop((left, top, left + 64, top + 64))
            crop.save(folder / f"images/{number}.jpg")
        (folder / "model.py").write_text(MANY_MODEL)
        (folder / "audit.yaml").write_text(MANY_SPEC)
    shutil.rmtree(folder / "home", ignore_errors=True)
    return partial(
        run, [*CARSCOPE, "audit", folder / "audit.yaml", "--out", folder / "out"], folder / "home"
    )


CONTESTS = {
    **{f"scan-{count}": scanning(count) for count in (400, 1000)},
    "repair": Contest(
        "Repairing boosted trees on Adult, against one fit",
        repairing,
        plain_fit,
        lambda outcome, _: require(outcome == "removed", "sex is removed"),
        real_data=True,
    ),
    "demo": Contest(
        "`make run`, against the same on one thread",
        demo(),
        demo(**dict.fromkeys(THREADS, "1")),
        lambda ours, theirs: require(ours == theirs == "removed", "the mark is removed"),
        all_cores=True,
    ),
    "many": Contest(
        f"{MANY:,} images of 64 pixels in MobileNetV3, with `memory_gb` of {MEMORY_GB}",
        many_images,
        real_data=True,
    ),
}
