"""A small simulated data set in CUB-200-2011's layout."""

import numpy as np
from PIL import Image

COLOURS = [(200, 30, 30), (30, 200, 30), (30, 30, 200)]
NAMES = ["has_colour::red", "has_colour::warm", "has_crest::never"]


def write_birds(root, each=16):
    """Three species of coloured box. The first is red, and the first two are warm."""
    random, files = np.random.default_rng(0), {}
    for number in range(1, 3 * each + 1):
        species, name = (number - 1) % 3 + 1, f"{number % 3}/bird {number}.png"
        pixels = random.integers(0, 255, (40, 60, 3), np.uint8)
        pixels[10:30, 20:40] = COLOURS[species - 1]
        (root / "images" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "images" / name)
        present = [species == 1, species < 3, False]
        lines = {
            "images.txt": [name],
            "image_class_labels.txt": [species],
            "train_test_split.txt": [int(number <= 2 * each)],
            "bounding_boxes.txt": ["20.0 10.0 20.0 20.0"],
            "attributes/image_attribute_labels.txt": [
                f"{n} {p:d} 4 1.5" for n, p in enumerate(present, 1)
            ],
        }
        for file, rest in lines.items():
            files.setdefault(file, []).extend(f"{number} {line}" for line in rest)
    files["classes.txt"] = [f"{n} 00{n}.Box_bird_{n}" for n in (1, 2, 3)]
    files["../attributes.txt"] = [f"{n} {name}" for n, name in enumerate(NAMES, 1)]
    (root / "attributes").mkdir()
    for file, lines in files.items():
        (root / file).write_text("\n".join(lines) + "\n")
    return root
