"""Digests of the code that a task runs."""

import ast
import gc
import hashlib
import json
import sys
import threading
from collections.abc import Iterator
from functools import cache
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

# Editing these cannot change a result: they move results about, display them, or check parameters
# whose values are in the key.
PLUMBING = (
    "carscope.config.params",
    "carscope.util.discovery",
    "carscope.errors",
    "carscope.util.file_reads",
    "carscope.util.files",
    "carscope.util.progress",
    "carscope.storage.disk",
    "carscope.storage.keys",
    "carscope.storage.store",
    "carscope.tasks.runtime.caching",
)
SOURCE_SUFFIXES = (".py", ".html", ".css", ".js")
# Libraries that compute or encode results: import name to distribution.
LIBRARIES = {
    "captum": "captum",
    "icu4py": "icu4py",
    "imblearn": "imbalanced-learn",
    "jinja2": "jinja2",
    "matplotlib": "matplotlib",
    "numpy": "numpy",
    "optuna": "optuna",
    "pandas": "pandas",
    "PIL": "pillow",
    "regex": "regex",
    "safetensors": "safetensors",
    "scipy": "scipy",
    "sklearn": "scikit-learn",
    "timm": "timm",
    "torch": "torch",
    "torchvision": "torchvision",
    "wfdb": "wfdb",
}
_PARSING = threading.Lock()


@cache
def code_digest(module: str) -> str:
    """Digest ``module``, all of carscope that it imports, and the versions of their libraries.

    Comments, docstrings and layout do not count.
    """
    parts: dict[str, str] = {}
    pending = [module]
    while pending:
        name = pending.pop()
        if name in parts or name in PLUMBING:
            continue
        parts[name], imports = _parse(name)
        for imported in imports:
            package = imported.partition(".")[0]
            if package in LIBRARIES:
                # Without the build ("+cpu"), so that CPU and GPU machines share results.
                parts[package] = version(LIBRARIES[package]).partition("+")[0]
            elif package == "carscope":
                pending.append(imported)
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()


def package_digest(package: str = "carscope") -> str:
    """Digest every file of a package, unparsed. An editable install gives the same as its wheel."""
    files = {
        f"{root}.{'.'.join(path.relative_to(folder).parts)}": path
        for root, folder in _roots().items()
        for path in folder.rglob("*")
        if path.suffix in SOURCE_SUFFIXES
    }
    digest = hashlib.sha256()
    for name in sorted(name for name in files if name.startswith(f"{package}.")):
        digest.update(name.encode() + files[name].read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()


def versions() -> dict[str, str]:
    from carscope.version import __version__

    installed = {name: version(name) for name in [*LIBRARIES.values(), "mlflow", "prefect"]}
    return {"carscope": __version__, "python": sys.version.split()[0], **installed}


@cache
def version(distribution: str) -> str:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:  # an optional extra
        return "not installed"


@cache
def _roots() -> dict[str, Path]:
    # An editable install keeps flows and tasks outside the package's own folder.
    specs = {name: find_spec(name) for name in ("carscope.flows", "carscope.tasks", "carscope")}
    return {name: Path(spec.origin).parent for name, spec in specs.items() if spec and spec.origin}


@cache
def _source(module: str) -> Path | None:
    root = next(root for root in _roots() if f"{module}.".startswith(f"{root}."))
    path = _roots()[root].joinpath(*module.removeprefix(root).split("."))
    # By exact name: on a disk that ignores case, the class CAR would pass for car.py.
    for candidate in (path / "__init__.py", path.with_name(f"{path.name}.py")):
        if candidate.is_file() and candidate in candidate.parent.iterdir():
            return candidate
    return None


@cache
def _parse(module: str) -> tuple[str, tuple[str, ...]]:
    path = _source(module)
    if path is None:
        raise ModuleNotFoundError(f"{module} has no source file.")
    tree = _syntax_tree(path.read_bytes())
    imports = tuple(_imports(tree))
    return hashlib.sha256(ast.dump(tree).encode()).hexdigest(), imports


def _syntax_tree(source: bytes) -> ast.AST:
    # Python 3.11 fails if a collection in mid-parse lets another thread parse too (gh-106905).
    with _PARSING:
        collecting = gc.isenabled()
        gc.disable()
        try:
            return ast.parse(source)
        finally:
            if collecting:
                gc.enable()


def _imports(tree: ast.AST) -> Iterator[str]:
    for node in _keep_executable(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                is_ours = submodule.startswith("carscope.") and _source(submodule)
                yield submodule if is_ours else node.module


def _keep_executable(node: ast.AST) -> Iterator[ast.AST]:
    """Delete docstrings and ``if TYPE_CHECKING`` blocks, and yield the statements that remain."""
    for name in ("body", "orelse", "finalbody", "handlers", "cases"):
        block = getattr(node, name, [])
        for statement in [*block]:
            match statement:
                case ast.Expr(ast.Constant()) | ast.If(ast.Name("TYPE_CHECKING"), orelse=[]):
                    block.remove(statement)
                case _:
                    yield statement
                    yield from _keep_executable(statement)
