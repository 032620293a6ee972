"""Reading parameters from a YAML file and from ``--set``."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from carscope.config.params import KEYS, TEXT_KEYS, check_key, collect
from carscope.errors import InputError, invalid_yaml
from carscope.readers.decoding import as_text

LARGEST_FILE = 1_000_000


def from_file(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check --params.") from None
    if len(content) > LARGEST_FILE:
        raise InputError(f"{path} is over 1 MB, too large for parameters. Check --params.")
    document = _parse(as_text(content, path), str(path))
    if not isinstance(document, Mapping | None):
        raise InputError(f"{path} must hold 'key: value' lines, such as 'seed: 1'.")
    return collect(document or {}, KEYS, f" in {path}")


def from_assignments(assignments: Iterable[str], keys: Sequence[str] = KEYS) -> dict[str, Any]:
    assigned = {}
    for assignment in assignments:
        key, _, text = (part.strip() for part in assignment.partition("="))
        check_key(key, keys, " in --set")
        if not text:
            raise InputError(f"--set {assignment} has no value. Write --set {key}=VALUE.")
        is_names = key in TEXT_KEYS and not text.startswith("[") and text not in ("null", "~")
        assigned[key] = text.strip("'\"") if is_names else _parse(text, f"--set {key}")
    return assigned


def _parse(text: str, origin: str) -> Any:
    # YAML 1.2, as DVC reads it: 1e-3 is a number, and a repeated key is an error.
    try:
        return YAML(typ="safe", pure=True).load(text)
    except (YAMLError, ValueError, RecursionError) as error:
        raise invalid_yaml(origin, error, "save as UTF-8") from None
