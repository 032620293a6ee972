"""Reading the examples, labels and groups in the files that a spec names."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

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
from carscope.readers.table_files import LARGEST, NAME_ENCODING, read_table
from carscope.readers.tables import DataTable
from carscope.specs import schema, series
from carscope.specs.paths import SpecFolder, files_under, plain
from carscope.specs.preprocessing import Preparation
from carscope.util.files import is_image
from carscope.util.spelling import NO, YES, canonical, folded
from carscope.util.wording import listed

Kind = type[Examples]
MEDIA: dict[Kind, Callable[[str], bool]] = {Images: is_image, Clips: is_audio}
# What a folder of each kind holds, and what gives further examples of it.
FILES: dict[Kind, str] = {
    Images: "JPEG, PNG, TIFF or the like",
    Clips: "WAV or FLAC files",
    Texts: ".txt files",
}
PLACES: dict[Kind, str] = {
    Images: "a folder of images",
    Clips: "a folder of audio",
    Rows: "a table",
    Series: "an npy or npz file",
}
TABLE_SUFFIXES = (
    ".csv",
    ".tsv",
    ".tab",
    ".parquet",
    ".pq",
    ".xlsx",
    ".xlsm",
    ".json",
    ".jsonl",
    ".ndjson",
)


@dataclass(frozen=True, eq=False)
class LoadedExamples:
    data: Examples
    table: DataTable | None = None
    files: list[Path] | None = None  # one for each example, if they are files
    root: Path | None = None  # of those files


class Reader:
    """Reads the audited data first, and then anything else in the same way."""

    def __init__(
        self,
        spec: schema.Spec,
        paths: SpecFolder,
        preparation: Preparation,
        problems: Problems,
        model: Model,
    ) -> None:
        self._settings, self._recipient = spec.data, model.recipient
        self.paths, self._preparation, self._problems = paths, preparation, problems
        predictor = self._predictor = model if isinstance(model, Predictor) else None
        self._inputs: list[Any] = list(spec.data.input) or (
            predictor.columns if predictor and spec.data.table else []
        )
        unlabelled = [folded(name) for name in spec.data.label] == ["none"]
        self._labels = [] if unlabelled else spec.data.label
        self._folder_labels = not unlabelled
        self._described = [*self._labels, *filter(None, [spec.data.group])]
        self._classes = model.settings.classes or model.stated_classes
        self.kind: Kind = Rows

    def audited(self, concept_columns: Collection[str]) -> LoadedExamples:
        settings, existing = self._settings, self.paths.existing
        table = None
        if settings.table:
            table = self._table(existing(settings.table, "data.table"), concept_columns)
        if settings.series:
            found = self._series(existing(settings.series, "data.series"), table, required=True)
        elif table is not None:
            found = self._from_table(table, self.paths.path(settings.table or ""), required=True)
        elif settings.group or self._labels or self._inputs:
            raise InputError(
                "data.input, data.label and data.group name columns, so they need data.table. "
                "Without one, a folder's subfolders are its labels."
            )
        elif settings.images:
            found = self._folder(
                existing(settings.images, "data.images"), Images, "", labelled=True
            )
        elif settings.audio:
            found = self._folder(existing(settings.audio, "data.audio"), Clips, "", labelled=True)
        else:
            path = existing(settings.text or "", "data.text")
            found = (
                self._folder(path, Texts, "", labelled=True) if path.is_dir() else self._lines(path)
            )
        self.kind = type(found.data)
        return found

    def taken(self, table: DataTable) -> list[str]:
        """The table's columns of inputs and labels."""
        return [table.find(name) for name in (*self._inputs, *self._labels) if table.has(name)]

    def more(
        self, written: str | list[str], what: str, concept: str = "", *, labelled: bool = False
    ) -> LoadedExamples:
        """Further examples of the data's kind: a folder or file, or a list of files or texts."""
        if isinstance(written, list) and self.kind is Texts:
            return LoadedExamples(self._texts(written, lambda index: f"{what}, item {index + 1}"))
        if isinstance(written, list):
            if self.kind not in MEDIA:
                raise InputError(f"{what} must be one file of the same kind as the data.")
            files = [self.paths.existing(name, what) for name in written]
            return LoadedExamples(self._media(self.kind, files), files=files)
        path = self.paths.existing(written, what)
        suffix = Path(path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".npy", ".npz") and self.kind in (Series, Rows):
            return self._series(path, None, required=False)
        if suffix in TABLE_SUFFIXES and self.kind is not Series:
            return self._from_table(self._table(path, []), path, required=False)
        if path.is_dir() and self.kind in FILES:
            return self._folder(path, self.kind, concept, labelled=labelled)
        if self.kind is Texts:
            return self._lines(path)
        if self.kind in MEDIA and MEDIA[self.kind](path.name):
            return LoadedExamples(self._media(self.kind, [path]), files=[path])
        raise InputError(f"{what} is {path}, but the data needs {PLACES[self.kind]}. Name one.")

    def _table(self, path: Path, more_columns: Collection[str]) -> DataTable:
        if path.is_dir() and path.suffix.lower() != ".parquet":
            raise InputError(f"{path} is a folder. Name a table, or set data.images instead.")
        expected, settings = (
            [*map(str, self._inputs), *self._described, *more_columns],
            self._settings,
        )
        options = settings.read.model_dump(exclude_defaults=True)
        table = read_table(
            path, self.paths.name(path), expected, settings.encoding, settings.decimal, options
        )
        # What the table says from now on, as its columns are read, goes straight to the notes.
        self._problems.remarks += table.remarks
        table.remarks = self._problems.remarks
        return table

    def _from_table(self, table: DataTable, path: Path, *, required: bool) -> LoadedExamples:
        if not self._inputs:
            taken = [table.find(name) for name in self._described]
            self._inputs = [table.name_as_read(name) for name in table.frame if name not in taken]
            self._problems.remarks.append(
                f"data.input is not set, so the model was given {len(self._inputs)} columns in the "
                f"table's order: {listed(map(str, self._inputs))}."
            )
        columns, files = [table.find(name) for name in self._inputs], None
        by_name = self._predictor and self._predictor.columns
        if len(columns) == 1 and not by_name and table.holds_text(columns[0]):
            cells = table.text(columns[0]).fillna("").tolist()
            folders = {Images: self._settings.images, Clips: self._settings.audio}
            kinds = [
                k for k, fits in MEDIA.items() if folders[k] or np.mean([*map(fits, cells)]) > 0.5
            ]
            if kinds:
                files = self._files_named(cells, path, "images" if kinds[0] is Images else "audio")
                source = self._media(
                    kinds[0], files, lambda row: plain(cells[row]) or table.place(row)
                )
            else:
                texts = table.as_strings(columns[0]).astype("str").fillna("").tolist()
                source = self._texts(texts, table.place)
        else:
            frame = pd.concat([self._input_column(table, name) for name in self._inputs], axis=1)
            scale = partial(self._preparation.scaled, axis=1)
            source = replace(Rows.from_frame(frame, self._recipient), scale=scale, name=table.place)
        return LoadedExamples(self._described_by(table, source, required), table, files)

    def _input_column(self, table: DataTable, name: str) -> pd.Series:
        """As pandas reads it, under the spelling of its name that the model's code will expect."""
        if self._predictor and self._predictor.takes_text(str(name)):
            cells = table.as_strings(name)
        elif self._preparation.function or self._predictor or table.holds_numbers(name):
            cells = table.as_read(name)
        else:
            cells = table.numbers(name)
        return cells.rename(name)

    def _files_named(self, cells: list[str], table: Path, key: str) -> list[Path]:
        named = getattr(self._settings, key)
        roots = [self.paths.existing(named, f"data.{key}")] if named else []
        for root in [*roots, table.parent, self.paths.folder]:
            if any(SpecFolder(root).path(cell).is_file() for cell in cells[:100]):
                return [SpecFolder(root).path(cell) for cell in cells]
        raise InputError(
            f"The files that {table} names, such as {cells[0]!r}, are not there. Set data.{key} "
            "to their folder, and give the names with their extensions."
        )

    def _series(self, path: Path, table: DataTable | None, *, required: bool) -> LoadedExamples:
        arrays, name = series.read_arrays(path), self.paths.name(path)
        chosen = series.choose_inputs(arrays, self._inputs, path, self._described)

        def prepared(given: Any) -> Any:
            rows = given if chosen[1:] else (given,)
            first, function = np.asarray(rows[0]), self._preparation.function
            if function:
                return function(first if len(rows) == 1 else rows)
            return self._preparation.scaled(first, int(first.ndim > 1)), *rows[1:]

        values = tuple(chosen) if chosen[1:] else chosen[0]
        source = Series.from_values(values, name, self._preprocessing(prepared))
        source.name = lambda row: f"{name} row {row}"
        if table is not None and len(table) != len(source):
            raise InputError(
                f"{table.name} has {len(table):,} rows and {name} has {len(source):,} examples. "
                "Give the table one row for each, in the same order."
            )
        wide = [a for key, a in arrays.items() if [key] == self._labels and a.size > len(a)]
        table = series.as_table(arrays, len(source), name) if table is None else table
        if wide:  # one column for each output
            return LoadedExamples(
                replace(self._described_by(table, source, required, []), labels=wide[0]), table
            )
        return LoadedExamples(self._described_by(table, source, required), table)

    def _folder(self, folder: Path, kind: Kind, concept: str, *, labelled: bool) -> LoadedExamples:
        wanted = MEDIA.get(kind, lambda name: name.lower().endswith(".txt"))
        if not folder.is_dir():
            raise InputError(f"{folder} is a file. Name a folder, or set data.table instead.")
        files, others = files_under(folder, wanted)
        if not files:
            held = f"only {listed(plain(path.name) for path in others)}" if others else "nothing"
            raise InputError(f"{folder} holds {held}. It needs {FILES[kind]}.")
        for path in others:
            self._problems.add("stray", self.paths.name(path), concept)
        trails = [path.relative_to(folder).parts for path in files]
        classes = [plain(trail[0]) if len(trail) > 1 else None for trail in trails]
        has_labels = labelled and self._folder_labels and any(classes)
        if kind in MEDIA:
            source = self._media(kind, files)
        else:
            texts = ["\n".join(self._lines_in(path)).rstrip("\n") for path in files]
            source = self._texts(texts, lambda index: self.paths.name(files[index]))
        return LoadedExamples(
            replace(source, labels=np.array(classes, object) if has_labels else None),
            None,
            files,
            folder,
        )

    def _lines(self, path: Path) -> LoadedExamples:
        if path.suffix.lower() in TABLE_SUFFIXES:
            raise InputError(
                f"{path} is a table. Set data.table, and data.input to its text column."
            )
        lines = enumerate(self._lines_in(path), start=1)
        kept = [(number, line) for number, line in lines if line.strip()]
        if not kept:
            raise InputError(f"{path} is empty. Write one example a line.")
        name = self.paths.name(path)
        return LoadedExamples(
            self._texts([t for _, t in kept], lambda n: f"{name} line {kept[n][0]}")
        )

    def _lines_in(self, path: Path) -> list[str]:
        content = read_bytes(path, LARGEST)
        return split_lines(as_text(content, path, self._settings.encoding, NAME_ENCODING))

    def _texts(self, texts: list[str], name: Callable[[int], str]) -> Examples:
        def read(index: int) -> str:
            if not texts[index].strip():
                raise UnreadableError("It is empty.")
            return texts[index]

        return Texts(len(texts), read, self._recipient, name=name)

    def _media(
        self, kind: Kind, files: list[Path], name: Callable[[int], str] | None = None
    ) -> Examples:
        preparation, settings = self._preparation, self._settings
        if kind is Images:
            read: Callable[[Path], Any] = partial(
                preparation.open_image, bit_depth=settings.bit_depth
            )
            preprocess: Preprocess | None = preparation.for_images()
        else:
            read, preprocess = self._audio_reader.read, preparation.function
        name = name or (lambda index: self.paths.name(files[index]))
        return kind(
            len(files), lambda index: read(files[index]), self._preprocessing(preprocess), name=name
        )

    @cached_property
    def _audio_reader(self) -> AudioReader:
        own = getattr(self._preparation.function, "sample_rate", None)
        if own and self._settings.sample_rate not in (None, own):
            raise InputError(f"The model's processor takes {own:,} Hz. Leave data.sample_rate out.")
        return AudioReader(own or self._settings.sample_rate)

    def _preprocessing(self, preprocess: Preprocess | None) -> Recipient:
        """A predictor does its own."""
        return (
            self._recipient if self._predictor else replace(self._recipient, preprocess=preprocess)
        )

    def _classes_in(self, table: DataTable, column: str) -> pd.Series:
        """Cells such as "yes", "01" or "None" stay text if they are the classes' names."""
        words = table.words(column, self._classes)
        known, names = words.dropna().map(folded), [*map(folded, self._classes)]
        named = known.isin(names).all() and not all(
            name == canonical(name) and name[0].isdecimal() for name in names
        )
        if names and (named or known.isin(YES + NO).all()):
            return words
        values = table.values(column)
        return values if values.dtype == np.float64 else words

    def _described_by(
        self, table: DataTable, source: Examples, required: bool, columns: list[str] | None = None
    ) -> Examples:
        """The labels and groups, which a concept's own table need not have."""
        labels = groups = None
        columns, group = self._labels if columns is None else columns, self._settings.group
        if columns and (required or all(map(table.has, columns))):
            labels = pd.concat(map(table.numbers, columns), axis=1) if columns[1:] else None
            labels = (self._classes_in(table, columns[0]) if labels is None else labels).to_numpy()
        if group and (required or table.has(group)):
            ids = table.words(group)
            if (missing := np.flatnonzero(ids.isna())).size:
                paths = listed(map(table.place, missing.tolist()), most=4)
                raise InputError(
                    f"Column {group!r} is empty, or says NA or the like, in {len(missing):,} rows: "
                    f"{paths}. Give each row a group, its own "
                    "if need be."
                )
            groups = ids.map(canonical if table.holds_numbers(group) else folded).to_numpy(object)
        return replace(source, labels=labels, groups=groups)
