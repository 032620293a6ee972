"""A pretrained network on CUB-200-2011's birds, with their attributes as concepts.

>>> from carscope.paper.cases.cub import CASE
>>> CASE.layers
('layer1', 'layer2', 'layer3', 'layer4', 'avgpool')
"""

from __future__ import annotations

import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from carscope.errors import InputError
from carscope.paper.case import Case
from carscope.paper.cases.cub.files import (
    ATTRIBUTES,
    BOXES,
    COPY_AGAIN,
    MODELS,
    NAMES,
    image_names,
    locate,
    mask_of,
    names_by_id,
    numbers_by_id,
)
from carscope.readers.raw_files import SourceFile, Sources
from carscope.util import progress
from carscope.util.discovery import Code
from carscope.util.wording import counted

if TYPE_CHECKING:
    import pandas as pd

    from carscope.config.params import Params
    from carscope.paper.data import CaseData
    from carscope.paper.photographs import Photographs

PHOTOGRAPHS, SPECIES = 11_788, 200
RESNET = ("layer1", "layer2", "layer3", "layer4", "avgpool")
INCEPTION = ("Mixed_5d", "Mixed_6e", "Mixed_7b", "Mixed_7c", "avgpool")
SHARED = {
    "thorough": True,
    "concepts.repeats": 1,
    "significance.permutations": 25,
    "attribution.baseline": "blur",
}
NEW_HEAD = {"train.epochs": 100, "train.batch_size": 64, "train.learning_rate": 3e-3}
FINE_TUNING = {
    "train.optimizer": "sgd",
    "train.epochs": 1000,
    "train.patience": 50,
    "train.batch_size": 64,
    "train.weight_decay": 4e-5,
}


def variant(params: Params) -> tuple[tuple[str, ...], dict[str, Any]]:
    training = FINE_TUNING if params.cub.finetune else NEW_HEAD
    if params.cub.model == "inception_v3":
        return INCEPTION, training
    return RESNET, training | {"layers": ("layer3", "avgpool")}


def read(
    sources: Sources, model: str = "resnet18", finetune: bool = False, labels: str = "class"
) -> tuple[CaseData, pd.DataFrame]:
    import numpy as np

    from carscope.paper.cases.cub.concepts import from_attributes, from_table
    from carscope.paper.cases.cub.network import pretrained
    from carscope.paper.data import CaseData, Origin, Split
    from carscope.paper.photographs import Scenery
    from carscope.util.names import distinct

    files, side = sources["birds"].files, 299 if model == "inception_v3" else 224
    indexed = image_names(files["images.txt"])
    names = {key: name for key, name in indexed.items() if f"images/{name}" in files}
    if not names:
        where = sources["birds"].path
        raise InputError(f"{where} has none of the images in images.txt. {COPY_AGAIN}")
    ids, titles = list(names), names_by_id(files["classes.txt"])
    species, is_training = (
        np.array(numbers_by_id(files[name], 1, ids))[:, 0].astype(int)
        for name in ("image_class_labels.txt", "train_test_split.txt")
    )
    present, classes = np.unique(species, return_inverse=True)
    if not set(present) <= titles.keys() or set(is_training) != {0, 1} or len(present) < 2:
        raise InputError(
            f"{sources['birds'].path} needs two or more species, each named in classes.txt, and "
            "both training (1) and test (0) images in train_test_split.txt."
        )
    if "concepts" in sources:
        truth, labels = from_table(sources["concepts"], np.array(ids), species)
    else:
        official = files[ATTRIBUTES], files[NAMES]
        truth = from_attributes(*official, np.array(ids), species, is_training == 1, labels)

    photographs, frames = _checked([files[f"images/{name}"] for name in names.values()], side)
    masks = [files.get(mask_of(name)) for name in names.values()]
    boxes = np.full((len(ids), 4), np.nan)
    if BOXES in files:
        boxes = np.array(numbers_by_id(files[BOXES], 4, ids))
        boxes[:, 2:] += boxes[:, :2]
    scenes = list(sources["scenes"].files.values()) if "scenes" in sources else []
    scenery = Scenery(
        _checked(scenes, side)[0], _checked(masks, side, "L")[0], boxes, np.array(frames)
    )

    timm_name, is_subset = MODELS[model], len(ids) < PHOTOGRAPHS
    start = pretrained(sources["weights"].path, timm_name) if "weights" in sources else {}
    notes = _notes(len(indexed), len(names), len(present), labels, pretrained=bool(start))
    folders = [titles[key] for key in present]
    examples = CaseData(
        photographs,
        255,
        classes,
        np.where(is_training, Split.TRAIN, Split.TEST).astype(np.int8),
        tuple(distinct([(t.partition(".")[2] or t).replace("_", " ") for t in folders])),
        network_arguments={"model": timm_name, "classes": len(present), "finetune": finetune},
        origin=Origin(marks=("subset",) * is_subset, notes=notes),
        start=start,
        scenery=scenery,
    )
    return examples, truth


def _checked(
    files: Sequence[SourceFile | None], side: int, mode: str = "RGB"
) -> tuple[Photographs, list[tuple[int, int]]]:
    """Decode every file now, so that none can fail later. Return their frames' sizes too."""
    import numpy as np

    from carscope.paper.photographs import Photographs
    from carscope.readers.images import read_image

    def content(row: int) -> bytes:
        return file.read() if (file := files[row]) else b""

    sizes, frames = np.zeros(len(files), dtype=np.int64), []
    for row, file in enumerate(progress.track(files, "images")):
        if file:
            sizes[row] = len(encoded := file.read())
            try:
                frames.append(read_image(io.BytesIO(encoded), mode).size)
            except InputError as error:
                reason = str(error).rstrip(".")
                raise InputError(
                    f"{file.path} cannot be read: {reason}. Replace or remove it."
                ) from None
    return Photographs(content, sizes, side, mode), frames


def _notes(indexed: int, kept: int, species: int, labels: str, pretrained: bool) -> tuple[str, ...]:
    notes = []
    if kept < PHOTOGRAPHS:
        notes.append(
            f"The data is a subset: {kept:,} of the {PHOTOGRAPHS:,} photographs, and "
            f"{species} of the {SPECIES} species."
        )
    if absent := indexed - kept:
        notes.append(
            f"Left out, as images/ lacks them: {counted(absent, 'photograph')} of images.txt."
        )
    if labels == "class":
        notes.append(
            "Each concept is a list of species, so a layer that tells them apart finds it."
        )
    notes.append(
        "Some of these photographs are in ImageNet, which can flatter the pretrained network."
        if pretrained
        else "The network starts from random weights, not pretrained ones."
    )
    return tuple(notes)


CASE = Case(
    title="CUB-200-2011 birds",
    credit=(
        "Caltech-UCSD Birds-200-2011, by Wah, Branson, Welinder, Perona and Belongie (2011), with "
        "attributes labelled by crowd workers. Concepts by species follow Koh et al. (2020). The "
        "photographs belong to their photographers, and are for non-commercial research."
    ),
    locate=locate,
    read=read,
    network=Code("carscope.paper.cases.cub.network:build"),
    layers=RESNET,
    concepts={},
    studies=("accuracy", "significance", "global", "attribution", "background"),
    defaults={
        "quick": SHARED | {"attribution.examples": 12},
        "paper": SHARED
        | {"attribution.examples": 600, "cub.model": "inception_v3", "cub.finetune": True},
    },
    settings="cub",
    variant=variant,
    last_frozen=lambda params: "" if params.cub.finetune else "avgpool",
    featured=(
        "has_belly_color::brown",
        "has_belly_pattern::solid",
        "has_back_pattern::striped",
        "has_back_pattern::solid",
        "has_breast_color::black",
        "has_breast_color::white",
    ),
)
