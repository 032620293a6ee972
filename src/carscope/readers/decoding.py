"""Reading a file's bytes, gzipped or not, and its text."""

import codecs
import gzip
import io
import re
import zlib
from pathlib import Path

import webencodings

from carscope.errors import InputError

PADDING = "\x00\x1a"  # what old programs leave at the end of a file
OTHER_FORMATS = {
    b"PK\x03\x04": "a spreadsheet or zip file",
    b"\xd0\xcf\x11\xe0": "an old or password-protected Office file",
    b"%PDF-": "a PDF",
    b"{\\rtf": "rich text",
    b"version https://git-lfs": "a Git LFS pointer (run 'git lfs pull')",
}
SAVE_AS_UTF8 = "Save it as UTF-8"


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


def as_text(
    content: bytes, path: Path, encoding: str | None = None, remedy: str = SAVE_AS_UTF8
) -> str:
    """Decode by the file's byte order mark, or else by ``encoding``, which defaults to UTF-8."""
    for start, kind in OTHER_FORMATS.items():
        if content.startswith(start):
            raise InputError(f"{path} is {kind}, not text. Save it as UTF-8 text or CSV.")
    try:
        codec = codecs.lookup(encoding or "utf-8")
        text, _ = webencodings.decode(content, webencodings.Encoding(codec.name, codec), "strict")
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Name one such as cp1250.") from None
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise InputError(f"Line {line} of {path} is not {error.encoding} text. {remedy}.") from None
    if (place := (text := text.rstrip(PADDING)).find("\x00")) >= 0:
        line = text.count("\n", 0, place) + 1
        raise InputError(f"Line {line} of {path} has a NUL character. Remove it. {remedy}.")
    return text.lstrip("\ufeff")


def split_lines(text: str) -> list[str]:
    """Unlike ``str.splitlines``, this leaves form feeds and Unicode's separators in the text."""
    return re.split(r"\r\n?|\n", text)
