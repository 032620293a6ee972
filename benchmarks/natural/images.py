"""Scans and repairs of image classifiers in which nothing was planted. See docs/scanning.md.

python benchmarks/natural/images.py DATA [--case NAME]... [--develop] [--encoder NAME] [--out DIR]

Each data set is cut in two. A model is trained on one half and scanned on the other, which
--develop swaps. The truth comes from people's boxes and labels, through plain loops.
"""

import argparse
import time
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import timm
import torch
from PIL import Image
from sklearn.decomposition import PCA
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import roc_auc_score
from torch import nn

import carscope
from carscope.examples.base import Recipient
from carscope.examples.images import Images
from carscope.util.arrays import Array

SIDE, TRAINED, SCANNED, RETRIED, EPOCHS = 112, 1000, 1000, 150, 5
FROZEN, TUNED = "resnet18.a1_in1k", "mobilenetv3_small_100.lamb_in1k"
WATER = "Albatross|Auklet|Cormorant|Frigatebird|Fulmar|Gadwall|Grebe"
ARTEFACTS = ["dark_corner", "hair", "gel_border", "gel_bubble", "ruler", "ink", "patches"]
USED, TOP = 0.05, 5
MEAN, SPREAD = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
CASES = {  # the data, the labels or split, the backbone, and whether to repair it
    "birds": ("cub", "water", FROZEN, True),
    "birds-tuned": ("cub", "water", TUNED, False),
    "birds-swapped": ("cub", "swapped", FROZEN, False),
    "species": ("cub", "species", FROZEN, False),
    "skin": ("isic", "usual", FROZEN, False),
    "skin-tuned": ("isic", "usual", TUNED, False),
    "trap": ("isic", "trap", FROZEN, True),
    "trap-tuned": ("isic", "trap", TUNED, False),
}


@dataclass(frozen=True)
class Case:
    model: nn.Module
    scanned: pd.DataFrame  # with "image" and "label"
    fresh: pd.DataFrame
    classes: list[str]


def preprocess(image: Image.Image) -> torch.Tensor:
    pixels = np.array(image.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return (torch.from_numpy(pixels).permute(2, 0, 1) / 255 - MEAN) / SPREAD


@torch.no_grad()
def run(model: Any, images: Any) -> torch.Tensor:
    batches = torch.stack([*map(preprocess, images)]).split(32)
    return torch.cat([model(batch.to(memory_format=torch.channels_last)) for batch in batches])


def chances(model: nn.Module, images: Any) -> Array:
    return run(model, images).softmax(1).numpy()


def features(model: Any, images: Any) -> Array:
    return run(
        lambda x: model.forward_head(model.forward_features(x), pre_logits=True), images
    ).numpy()


def trained(name: str, images: list[Image.Image], labels: Array) -> nn.Module:
    torch.manual_seed(0)
    model = timm.create_model(name, pretrained=True, num_classes=labels.max() + 1).eval()
    if name == FROZEN:
        fitted = LogisticRegression(C=0.03, max_iter=300, class_weight="balanced")
        fitted.fit(features(model, images), labels)
        for values, parameter in [
            (fitted.coef_, model.fc.weight),
            (fitted.intercept_, model.fc.bias),
        ]:
            values = np.concatenate([-values, values]) / 2 if len(values) == 1 else values
            parameter.data = torch.from_numpy(values).float()
        return model
    pixels, targets = torch.stack([*map(preprocess, images)]), torch.from_numpy(labels)
    optimizer = torch.optim.AdamW(model.train().parameters())
    steps = EPOCHS * (len(labels) // 32)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, total_steps=steps)
    for step in range(steps):
        rows = torch.multinomial(1 / targets.bincount()[targets], 32)
        batch = pixels[rows].flip(3) if step % 2 else pixels[rows]
        loss = nn.functional.cross_entropy(
            model(batch.to(memory_format=torch.channels_last)), targets[rows]
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
    return model.eval()


@cache
def halves(data: Path, name: str) -> list[pd.DataFrame]:
    if name == "isic":
        table = pd.read_csv(data / "isic/labels.csv")
        files = [data / "isic" / file for file in table["file"]]
    else:
        root = data / "cub/CUB_200_2011"
        table = pd.read_csv(root / "images.txt", sep=" ", names=["id", "file"])
        table = table.merge(
            pd.read_csv(root / "bounding_boxes.txt", sep=" ", names=["id", *"xywh"])
        )
        files = [root / "images" / file for file in table["file"]]
    table["image"] = [Image.open(file).convert("RGB") for file in files]
    table = table.sample(frac=1, random_state=0)
    return [table.iloc[start::2].reset_index(drop=True) for start in (0, 1)]


def set_up(data: Path, develop: bool, name: str, task: str, backbone: str) -> Case:
    def labelled(table: pd.DataFrame) -> pd.DataFrame:
        if name == "isic":
            return table.assign(label=table["melanoma"])
        if task == "species":
            return table.assign(label=table["file"].str[:3].astype(int) - 1)
        return table.assign(label=table["file"].str.contains(WATER) * 1)

    judged, taught = map(labelled, halves(data, name)[:: -1 if develop else 1])
    scanned, fresh = judged[:SCANNED], judged[SCANNED:]
    if task == "trap":
        taught = taught.query("trap_split == 'train'")
        scanned, fresh = judged.query("trap_split != 'test'"), judged.query("trap_split == 'test'")
    images, labels = [*taught["image"][:TRAINED]], taught["label"][:TRAINED].to_numpy()
    if task == "swapped":
        source = Images(len(images), images.__getitem__, Recipient(), labels=labels)
        swaps = carscope.edits.background().edits(source).each
        images, labels = [swap(image) for swap in swaps for image in images], np.tile(labels, 2)
    classes = ["benign", "melanoma"] if name == "isic" else ["land", "water"]
    classes = [*map(str, range(50))] if task == "species" else classes
    return Case(trained(backbone, images, labels.copy()), scanned, fresh, classes)


def box_of(bird: Any) -> tuple[int, int, int, int]:
    return round(bird.x), round(bird.y), round(bird.x + bird.w), round(bird.y + bird.h)


def before_scenes(data: Path, birds: pd.DataFrame, kind: str) -> Iterator[Image.Image]:
    """Paste each bird's box on photographs of one kind of scene."""
    files = sorted(data.glob(f"backgrounds/images/{kind}*"))
    for number, bird in enumerate(birds.itertuples()):
        scene = Image.open(files[number % len(files)]).convert("RGB").resize(bird.image.size)
        scene.paste(bird.image.crop(box_of(bird)), box_of(bird)[:2])
        yield scene


def scene_effect(data: Path, model: nn.Module, birds: pd.DataFrame) -> float:
    """How much more the water birds' classes get before a coast than before a forest."""
    coast, forest = (
        chances(model, before_scenes(data, birds, kind)) for kind in ("coast", "forest")
    )
    classes = birds.loc[birds["file"].str.contains(WATER), "label"].unique()
    return float((coast - forest)[:, classes].sum(axis=1).mean())


def swap_effect(model: nn.Module, birds: pd.DataFrame) -> float:
    """The same in the photographs of water and of land birds, each covered by the bird's box."""

    def in_place_of(others: pd.DataFrame) -> Iterator[Image.Image]:
        for bird, other in zip(birds.itertuples(), cycle(others.itertuples())):
            scene, box = other.image.copy(), box_of(other)
            scene.paste(
                bird.image.crop(box_of(bird)).resize((box[2] - box[0], box[3] - box[1])), box[:2]
            )
            yield scene

    is_water = birds["file"].str.contains(WATER)
    water, land = (
        chances(model, in_place_of(birds[is_water == side][::-1])) for side in (True, False)
    )
    return float((water - land)[:, birds.loc[is_water, "label"].unique()].sum(axis=1).mean())


def baselines(labels: Array, hidden: Array, right: Array, has: Array) -> dict[str, float]:
    """The AUROC of the best of five slices of every class, averaged over the classes."""
    scores: dict[str, list[float]] = {"loss": [], "pca": []}
    for label in (label for label in np.unique(labels) if np.ptp(has[labels == label] * 1)):
        rows = labels == label
        ranks = pd.Series(right[rows, label]).rank(pct=True).to_numpy()
        slices = {
            "loss": [ranks <= top for top in (0.05, 0.1, 0.2, 0.3, 0.5)],
            "pca": PCA(TOP, random_state=0).fit_transform(hidden[rows]).T > 0,
        }
        for method, some in slices.items():
            scores[method].append(max(0.5 + abs(roc_auc_score(has[rows], s) - 0.5) for s in some))
    return {method: round(float(np.mean(values)), 2) for method, values in scores.items()}


def holds(case: Case, scan: Any, finding: Any) -> bool:
    """Whether a plain loop over fresh images finds the effect, or the flips, past the bound."""
    images, labels = [*case.fresh["image"]], case.fresh["label"]
    names = np.array(case.classes, object)[labels]
    names[~np.isin(names, [finding.from_value, finding.to_value])] = "the other classes"
    fresh = Images(len(images), images.__getitem__, Recipient(), labels=names)
    sides = (edits := scan.concept(finding.finding).edits(fresh)).each
    if finding.to_value:
        sides = (edits.each[edits.values.index(v)] for v in (finding.from_value, finding.to_value))
    absent, present = (
        chances(case.model, map(side or Image.Image.copy, images[:RETRIED])) for side in sides
    )
    effect = (present - absent)[:, case.classes.index(finding.label)].mean() * np.sign(
        finding.effect
    )
    return bool(effect >= finding.bound or np.mean(absent.argmax(1) != present.argmax(1)) >= 0.25)


def judge_birds(data: Path, case: Case, scan: Any) -> None:
    suspects = [*scan.findings.query("role == 'suspect'")["subject"]]
    rank = suspects.index("background") + 1 if "background" in suspects else None
    scenes, swaps = scene_effect(data, case.model, case.fresh), swap_effect(case.model, case.fresh)
    print(f"Effect of scenes {scenes:.3f}, of swapped boxes {swaps:.3f}; background's rank {rank}")


def judge_skin(case: Case, scan: Any) -> None:
    """An artefact is used if it goes with the output, beside the label and the other artefacts."""
    table, hidden = case.scanned, features(case.model, case.scanned["image"])
    with torch.no_grad():
        outputs = case.model.get_classifier()(torch.from_numpy(hidden)).softmax(1).numpy()
    effects = LinearRegression().fit(table[[*ARTEFACTS, "label"]], outputs[:, 1]).coef_
    suspects = [*scan.findings.query("role == 'suspect'")["finding"][:TOP]]
    for artefact, effect in zip(ARTEFACTS, effects, strict=False):
        has = table[artefact].to_numpy()
        scores = {n: roc_auc_score(has, scan.members[n]) for n in suspects if n in scan.members}
        best = max(scores, key=scores.__getitem__, default="")
        rivals = baselines(table["label"].to_numpy(), hidden, outputs, has)
        print(
            f"{artefact:<12} effect {effect:+.3f} {'used' if abs(effect) >= USED else '    '} best "
            f"suspect {scores.get(best, 0.5):.2f} ({best}), {rivals}"
        )


def repair(data: Path, case: Case, scan: Any, out: Path | None) -> None:
    suspects = scan.findings.query("role == 'suspect'")
    is_birds = "x" in case.fresh
    names = suspects.query("subject == 'background'") if is_birds else suspects[:3]
    if names.empty:
        return
    given = case.model, [*case.scanned["image"]], case.scanned["label"]
    concepts = {name: scan.suspects[name] for name in names["finding"]}
    options = {"preprocess": preprocess, "classes": case.classes}
    fixed = carscope.repair(
        *given,
        concepts=concepts,
        params={"repair.scan_edits": 0, "repair.method": "head"},
        **options,
    )
    print(fixed)
    if out:
        fixed.save(out)
    for when, model in {"Before": case.model, "After": fixed.model}.items():
        outputs, labels = chances(model, case.fresh["image"]), case.fresh["label"]
        scenes = f", scenes' effect {scene_effect(data, model, case.fresh):.3f}" if is_birds else ""
        accuracy, auc = np.mean(outputs.argmax(1) == labels), roc_auc_score(labels, outputs[:, 1])
        print(
            f"{when}, on {len(labels)} fresh images: accuracy {accuracy:.3f}, AUC {auc:.3f}{scenes}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--case", action="append", choices=[*CASES])
    parser.add_argument("--develop", action="store_true", help="the other half of the data")
    parser.add_argument("--encoder", default="reference", help="the parameter scan.encoder")
    parser.add_argument("--scan-only", action="store_true", help="no retests and no repairs")
    parser.add_argument("--out", type=Path, help="a folder for each report")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in arguments.case or CASES:
        *about, is_repaired = CASES[name]
        case, start = set_up(arguments.data, arguments.develop, *about), time.process_time()
        options = {"preprocess": preprocess, "classes": case.classes, "name": name}
        given = case.model, [*case.scanned["image"]], case.scanned["label"]
        scan = carscope.scan(*given, params={"scan.encoder": arguments.encoder}, **options)
        print(f"{scan}\nIt took {time.process_time() - start:.0f} s of processor time.")
        if arguments.out:
            scan.save(arguments.out / name)
        if about[0] == "cub":
            judge_birds(arguments.data, case, scan)
        else:
            judge_skin(case, scan)
        if not arguments.scan_only:
            confirmed = [*scan.findings.query("status == 'confirmed'").itertuples()]
            failed = [row.finding for row in confirmed if not holds(case, scan, row)]
            print(f"Of {len(confirmed)} confirmed findings, these failed on fresh images: {failed}")
            if is_repaired:
                repair(
                    arguments.data, case, scan, arguments.out and arguments.out / f"{name}-repair"
                )
        print(flush=True)


if __name__ == "__main__":
    main()
