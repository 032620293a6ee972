"""Simulated shortcuts of kinds that ``carscope.edits`` does not have."""

import zlib
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw


def logo(image: Image.Image) -> Image.Image:
    marked = image.copy()
    draw = ImageDraw.Draw(marked)
    draw.ellipse((6, 6, 28, 28), fill="crimson")
    draw.rectangle((10, 15, 24, 19), fill="white")
    return marked


def sticker(image: Image.Image) -> Image.Image:
    """A chequered square, in another place on each image."""
    marked, squares = image.copy(), np.indices((4, 4)).sum(axis=0) % 2 * 255
    place = _random(image).integers(0, image.width - 24, 2)
    marked.paste(Image.fromarray(np.kron(squares, np.ones((6, 6))).astype(np.uint8)), (*place,))
    return marked


def stripes(image: Image.Image) -> Image.Image:
    """A half-transparent watermark across the whole image."""
    bands = np.indices(image.size).sum(axis=0) % 18 < 3
    mask = Image.fromarray((bands * 100).astype(np.uint8))
    return Image.composite(Image.new("RGB", image.size, "white"), image, mask)


def grey(image: Image.Image) -> Image.Image:
    return image.convert("L").convert("RGB")


def street(data: Path, image: Image.Image) -> Image.Image:
    """The middle of the photograph, in front of a town."""
    towns = ("street", "inside", "tall")
    scenes = [
        f for f in sorted(data.glob("backgrounds/images/*")) if f.name.lower().startswith(towns)
    ]
    scene = Image.open(_random(image).choice(scenes)).convert("RGB").resize(image.size)
    mask = Image.new("L", image.size)
    ImageDraw.Draw(mask).ellipse((12, 12, image.width - 12, image.height - 12), fill=255)
    return Image.composite(image, scene, mask)


def filler(text: str) -> str:
    """One word, in another place in each text."""
    words = text.split()
    words.insert(zlib.crc32(text.encode()) % (len(words) + 1), "basically")
    return " ".join(words)


def _random(image: Image.Image) -> np.random.Generator:
    return np.random.default_rng(zlib.crc32(image.tobytes()))
