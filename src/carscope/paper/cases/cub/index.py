"""CUB-200-2011's index files. Nothing here imports anything slow."""

from collections.abc import Iterator
from pathlib import Path

from carscope.errors import InputError
from carscope.readers.decoding import as_text, split_lines
from carscope.readers.raw_files import SourceFile

REMEDY = "Copy it again from https://www.vision.caltech.edu/datasets/cub_200_2011/."


def lines_of(source: SourceFile) -> Iterator[tuple[int, list[str]]]:
    lines = split_lines(as_text(source.read(), source.path))
    return ((n, line.split()) for n, line in enumerate(lines, 1) if line.strip())


def names_by_id(source: SourceFile) -> dict[int, str]:
    """A file whose lines are an id and then the rest."""
    found: dict[int, str] = {}
    for number, words in lines_of(source):
        if not words[0].isdecimal() or len(words) < 2 or int(words[0]) in found:
            raise bad_line(source.path, number, "a new id and then its value")
        found[int(words[0])] = " ".join(words[1:])
    if not found:
        raise InputError(f"{source.path} is empty. {REMEDY}")
    return found


def numbers_by_id(source: SourceFile, count: int, ids: list[int]) -> list[list[float]]:
    """``count`` numbers for each of ``ids``."""
    found, numbers = names_by_id(source), []
    for wanted in ids:
        try:
            numbers.append([float(word) for word in found[wanted].split()])
        except (KeyError, ValueError):
            numbers.append([])
        if len(numbers[-1]) != count:
            raise InputError(f"{source.path} lacks {count} number(s) for image {wanted}. {REMEDY}")
    return numbers


def bad_line(path: Path, number: int, form: str) -> InputError:
    return InputError(f"Line {number} of {path} is not {form}. {REMEDY}")
