"""A spec's links to scans: the concepts that it takes from one, and the metadata that it gives."""

from pathlib import Path

import numpy as np
import pandas as pd

from carscope.concepts.by_edit import ByEdit
from carscope.concepts.by_observation import ByObservation
from carscope.concepts.definition import Definition
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.scanning.stored import StoredScan
from carscope.specs.paths import SpecFolder, plain
from carscope.specs.reader import LoadedExamples, Reader
from carscope.specs.schema import ConceptSpec
from carscope.storage import codecs, output_folder, table_format

COMPARED = 50  # examples, which must be the very ones that were scanned


def from_scan(
    name: str, concept: ConceptSpec, data: Examples, paths: SpecFolder, *, whole: bool
) -> Definition:
    scan = _opened(written := concept.scan or "", name, paths)
    finding = scan.finding_named(concept.finding or "", f" in {written}")
    meaning = f"The scan's finding {finding}"
    if (edit := scan.edit(finding)) and (edits := edit.edits(data, whole=whole)):
        return ByEdit.of(data, edits, name, meaning)
    members = scan.members_table
    tried = members.iloc[:: -(-len(members) // COMPARED)]
    if scan.examples != len(data) or not all(
        data.digests(np.array([row.position]))[0].startswith(row.digest)
        for row in tried.itertuples()
    ):
        raise InputError(
            f"Concept {name!r} is a set of the examples that {written} scanned, and this spec "
            "reads others, or prepares them differently. Scan this spec, and take the finding "
            "from that."
        )
    mask = scan.members()[finding].to_numpy(np.float64, na_value=np.nan)
    return ByObservation.of_mask(data, mask, meaning)


def _opened(written: str, concept: str, paths: SpecFolder) -> StoredScan:
    if written.startswith("runs:/"):
        from carscope.tracking.download import run_folder

        folder = run_folder(written)
    else:
        folder = paths.existing(written, f"the scan of concept {concept!r}")
    manifest = output_folder.read_manifest(folder)
    if manifest.get("action") != "scan" or not manifest.get("complete"):
        raise InputError(
            f"{written} holds no finished scan. Name the folder that 'carscope scan' wrote."
        )
    contents = output_folder.FolderContents(folder, manifest["files"])

    def read(name: str) -> object:
        content = b"".join(contents.chunks(manifest["files"][name]))
        is_table = name.endswith(".csv")
        return table_format.from_csv(content) if is_table else codecs.decode(name, content)

    return StoredScan(manifest, read)


def metadata_of(audited: LoadedExamples, reader: Reader) -> pd.DataFrame:
    """Tabulate what the spec's files say of each example, and the model is not given."""
    metadata = pd.DataFrame(index=range(len(audited.data)))
    if (table := audited.table) is not None:
        unique = table.frame.columns.drop_duplicates(keep=False)
        for name in unique.difference(reader.taken(table), sort=False):
            try:
                metadata[name] = table.as_read(name).array
            except InputError:  # a slip in a column that nothing needs must not stop the scan
                metadata[name] = table.text(name).array
    if audited.files:
        if "folder" not in metadata:
            metadata["folder"] = [plain(_place(path, audited.root)) for path in audited.files]
        metadata["file type"] = [path.suffix.lower() for path in audited.files]
    return metadata


def _place(path: Path, root: Path | None) -> str:
    """Name the file's folder, below any that gives its label."""
    return "/".join(path.relative_to(root).parts[1:-1]) if root else path.parent.name
