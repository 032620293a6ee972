"""A spec's YAML as plain values. Scalars stay text, so a layer "1.10" or a class "no" survives."""

import unicodedata
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import YAMLError
from ruamel.yaml.nodes import MappingNode, ScalarNode

from carscope.errors import InputError, invalid_yaml
from carscope.readers.decoding import as_text, read_bytes

LARGEST, DEEPEST, MOST_VALUES = 2_000_000, 20, 200_000


def read_document(path: Path) -> dict[str, Any]:
    text = unicodedata.normalize("NFC", as_text(read_bytes(path, LARGEST), path))
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = DEEPEST
    try:
        root = yaml.compose(text)
        document = None if root is None else _Walk(path, yaml).value(root, ())
    except InputError:
        raise
    except (RecursionError, MaxDepthExceededError):
        raise _too_deep(path) from None
    except (YAMLError, ValueError) as error:
        remedy = "put single quotes round text that has a colon, a backslash or a backtick"
        if ":\xa0" in text:  # as pasted from a web page
            remedy = "put a plain space after each colon, where this file has a no-break space"
        raise invalid_yaml(str(path), error, remedy) from None
    if not isinstance(document, dict):
        raise InputError(f"{path} must hold 'key: value' lines. 'carscope init' writes an example.")
    return document


class _Walk:
    def __init__(self, path: Path, yaml: YAML) -> None:
        self._path, self._yaml, self._count = path, yaml, 0

    def value(self, node: Any, trail: tuple[str, ...]) -> Any:
        self._count += 1  # aliases can multiply a small file many times over
        if self._count > MOST_VALUES:
            raise InputError(f"{self._path} has over {MOST_VALUES:,} values. Move lists to files.")
        if len(trail) > DEEPEST:
            raise _too_deep(self._path)
        if not str(node.tag).startswith("tag:yaml.org,2002:") or "python" in str(node.tag):
            raise self._error(node, "has a YAML tag. Quote any text that starts with '!'")
        if isinstance(node, ScalarNode):
            for_python = [key.lower() for key in trail[:2]] == ["model", "arguments"]
            if for_python and "timestamp" not in str(node.tag):
                return self._yaml.constructor.construct_object(node)
            return None if str(node.tag).endswith(":null") else node.value
        if not isinstance(node, MappingNode):
            return [self.value(item, (*trail, "")) for item in node.value]
        merged: dict[str, Any] = {}
        written: dict[str, Any] = {}
        for key, item in node.value:
            if not isinstance(key, ScalarNode):
                raise self._error(key, "has a key that is not plain text. Quote it")
            if key.value in written:
                raise self._error(key, f"sets {key.value!r} twice. Keep one")
            if str(key.tag).endswith(":merge") and isinstance(item, MappingNode):
                merged |= self.value(item, (*trail, ""))
            else:
                written[key.value] = self.value(item, (*trail, key.value))
        return merged | written

    def _error(self, node: Any, problem: str) -> InputError:
        return InputError(f"Line {node.start_mark.line + 1} of {self._path} {problem}.")


def _too_deep(path: Path) -> InputError:
    return InputError(f"{path} is nested over {DEEPEST} levels deep. Flatten it.")
