"""Reading the examples in the files that a spec names."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from carscope.errors import InputError, UnreadableError
from carscope.examples.arrays import Series
from carscope.examples.audio import Clips
from carscope.examples.base import Examples, Preprocess, Recipient
from carscope.examples.images import Images
from carscope.examples.problems import Problems
from carscope.examples.tables import Rows
from carscope.examples.texts import Texts
from carscope.models.base import Model
from carscope.models.predictor import Predictor
from carscope.readers.audio import AudioReader, is_audio
from carscope.readers.decoding import as_text, read_bytes, split_lines
from carscope.readers.table_files import LARGEST, NAME_ENCODING, SUFFIXES, read_table, suffix_of
from carscope.readers.tables import DataTable
from carscope.specs import series
from carscope.specs.masks import MaskFiles
from carscope.specs.paths import SpecFolder, files_under, plain
from carscope.specs.preprocessing import Preparation
from carscope.specs.schema import DataSpec
from carscope.util.files import is_image
from carscope.util.spelling import folded
from carscope.util.wording import listed

Kind = type[Examples]


class FileKind(NamedTuple):
    """How a spec names a kind of example that may be kept one to a file."""

    key: str  # under ``data``
    accepts: Callable[[str], bool]  # by the file's name
    formats: str


MEDIA: dict[Kind, FileKind] = {
    Images: FileKind("images", is_image, "JPEG, PNG, TIFF or the like"),
    Clips: FileKind("audio", is_audio, "WAV or FLAC files"),
}
FILES = MEDIA | {Texts: FileKind("text", lambda name: name.lower().endswith(".txt"), ".txt files")}
PLACES: dict[Kind, str] = {
    Images: "a folder of images",
    Clips: "a folder of audio",
    Rows: "a table",
    Series: "an npy or npz file",
}


@dataclass(frozen=True, eq=False)
class LoadedExamples:
    data: Examples
    table: DataTable | None = None
    files: list[Path] | None = None  # one for each example, if they are files
    root: Path | None = None  # of those files


class Reader:
    """Reads the audited data first, and then anything else in the same way."""

    def __init__(
        self, settings: DataSpec, paths: SpecFolder, preparation: Preparation, model: Model
    ) -> None:
        self._settings, self._preparation, self._recipient = settings, preparation, model.recipient
        self.paths, self.problems = paths, Problems()
        predictor = self._predictor = model if isinstance(model, Predictor) else None
        # A PyTorch model with no preprocess function has only the spec's size, mean and std.
        self.uses_steps = not (predictor or model.preprocess)
        self._by_name = predictor.columns if predictor else []  # the columns that it was fitted on
        self._inputs: list[Any] = settings.input or (self._by_name if settings.table else [])
        self._is_labelled = [*map(folded, settings.label)] != ["none"]
        self._labels = settings.label if self._is_labelled else []
        self._described = [*self._labels, *filter(None, [settings.group])]
        self.kind: Kind = Rows

    def audited(self, concept_columns: Collection[str]) -> LoadedExamples:
        settings, existing = self._settings, self.paths.existing
        table = None
        if settings.table:
            table = self._table(existing(settings.table, "data.table"), concept_columns)
        if settings.series:
            loaded = self._series(existing(settings.series, "data.series"), table, required=True)
        elif table is not None:
            loaded = self._from_table(table, self.paths.path(settings.table or ""), required=True)
        elif self._described or self._inputs:
            raise InputError(
                "data.input, data.label and data.group name columns, so they need data.table. "
                "Without one, a folder's subfolders are its labels."
            )
        else:
            kind, key = next((k, f.key) for k, f in FILES.items() if getattr(settings, f.key))
            path = existing(getattr(settings, key), f"data.{key}")
            in_folder = path.is_dir() or kind in MEDIA
            loaded = self._folder(path, kind, "", labelled=True) if in_folder else self._lines(path)
        self.kind = type(loaded.data)
        return loaded

    def subjects(self, audited: LoadedExamples) -> Any:
        """Read ``data.subject``: a box or a mask for each image, or None."""
        if not (written := self._settings.subject):
            return None
        if self.kind is not Images or len(written) not in (
            (1,) if audited.table is None else (1, 4)
        ):
            raise InputError(
                "data.subject is for images. It names a folder of masks, or four columns of "
                "data.table: left, top, right and bottom."
            )
        if audited.table is not None and written[1:]:
            return pd.concat(map(audited.table.numbers, written), axis=1).to_numpy(float)
        folder = self.paths.existing(written[0], "data.subject")
        return MaskFiles.of(folder, audited.files or [])

    def taken(self, table: DataTable) -> list[str]:
        """List the table's columns of inputs, labels and boxes."""
        return [
            table.find(name)
            for name in (*self._inputs, *self._labels, *self._settings.subject)
            if table.has(name)
        ]

    def more(
        self, written: str | list[str], what: str, concept: str = "", *, labelled: bool = False
    ) -> LoadedExamples:
        """Read more examples of the data's kind: a folder or file, or a list of files or texts."""
        kind = self.kind
        if isinstance(written, list):
            if kind is Texts:
                return LoadedExamples(self._texts(written, lambda n: f"{what}, item {n + 1}"))
            if kind not in MEDIA:
                raise InputError(f"{what} must be one file of the same kind as the data.")
            return self._from_files(kind, [self.paths.existing(name, what) for name in written])
        path = self.paths.existing(written, what)
        if suffix_of(path) in (".npy", ".npz") and kind not in FILES:
            return self._series(path, None, required=False)
        if suffix_of(path) in SUFFIXES and kind is not Series:
            return self._from_table(self._table(path, []), path, required=False)
        if path.is_dir() and kind in FILES:
            return self._folder(path, kind, concept, labelled=labelled)
        if kind is Texts:
            return self._lines(path)
        if kind in MEDIA and MEDIA[kind].accepts(path.name):
            return self._from_files(kind, [path])
        raise InputError(f"{what} is {path}, but the data needs {PLACES[kind]}. Name one.")

    def _table(self, path: Path, more_columns: Collection[str]) -> DataTable:
        if path.is_dir() and path.suffix.lower() != ".parquet":
            raise InputError(f"{path} is a folder. Name a table, or set data.images instead.")
        settings, name = self._settings, self.paths.name(path)
        expected = [*map(str, self._inputs), *self._described, *more_columns]
        options = settings.read.model_dump(exclude_defaults=True)
        table = read_table(path, name, expected, settings.encoding, settings.decimal, options)
        # What the table says from now on, as its columns are read, goes straight to the notes.
        self.problems.remarks += table.remarks
        table.remarks = self.problems.remarks
        return table

    def _from_table(self, table: DataTable, path: Path, *, required: bool) -> LoadedExamples:
        if not self._inputs:
            taken = [table.find(name) for name in self._described]
            self._inputs = [table.name_as_read(name) for name in table.frame if name not in taken]
            self.problems.remarks.append(
                f"data.input is not set, so the model was given {len(self._inputs)} columns in the "
                f"table's order: {listed(map(str, self._inputs))}."
            )
        columns = [table.find(name) for name in self._inputs]
        if len(columns) == 1 and not self._by_name and table.holds_text(columns[0]):
            loaded = self._from_column(table, columns[0], path)
        else:
            frame = pd.concat([self._input_column(table, name) for name in self._inputs], axis=1)
            scale = partial(self._preparation.scaled, axis=1)
            rows = replace(Rows.from_frame(frame, self._recipient), scale=scale, name=table.place)
            loaded = LoadedExamples(rows)
        data = self._described_by(table, loaded.data, self._labels, required)
        return LoadedExamples(data, table, loaded.files)

    def _input_column(self, table: DataTable, name: str) -> pd.Series:
        """Read a column for the model, under the spelling of its name that the model expects."""
        if self._predictor and self._predictor.takes_text(str(name)):
            cells = table.as_strings(name)
        elif self.uses_steps and not table.holds_numbers(name):
            cells = table.numbers(name)
        else:
            cells = table.as_read(name)
        return cells.rename(name)

    def _from_column(self, table: DataTable, column: str, path: Path) -> LoadedExamples:
        """Read the files that a column names, or else its cells as texts."""
        cells = table.text(column).fillna("").tolist()
        for kind, (key, accepts, _) in MEDIA.items():
            if getattr(self._settings, key) or np.mean([*map(accepts, cells)]) > 0.5:
                files = self._files_named(cells, path, key)
                return self._from_files(kind, files, lambda n: plain(cells[n]) or table.place(n))
        texts = table.as_strings(column).astype("str").fillna("").tolist()
        return LoadedExamples(self._texts(texts, table.place))

    def _files_named(self, cells: list[str], table: Path, key: str) -> list[Path]:
        named = getattr(self._settings, key)
        roots = [self.paths.existing(named, f"data.{key}")] if named else []
        for root in map(SpecFolder, [*roots, table.parent, self.paths.folder]):
            if any(root.path(cell).is_file() for cell in cells[:100]):
                return [*map(root.path, cells)]
        raise InputError(
            f"The files that {table} names, such as {cells[0]!r}, are not there. Set data.{key} "
            "to their folder, and give the names with their extensions."
        )

    def _series(self, path: Path, table: DataTable | None, *, required: bool) -> LoadedExamples:
        arrays, name = series.read_arrays(path), self.paths.name(path)
        values = series.choose_inputs(arrays, self._inputs, path, self._described)
        source = Series.from_values(values, name, self._with_steps(self._preparation.of_series))
        source.name = lambda row: f"{name} row {row}"
        if table is None:
            table = series.as_table(arrays, len(source), name)
        elif len(table) != len(source):
            raise InputError(
                f"{table.name} has {len(table):,} rows and {name} has {len(source):,} examples. "
                "Give the table one row for each, in the same order."
            )
        # An array of labels may have a column for each output, which the table cannot hold.
        wide = [a for key, a in arrays.items() if [key] == self._labels and a.size > len(a)]
        data = self._described_by(table, source, [] if wide else self._labels, required)
        return LoadedExamples(replace(data, labels=wide[0]) if wide else data, table)

    def _folder(self, folder: Path, kind: Kind, concept: str, *, labelled: bool) -> LoadedExamples:
        if not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder, or set data.table instead.")
        files, others = files_under(folder, FILES[kind].accepts)
        if not files:
            held = f"only {listed(plain(path.name) for path in others)}" if others else "nothing"
            raise InputError(f"{folder} holds {held}. It needs {FILES[kind].formats}.")
        for path in others:
            self.problems.add("stray", self.paths.name(path), concept)
        trails = [path.relative_to(folder).parts for path in files]
        classes = [plain(trail[0]) if len(trail) > 1 else None for trail in trails]
        data = self._from_files(kind, files).data
        if labelled and self._is_labelled and any(classes):
            data.labels = np.array(classes, object)
        return LoadedExamples(data, files=files, root=folder)

    def _from_files(
        self, kind: Kind, files: list[Path], name: Callable[[int], str] | None = None
    ) -> LoadedExamples:
        name = name or (lambda index: self.paths.name(files[index]))
        if kind is Texts:
            texts = ["\n".join(self._lines_in(path)).rstrip("\n") for path in files]
            return LoadedExamples(self._texts(texts, name), files=files)
        read: Callable[[Path], Any]
        if kind is Clips:
            read, recipient = self._audio_reader.read, self._recipient
        else:
            read = partial(self._preparation.open_image, self._settings.bit_depth, self.uses_steps)
            recipient = self._with_steps(self._preparation.of_image)
        data = kind(len(files), lambda index: read(files[index]), recipient, name=name)
        return LoadedExamples(data, files=files)

    def _lines(self, path: Path) -> LoadedExamples:
        if path.suffix.lower() in SUFFIXES:
            raise InputError(
                f"{path} is a table. Set data.table, and data.input to its text column."
            )
        lines = {n: line for n, line in enumerate(self._lines_in(path), start=1) if line.strip()}
        if not lines:
            raise InputError(f"{path} is empty. Write one example a line.")
        name, numbers = self.paths.name(path), [*lines]
        return LoadedExamples(self._texts([*lines.values()], lambda n: f"{name} line {numbers[n]}"))

    def _lines_in(self, path: Path) -> list[str]:
        content = read_bytes(path, LARGEST)
        return split_lines(as_text(content, path, self._settings.encoding, NAME_ENCODING))

    def _texts(self, texts: list[str], name: Callable[[int], str]) -> Examples:
        def read(index: int) -> str:
            if not texts[index].strip():
                raise UnreadableError("It is empty.")
            return texts[index]

        return Texts(len(texts), read, self._recipient, name=name)

    @cached_property
    def _audio_reader(self) -> AudioReader:
        rate = getattr(self._recipient.preprocess, "sample_rate", None)
        if rate and self._settings.sample_rate not in (None, rate):
            raise InputError(
                f"The model's processor takes {rate:,} Hz. Leave data.sample_rate out."
            )
        return AudioReader(rate or self._settings.sample_rate)

    def _with_steps(self, steps: Preprocess) -> Recipient:
        return replace(self._recipient, preprocess=steps) if self.uses_steps else self._recipient

    def _described_by(
        self, table: DataTable, source: Examples, columns: list[str], required: bool
    ) -> Examples:
        """Add the labels in ``columns``, and the groups. A concept's table need not have them."""
        labels = groups = None
        if columns and (required or all(map(table.has, columns))):
            if columns[1:]:
                labels = pd.concat(map(table.numbers, columns), axis=1).to_numpy()
            else:
                labels = table.labels(columns[0], self._recipient.classes).to_numpy()
        if (group := self._settings.group) and (required or table.has(group)):
            groups = table.groups(group).to_numpy(object)
        return replace(source, labels=labels, groups=groups)
