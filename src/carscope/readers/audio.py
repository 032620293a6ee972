"""WAV and FLAC files, as one channel of floats from -1 to 1."""

from pathlib import Path

import numpy as np
from scipy.signal import resample_poly

from carscope.errors import InputError, UnreadableError
from carscope.util.arrays import Array
from carscope.util.extras import optional_library

LONGEST = 100_000_000  # samples


def is_audio(name: str) -> bool:
    return name.lower().endswith((".wav", ".wave", ".flac"))


class AudioReader:
    """Reads clips at one rate. With no ``rate`` to resample to, all must have the first one's."""

    def __init__(self, rate: int | None) -> None:
        self._soundfile, self._rate = optional_library("soundfile"), rate
        self._first: tuple[int, Path] | None = None

    def read(self, path: Path) -> Array:
        try:
            with path.open("rb") as file:
                samples, rate = self._soundfile.read(
                    file, LONGEST + 1, dtype="float32", always_2d=True
                )
        except (OSError, self._soundfile.SoundFileError) as error:
            reason = getattr(error, "error_string", None) or getattr(error, "strerror", error)
            raise UnreadableError(
                f"It cannot be read as WAV or FLAC: {str(reason).rstrip('.')}."
            ) from None
        if not 0 < len(samples) <= LONGEST:
            raise UnreadableError(f"It must have from 1 to {LONGEST:,} samples.")
        self._first = self._first or (rate, path)
        if not self._rate and rate != self._first[0]:
            raise InputError(
                f"{path} is sampled at {rate:,} Hz, and {self._first[1]} at {self._first[0]:,} Hz. "
                "Resample them to the model's rate, or in a spec set data.sample_rate."
            )
        return resample_poly(samples.mean(axis=1), self._rate or rate, rate).astype(np.float32)
