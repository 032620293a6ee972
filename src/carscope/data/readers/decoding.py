"""Reading text files in any common encoding, gzipped or not."""

import gzip
import io
import unicodedata
import zlib
from pathlib import Path

import chardet

from carscope.errors import InputError

# A byte order mark or the pattern of zeros proves these, so they overrule a stated encoding.
SELF_DESCRIBING = ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32")
ENCODINGS = ("ascii", "utf-8", *SELF_DESCRIBING, "cp1252")
PADDING = b"\x00\x1a"  # what old programs leave at the end of a file
OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or zip file",
    b"\xd0\xcf\x11\xe0": "an old Office file",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "a Git LFS pointer (run 'git lfs pull')",
}


def read_bytes(path: Path, largest: int) -> bytes:
    """The content, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            return gunzipped(file.read(largest + 1), path, largest)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None


def gunzipped(content: bytes, path: Path, largest: int) -> bytes:
    if content.startswith(b"\x1f\x8b") and len(content) <= largest:
        try:
            content = gzip.GzipFile(fileobj=io.BytesIO(content)).read(largest + 1)
        except (EOFError, zlib.error, gzip.BadGzipFile):
            raise InputError(f"{path} is a damaged gzip file. Copy it again.") from None
    if len(content) > largest:
        raise InputError(
            f"{path} is over the limit of {largest / 1e6:,.0f} MB. Use a smaller file."
        )
    return content


def decode(
    content: bytes, path: Path, encoding: str | None = None, errors: str = "strict"
) -> tuple[str, bool]:
    """The text with Unix line ends, and whether it was assumed to be Windows-1252."""
    for start, kind in OTHER_FORMATS.items():
        if content.startswith(start):
            raise InputError(f"{path} is {kind}, not text. Save it as UTF-8 text or CSV.")
    # In UTF-32, zeros at the end belong to the last character.
    sample = content if b"\x00\x00" in content[:4] else content.rstrip(PADDING)
    found = chardet.detect(
        sample, max_bytes=len(sample) + 1, include_encodings=ENCODINGS, compat_names=False
    )
    detected = found["encoding"] or "utf-8"
    chosen = encoding if encoding and detected not in SELF_DESCRIBING else detected
    try:
        text = content.decode(chosen, errors).lstrip("\ufeff").rstrip(PADDING.decode())
    except LookupError:
        raise InputError(f"Unknown encoding {chosen!r}. Name one such as cp1250.") from None
    except UnicodeError:
        text = None
    if text is None or "\x00" in text:
        raise InputError(
            f"{path} is not {encoding or 'UTF-8, UTF-16 or Windows-1252'} text. Save it as UTF-8."
        )
    text = unicodedata.normalize("NFC", text.replace("\r\n", "\n").replace("\r", "\n"))
    return text, not encoding and chosen == "cp1252"


def guess_remark(name: str) -> str:
    return (
        f"{name} is not UTF-8, and was read as Windows-1252. If it is not that, set data.encoding."
    )
