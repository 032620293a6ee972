"""Does JPEG compression cost a detector its birds? Pass the folder of CUB-200-2011."""

import sys
from pathlib import Path

from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import carscope

NAME = "facebook/detr-resnet-50"
model = AutoModelForObjectDetection.from_pretrained(NAME)
# Smaller than DETR's own 800 pixels, which take seconds each on a CPU.
processor = AutoImageProcessor.from_pretrained(
    NAME, size={"shortest_edge": 256, "longest_edge": 427}
)
species = sorted(Path(sys.argv[1], "images").iterdir())[:40]
photos = [Image.open(min(folder.glob("*.jpg"))).convert("RGB") for folder in species]

concepts = {"jpeg": carscope.edits.jpeg(quality=5)}
result = carscope.audit(
    model,
    photos,
    concepts=concepts,
    preprocess=processor,
    score=carscope.scores.detections("bird"),
    studies=["verdicts"],
    name="DETR on a subset of CUB: 40 photographs",
)
print(result, result.save("out/detector"), sep="\n")
