"""Cutting MIT-BIH's recordings into labelled beats, as the paper's data set was made."""

import hashlib
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import wfdb
from scipy.signal import resample_poly

from carscope.errors import InputError, first_line
from carscope.util import progress
from carscope.util.arrays import Array

RATE, WINDOW, LENGTH, INTERVALS = 125, 1250, 187, 1.2  # Hz; samples; samples; R-R intervals
# Annotation symbols by AAMI class: N, S, V, F and Q.
SYMBOLS = {s: kind for kind, group in enumerate(("NLRej", "AaJS", "VE", "F", "/fQ")) for s in group}
PARTS = ("hea", "dat", "atr")
REMEDY = "Download it again from https://physionet.org/content/mitdb/1.0.0/."


def read_records(
    files: Mapping[str, Callable[[], bytes]], records: list[str], where: Path
) -> tuple[Array, Array, Array]:
    """Beats, their classes and their records' numbers. ``files`` go by lower-case name."""
    listed = (
        files["sha256sums.txt"]().decode("ascii", "ignore") if "sha256sums.txt" in files else ""
    )
    sums = {words[1]: words[0] for words in map(str.split, listed.splitlines()) if len(words) == 2}
    beats, classes = [], []
    # wfdb reads only from a disk, and the files may be in an archive.
    with tempfile.TemporaryDirectory() as folder:
        for record in progress.track(records, "records"):
            for name in (f"{record}.{part}" for part in PARTS):
                if name not in files:
                    raise InputError(f"{where} has no {name}. {REMEDY}")
                content = files[name]()
                digest = hashlib.sha256(content).hexdigest()
                # A header is text, whose line ends may have been changed harmlessly.
                edited = not name.endswith("hea") and sums.get(name, digest) != digest
                if edited or (name.endswith("atr") and not content.endswith(b"\0\0")):
                    raise InputError(f"{name} in {where} is damaged or cut short. {REMEDY}")
                Path(folder, name).write_bytes(
                    content.removeprefix(b"\xef\xbb\xbf" * name.endswith("hea"))
                )
            signal, rate, positions, kinds = _read(
                str(Path(folder, record)), f"{record} in {where}"
            )
            beats.append(cut_beats(signal, rate, positions))
            classes.append(kinds)
    numbers = np.repeat([int(record) for record in records], [len(kinds) for kinds in classes])
    return np.concatenate(beats), np.concatenate(classes), numbers


def cut_beats(signal: Array, rate: int, positions: Array) -> Array:
    """From each position, 1.2 median R-R intervals of the signal, as scaled in its 10 s window."""
    trace = resample_poly(signal, RATE, rate, padtype="line")
    starts = np.rint(positions * RATE / rate).astype(int).clip(0, len(trace) - 1)
    beats = np.zeros((len(starts), LENGTH), np.float32)
    for window in np.unique(starts // WINDOW):
        members = np.flatnonzero(starts // WINDOW == window)
        stretch = trace[window * WINDOW : (window + 1) * WINDOW]
        low, span = stretch.min(), np.ptp(stretch) or 1
        intervals = np.diff(starts[members] if len(members) > 1 else starts)
        length = min(round(INTERVALS * np.median(intervals)), LENGTH)
        for member in members:
            # A beat may run past its window, and so past that window's range.
            beat = ((trace[starts[member] : starts[member] + length] - low) / span).clip(0, 1)
            beats[member, : len(beat)] = beat
    return beats


def _read(path: str, name: str) -> tuple[Array, int, Array, Array]:
    try:
        record, notes = wfdb.rdrecord(path, physical=False), wfdb.rdann(path, "atr")
        intact = all(
            (a - b) % 2**16 == 0
            for a, b in zip(record.calc_checksum(), record.checksum, strict=True)
        )
    except Exception as error:  # wfdb has no errors of its own
        raise InputError(f"Record {name} cannot be read: {first_line(error)}. {REMEDY}") from None
    is_beat = np.isin(notes.symbol, list(SYMBOLS))
    if not intact or is_beat.sum() < 2 or notes.sample.max() > record.sig_len:
        raise InputError(f"Record {name} is damaged: it does not match its header. {REMEDY}")
    lead = record.sig_name.index("MLII") if "MLII" in record.sig_name else 0
    kinds = np.array([SYMBOLS[symbol] for symbol in notes.symbol if symbol in SYMBOLS])
    return record.d_signal[:, lead].astype(float), round(record.fs), notes.sample[is_beat], kinds
