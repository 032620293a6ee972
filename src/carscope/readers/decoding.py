"""Text files, however they were saved."""

import codecs
import gzip
import io
import unicodedata
import zlib
from pathlib import Path

from carscope.errors import InputError

MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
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


def decode(content: bytes, path: Path, encoding: str | None = None) -> tuple[str, bool]:
    """The text with Unix line ends, and whether its encoding had to be guessed."""
    for start, kind in OTHER_FORMATS.items():
        if content.startswith(start):
            raise InputError(f"{path} is {kind}, not text. Save it as UTF-8 text or CSV.")
    marked = next((name for mark, name in MARKS.items() if content.startswith(mark)), None)
    if not marked and content[:200].count(0) > len(content[:200]) // 4:
        marked = (
            "utf-16-le" if content[1:200:2].count(0) > content[:200:2].count(0) else "utf-16-be"
        )
    stated = marked or encoding
    for attempt in [stated] if stated else ["utf-8", "cp1252"]:
        try:
            text = content.decode(attempt)
        except LookupError:
            raise InputError(f"Unknown encoding {attempt!r}. Name one such as cp1250.") from None
        except UnicodeError:
            continue
        text = text.lstrip("\ufeff").rstrip("\x00\x1a").replace("\r\n", "\n").replace("\r", "\n")
        if "\x00" not in text:
            return unicodedata.normalize("NFC", text), not stated and attempt != "utf-8"
    raise InputError(f"{path} is not {stated or 'UTF-8 or Windows-1252'} text. Save it as UTF-8.")


def guess_remark(name: str) -> str:
    return (
        f"{name} is not UTF-8, and was read as Windows-1252. If it is not that, set data.encoding."
    )
