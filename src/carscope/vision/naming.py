"""Putting a phrase to what some crops have in common, with an image-text model."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import torch
from PIL import Image
from torch.nn.functional import normalize

from carscope.pytorch.precision import quick_arithmetic
from carscope.util.arrays import Array
from carscope.util.extras import optional_library
from carscope.vision.pretrained import SIGLIP
from carscope.vision.vocabulary import PHRASES

TILES, PIXELS, TOKENS = 2, 224, 64  # a side of a mosaic; the same; the length that the model knows
CROPS = 2 * TILES**2  # for two mosaics, which must agree
SHARED, FEWEST_COMPARED = 0.5, 5  # of a phrase's usual logit is taken off; regions
CLEARLY, AMONG = 0.5, 3  # the lead over the next phrase, as a logit; the best for each mosaic


def names_of(
    regions: Sequence[Sequence[Image.Image]], more_phrases: Sequence[str] = ()
) -> list[str]:
    """Give each set of ``CROPS`` crops the phrase that is clearly best for it, or none."""
    phrases = [*dict.fromkeys([*more_phrases, *PHRASES])]
    mosaics = [_mosaic(crops[start::2]) for crops in regions for start in (0, 1)]
    every = _logits(mosaics, phrases).reshape(len(regions), 2, -1)
    # A phrase that suits every region of these images, such as "skin", says little of one.
    every -= SHARED * np.median(every, axis=(0, 1)) * (len(regions) >= FEWEST_COMPARED)
    names = []
    for logits in every:
        mean = logits.mean(axis=0)
        close = [*np.flatnonzero(mean > mean.max() - CLEARLY)]
        # The user's phrase wins a tie: it may be a synonym of one of ours.
        close = [place for place in close if phrases[place] in more_phrases] or close
        best, is_clear = close[0], len(close) == 1
        is_agreed = ((logits > logits[:, [best]]).sum(axis=1) < AMONG).all()
        names.append(phrases[best] if is_agreed and is_clear else "")
    return names


def _mosaic(crops: Sequence[Image.Image]) -> Array:
    mosaic, side = Image.new("RGB", (PIXELS, PIXELS)), PIXELS // TILES
    for place, crop in enumerate(crops):
        mosaic.paste(crop.resize((side, side)), (place % TILES * side, place // TILES * side))
    return np.asarray(mosaic)


@torch.no_grad()
def _logits(mosaics: list[Array], phrases: list[str]) -> Array:
    model = SIGLIP.model()
    pixels = torch.from_numpy(np.stack(mosaics)).permute(0, 3, 1, 2) / 127.5 - 1
    with quick_arithmetic():
        seen = model.vision_model(pixels).pooler_output
    return (model.logit_scale.exp() * normalize(seen.float()) @ _meanings(tuple(phrases)).T).numpy()


@cache
@torch.no_grad()
def _meanings(phrases: tuple[str, ...]) -> torch.Tensor:
    tokenizer = SIGLIP.load(optional_library("transformers").AutoTokenizer)
    prompts = [f"a close-up photo of {phrase}." for phrase in phrases]
    tokens = tokenizer(
        prompts, padding="max_length", truncation=True, max_length=TOKENS, return_tensors="pt"
    )
    with quick_arithmetic():
        parts = [
            SIGLIP.model().text_model(ids).pooler_output for ids in tokens["input_ids"].split(32)
        ]
    return normalize(torch.cat(parts).float())
