"""Choosing which files of a spec's folder a deployment gets, and listing them.

A file that the spec names is wanted by its owner. One that only code reads may be a credential, so
it is not sent if anything marks it as private.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cache, partial
from pathlib import Path

from pathspec import GitIgnoreSpec
from rich import filesize

from carscope.errors import InputError
from carscope.readers.decoding import as_text, read_bytes
from carscope.specs.paths import plain
from carscope.util.file_reads import FileReads, absolute
from carscope.util.model_files import files_of_model
from carscope.util.wording import counted, listed, printable

IGNORE_FILE = ".prefectignore"
MOST_LISTED = 20  # files of one folder


class Upload:
    """The files to upload and those left out, each by its path from the spec's folder."""

    def __init__(self, reads: FileReads, likely: Iterable[Path]) -> None:
        """A worker may read the ``likely`` files too, though this machine did not."""
        self._folder, self._reads = reads.folder, reads
        self._git_rules = cache(partial(_git_rules, reads.folder))
        folders = {path for path in reads.named if path.is_dir()} - {reads.folder}
        named = self._inside(
            [file for path in reads.named for file in files_of_model(path)]
            + [file for file in reads.opened if not folders.isdisjoint(file.parents)]
        )
        read = self._inside(reads.by_code)
        never = _rules_in(self._folder / IGNORE_FILE)
        hidden = _rules_in(self._folder / IGNORE_FILE, ".*")  # dot files hold secrets
        self.files: dict[str, Path] = {}
        self.left_out: dict[str, str] = {}  # each with the reason
        undecided = []
        for name in sorted(named | read | self._inside(likely)):
            if never.match_file(name):
                self.left_out[name] = f"in {IGNORE_FILE}"
            elif name not in named and hidden.match_file(name):
                self.left_out[name] = "a dot file"
            elif name not in named and (mark := self._private(name)):
                self.left_out[name] = mark
                undecided += [f"{name} ({mark})"] * (name in read)
            else:
                self.files[name] = self._folder / name
        if undecided:
            raise InputError(
                f"Your code reads {listed(map(plain, undecided))}, which may be private, so "
                "nothing was uploaded. List each in the spec's model.files to upload it, or in "
                f"{IGNORE_FILE} if workers can do without it."
            )

    def lines(self) -> list[str]:
        marks = {name: mark for name in self.files if (mark := self._private(name))}
        left_out = [f"Left out: {plain(name)} ({why})" for name, why in self.left_out.items()]
        return [*listing(self.files, marks), *map(printable, left_out)]

    def _inside(self, files: Iterable[Path]) -> set[str]:
        names = (self._reads.within(absolute(file)) for file in files if file.is_file())
        return {name.as_posix() for name in names if name}

    def _private(self, name: str) -> str:
        """Return what marks the file as no part of the shared project, if anything does."""
        file, ignored = self._folder / name, False
        if not file.resolve().is_relative_to(self._folder.resolve()):
            return "linked from outside the folder"
        for folder, rules in self._git_rules(file.parent):  # the nearest has the last word
            verdict = rules.check_file(file.relative_to(folder)).include
            ignored = ignored if verdict is None else verdict
        return "in .gitignore" if ignored else ""


def listing(files: Mapping[str, Path], marks: Mapping[str, str]) -> list[str]:
    """Return a line for each file, but one for a folder with many."""
    groups: dict[tuple[str, str], list[str]] = defaultdict(list)
    for name in files:
        groups[name.partition("/")[0], marks.get(name, "")].append(name)
    lines = []
    for (top, mark), names in groups.items():
        rows = {name: [name] for name in names}
        if len(names) > MOST_LISTED:
            kinds = listed(sorted({Path(name).suffix.lower() or "no suffix" for name in names}))
            rows = {f"{top}/ ({counted(len(names), 'file')}: {kinds})": names}
        for label, members in rows.items():
            size = filesize.decimal(sum(files[name].stat().st_size for name in members))
            lines.append(printable(f"{size:>10}  {plain(label)}{f' ({mark})' if mark else ''}"))
    return lines


def _git_rules(project: Path, folder: Path) -> list[tuple[Path, GitIgnoreSpec]]:
    """Read each .gitignore from the top of the repository, or the project, down to ``folder``."""
    top = next((up for up in (project, *project.parents) if (up / ".git").exists()), project)
    chain = [up for up in (*reversed(folder.parents), folder) if up.is_relative_to(top)]
    rules = [(up, _rules_in(up / ".gitignore")) for up in chain]
    # One that ignores the whole project says nothing about its files.
    return [
        (up, spec)
        for up, spec in rules
        if up not in project.parents or not spec.match_file(f"{project.relative_to(up)}/")
    ]


def _rules_in(path: Path, *first: str) -> GitIgnoreSpec:
    lines = as_text(read_bytes(path, 1_000_000), path).splitlines() if path.is_file() else []
    try:
        return GitIgnoreSpec.from_lines([*first, *lines])
    except ValueError as error:
        raise InputError(f"{path} is not in the form of a .gitignore: {error}.") from None
