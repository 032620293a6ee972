"""The paper's 1-D CNN on MIT-BIH heartbeats, with the kinds of abnormal beat as concepts.

>>> from carscope.paper.cases.ecg import CASE
>>> CASE.layers
('conv1', 'conv2', 'conv3', 'lin')
"""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING

from carscope.errors import InputError
from carscope.paper.archives import contents, files_below, unzipped
from carscope.paper.case import Case
from carscope.paper.downloads import download
from carscope.readers.raw_files import SourceFile, SourceFolder, Sources
from carscope.util.discovery import Code
from carscope.util.seeds import derive_seed

if TYPE_CHECKING:
    import pandas as pd

    from carscope.paper.data import CaseData
    from carscope.util.arrays import Array

ARCHIVE = "mit-bih-arrhythmia-database-1.0.0.zip"
MIRRORS = (f"https://physionet.org/static/published-projects/mitdb/{ARCHIVE}",)
RECORD_FILE = re.compile(r"\d{3}\.(hea|dat|atr)|sha256sums\.txt")
BEAT_FILE = re.compile(r"mitbih_(train|test).*\.csv(\.gz)?")
RECORDS, KAGGLE_BEATS = 48, 109_446
# The test half of de Chazal et al. (2004), with two of the four paced records, and without 202,
# which is the same man as the training record 201.
TEST_RECORDS = (
    *(100, 103, 104, 105, 111, 113, 117, 121, 123, 200, 210, 212),
    *(213, 214, 217, 219, 221, 222, 228, 231, 232, 233, 234),
)
TEST_SHARE, LIFTED_TO = 0.2, 0.25  # of the beats; of the normal count
MEANINGS = {
    "supraventricular": "A premature beat that starts above the ventricles (class S).",
    "ventricular": "A premature or escape beat that starts in the ventricles (class V).",
    "fusion": "A ventricular beat merged with a normal one (class F).",
    "unknown": "A paced or unclassifiable beat (class Q).",
}
REMEDY = (
    "Point --data at MIT-BIH's zip file or records, or at a folder with mitbih_train.csv and "
    "mitbih_test.csv. Leave it out to download the records."
)
TRAINING = {"train.batch_size": 300}


def locate(data: Path | None, downloads: Path) -> Sources:
    if data is None:
        download(MIRRORS, downloads / ARCHIVE, _is_whole)
        data = downloads / ARCHIVE
    if data.is_file() and data.suffix.lower() == ".zip":
        return {"beats": SourceFile.at(data)}
    if not data.exists():
        raise InputError(f"{data} does not exist. {REMEDY}")
    # One record or one of the two CSV files stands for its folder.
    paths = list(files_below(data.parent, 1) if data.is_file() else files_below(data))
    if data.is_file():
        kind = BEAT_FILE if BEAT_FILE.fullmatch(name := data.name.lower()) else RECORD_FILE
        paths = [p for p in paths if kind.fullmatch(p.name.lower()) and kind.fullmatch(name)]
    for pattern in (RECORD_FILE, BEAT_FILE):
        files = [path for path in paths if pattern.fullmatch(path.name.lower())]
        if folder := next((p.parent for p in files if p.suffix.lower() != ".txt"), None):
            return {"beats": SourceFolder.at(folder, (p.name for p in files if p.parent == folder))}
    archives = [path for path in paths if path.suffix.lower() == ".zip"]
    if len(archives) != 1:
        raise InputError(f"{data} has no MIT-BIH records or beat files. {REMEDY}")
    return {"beats": SourceFile.at(archives[0])}


def read(sources: Sources, split: str = "beat") -> tuple[CaseData, pd.DataFrame]:
    import numpy as np

    from carscope.paper.data import CaseData, Origin, Split
    from carscope.paper.splitting import by_class

    where, groups = sources["beats"].path, None
    files = _by_name(contents(sources["beats"]))
    if records := _records(files):
        from carscope.paper.cases.ecg.records import read_records

        beats, kinds, numbers = read_records(files, records, where)
        subset = f"{len(records)} of the {RECORDS} records" if len(records) < RECORDS else ""
        if split == "patient":
            is_test, groups = np.isin(numbers, TEST_RECORDS), np.where(numbers == 202, 201, numbers)
        else:  # like MNIST's, the split is the same for any seed
            is_test = by_class(kinds, TEST_SHARE, np.random.default_rng(0))
    else:
        if split == "patient":
            raise InputError(
                "Kaggle's files do not say whose each beat is. Use PhysioNet's records, or set "
                "ecg.split=beat."
            )
        beats, kinds, is_test = _read_csvs(files, where)
        subset = f"{len(beats):,} of the {KAGGLE_BEATS:,} beats" * (len(beats) < KAGGLE_BEATS)
    for name, side in {"training": ~is_test, "test": is_test}.items():
        if len(set(kinds[side] > 0)) < 2:
            raise InputError(
                f"The {name} split of {where} lacks normal or abnormal beats. {REMEDY}"
            )
    notes = [f"The data is a subset: {subset}."] if subset else []
    if groups is None:
        notes.append(
            "The split is by beat, as in the paper, so each patient is on both sides of it. That "
            "flatters every figure and narrows every interval; ecg.split=patient does not."
        )
    examples = CaseData(
        beats[:, None],
        1,
        (kinds > 0).astype(np.int64),
        np.where(is_test, Split.TEST, Split.TRAIN).astype(np.int8),
        ("normal", "abnormal"),
        groups,
        kind="series",
        origin=Origin(
            f"MIT-BIH heartbeats, split by {split}", "", ("subset",) * bool(subset), tuple(notes)
        ),
    )
    return examples, _concepts(kinds)


def oversample(examples: CaseData, truth: pd.DataFrame, seed: int) -> tuple[CaseData, pd.DataFrame]:
    """SMOTE lifts each abnormal kind of training beat to a quarter of the normal count."""
    import numpy as np
    import pandas as pd
    from imblearn.over_sampling import SMOTE

    from carscope.paper.data import Split

    rows = examples.rows(Split.TRAIN)
    kinds = truth.to_numpy()[rows] @ np.arange(1, 5)
    counts = np.bincount(kinds, minlength=5)
    goal = int(LIFTED_TO * counts[0])
    lifted = {kind: goal for kind in range(1, 5) if 1 < counts[kind] < goal}
    if not lifted:
        return examples, truth
    neighbours = int(min(5, counts[list(lifted)].min() - 1))
    smote = SMOTE(
        sampling_strategy=lifted, k_neighbors=neighbours, random_state=derive_seed(seed, "smote")
    )
    beats, kinds = (new[len(rows) :] for new in smote.fit_resample(examples.values[rows, 0], kinds))
    lengthened = examples.with_resampled(beats[:, None], np.ones(len(kinds), np.int64))
    return lengthened, pd.concat([truth, _concepts(kinds)], ignore_index=True)


def _concepts(kinds: Array) -> pd.DataFrame:
    import pandas as pd

    return pd.DataFrame({name: kinds == kind for kind, name in enumerate(MEANINGS, 1)})


def _by_name(files: Mapping[str, Callable[[], bytes]]) -> dict[str, Callable[[], bytes]]:
    """Key files by name alone. Of two with one name, keep the shallower."""
    deepest_first = sorted(files, key=lambda name: -name.count("/"))
    return {PurePosixPath(name).name.lower(): files[name] for name in deepest_first}


def _records(files: Mapping[str, object]) -> list[str]:
    return sorted({name[:3] for name in files if RECORD_FILE.fullmatch(name) and name[0] != "s"})


def _is_whole(archive: bytes) -> bool:
    """Whether every record is there and passes the archive's own checksums."""
    try:
        files = _by_name(unzipped(archive, Path(ARCHIVE)))
        return len(_records(files)) == RECORDS and all(
            files[name]() for name in files if RECORD_FILE.fullmatch(name)
        )
    except InputError:
        return False


def _read_csvs(files: Mapping[str, Callable[[], bytes]], where: Path) -> tuple[Array, Array, Array]:
    import numpy as np

    from carscope.paper.cases.ecg.beat_files import read_beats

    parts = []
    for part in ("train", "test"):
        names = [n for n in files if (match := BEAT_FILE.fullmatch(n)) and match[1] == part]
        if len(names) != 1:
            raise InputError(f"{where} has {len(names)} mitbih_{part} files, not one. {REMEDY}")
        parts.append(read_beats(files[names[0]](), where / names[0]))
    beats, kinds = map(np.concatenate, zip(*parts, strict=True))
    return beats, kinds, np.arange(len(kinds)) >= len(parts[0][1])


CASE = Case(
    title="MIT-BIH heartbeats",
    credit=(
        "MIT-BIH Arrhythmia Database, by George Moody and Roger Mark (2001), labelled by "
        "cardiologists, from PhysioNet (Goldberger et al., 2000; ODC Attribution 1.0). Beats are "
        "cut as by Kachuee, Fazeli and Sarrafzadeh (2018)."
    ),
    locate=locate,
    read=read,
    network=Code("carscope.paper.cases.ecg.network:build"),
    layers=("conv1", "conv2", "conv3", "lin"),
    concepts=MEANINGS,
    studies=("verdicts", "usage", "accuracy", "significance", "global", "attribution"),
    defaults={"quick": TRAINING | {"train.epochs": 3, "train.patience": 2}, "paper": TRAINING},
    settings="ecg",
    finish=oversample,
)
