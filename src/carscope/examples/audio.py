"""Audio clips, given as files or as arrays of samples."""

import os
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.nn.utils.rnn import pad_sequence

from carscope.errors import InputError
from carscope.examples.base import Collator, Examples, Form, Recipient, Shown
from carscope.examples.stacking import stacked_items
from carscope.readers.audio import AudioReader, is_audio
from carscope.util.arrays import Array, as_numpy

DRAWN = 2000  # samples


class Clips(Examples):
    are_strings = True

    @classmethod
    def of(cls, values: Any, what: str, recipient: Recipient) -> Examples | None:
        rate = getattr(recipient.preprocess, "sample_rate", None)
        first = values[0] if isinstance(values, list) else None
        if (
            isinstance(first, str | os.PathLike)
            and is_audio(str(first))
            and (rate or Path(first).is_file())
        ):
            reader = AudioReader(rate)
            return cls(len(values), lambda index: reader.read(Path(values[index])), recipient)
        if rate and isinstance(values, list | np.ndarray | torch.Tensor):
            return cls(len(values), lambda index: _waveform(values[index], what), recipient)
        return None

    def tensors(self, selected: Any) -> Any:
        if isinstance(preprocess := self.recipient.preprocess, Collator):
            return preprocess(selected)
        return stacked_items([*map(preprocess or torch.tensor, selected)], "audio")

    def as_table(self, index: Array | None = None) -> None:
        return None

    def shown(self, pair: list[Any]) -> Shown:
        step = -(-max(map(len, pair)) // DRAWN)
        clips = pad_sequence([torch.tensor(clip[::step]) for clip in pair], batch_first=True)
        return Shown(form=Form.SERIES, values=clips.numpy())

    def form_of(self, values: Array) -> None:
        return None


def _waveform(example: Any, what: str) -> Array:
    samples = np.asarray(as_numpy(example))
    if samples.ndim != 1 or samples.dtype.kind != "f":
        raise InputError(
            f"{what} must be WAV or FLAC files, or one array of floats a clip, with one channel "
            "at the model's sample rate."
        )
    return samples
