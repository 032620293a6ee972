"""The paper's CNN on all of MNIST.

>>> from carscope.paper.cases.mnist import CASE
>>> CASE.layers
('conv1', 'conv2', 'lin1', 'lin2')
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from carscope.paper.cases import digits
from carscope.paper.downloads import download, find_file, has_checksum, read_checked
from carscope.readers.raw_files import SourceFile
from carscope.util.discovery import Code

if TYPE_CHECKING:
    import pandas as pd

    from carscope.paper.data import CaseData

MIRRORS = (
    "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "https://storage.googleapis.com/cvdf-datasets/mnist/",
)
# Of the unpacked content, so a file passes however it was compressed. Look-alikes such as
# Fashion-MNIST fail, as they should: the concepts would be wrong for them.
SHA256 = {
    "train-images-idx3-ubyte": "ba891046e6505d7aadcbbe25680a0738ad16aec93bde7f9b65e87a2fc25776db",
    "train-labels-idx1-ubyte": "65a50cbbf4e906d70832878ad85ccda5333a97f0f4c3dd2ef09a8a9eef7101c5",
    "t10k-images-idx3-ubyte": "0fa7898d509279e482958e8ce81c8e77db3f2f8254e26661ceb7762c4d494ce7",
    "t10k-labels-idx1-ubyte": "ff7bcfd416de33731a308c3f266cc351222c34898ecbeaf847f06e48f7ec33f2",
}
REMEDY = "Point --data at a folder with MNIST's four IDX files, or leave it out to download them."


def locate(data: Path | None, downloads: Path) -> dict[str, SourceFile]:
    if data is not None:
        return {name: SourceFile.at(find_file(data, f"{name}.gz", REMEDY)) for name in SHA256}
    for name, sha256 in SHA256.items():
        path = downloads / f"{name}.gz"
        urls = [mirror + path.name for mirror in MIRRORS]
        download(urls, path, partial(has_checksum, sha256))
    return {name: SourceFile.at(downloads / f"{name}.gz") for name in SHA256}


def read(sources: Mapping[str, SourceFile]) -> tuple[CaseData, pd.DataFrame]:
    import numpy as np

    arrays = []
    for name, sha256 in SHA256.items():
        content = read_checked(sources[name], sha256, f"MNIST's {name}", REMEDY)
        # IDX: four bytes that end with the number of dimensions, their sizes, then the values.
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        arrays.append(np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape))
    train_images, train_labels, test_images, test_labels = arrays
    labels = np.concatenate([train_labels, test_labels])
    is_test = np.arange(len(labels)) >= len(train_labels)
    images = np.concatenate([train_images, test_images])
    return digits.labelled_digits(images, labels, is_test, full_scale=255)


CASE = replace(
    digits.CASE,
    title="MNIST",
    credit="MNIST, by Yann LeCun, Corinna Cortes and Christopher Burges (CC BY-SA 3.0).",
    locate=locate,
    read=read,
    network=Code("carscope.paper.cases.digits.network:mnist"),
    defaults={"quick": {"train.epochs": 8, "train.patience": 3, "senn.epochs": 3}},
)
