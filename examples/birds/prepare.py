"""Copy photographs from CUB-200-2011 into data/, with a folder for each side of each concept.

    python prepare.py path/to/CUB_200_2011

A colour counts for a species if most of the data set's annotators saw it there, and against it if
few did. So it describes the species, and a single photograph may differ.
"""

import csv
import shutil
import sys
from pathlib import Path

import numpy as np

ATTRIBUTES = {"black": 260, "white_belly": 210}  # by their numbers in attributes.txt
PHOTOS = 6  # of each species


def main(cub: Path, data: Path) -> None:
    percent = np.loadtxt(cub / "attributes/class_attribute_labels_continuous.txt")
    rows = []
    for species in sorted(path for path in (cub / "images").iterdir() if path.is_dir()):
        seen = percent[int(species.name.partition(".")[0]) - 1]
        folders = ["photos"]
        folders += [name for name, number in ATTRIBUTES.items() if seen[number - 1] > 50]
        folders += [f"not_{name}" for name, number in ATTRIBUTES.items() if seen[number - 1] < 15]
        for photo in sorted(species.glob("*.jpg"))[:PHOTOS]:
            rows.append((f"photos/{photo.name}", species.name))
            for folder in folders:
                (data / folder).mkdir(parents=True, exist_ok=True)
                shutil.copyfile(photo, data / folder / photo.name)
    with (data / "photos.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("photo", "species"), *rows])


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(__file__).parent / "data")
