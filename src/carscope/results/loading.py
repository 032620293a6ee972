"""Opening a finished run from its output folder or from MLflow."""

import os
from pathlib import Path

from carscope.errors import InputError
from carscope.results.repair import RepairResult
from carscope.results.result import Result
from carscope.results.scan import ScanResult
from carscope.storage import output_folder

BY_ACTION = {"scan": ScanResult, "repair": RepairResult}


def load(folder: str | os.PathLike[str]) -> Result:
    """Open an audit, a scan or a repair from its output folder, or the MLflow run ``runs:/ID``.

    Each file is checked against the manifest when it is read.

    Examples
    --------
    >>> import carscope, tempfile, torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> X = torch.randn(100, 4)
    >>> result = carscope.audit(model, X, concepts={"high": X[:, 0] > 0}, studies=["accuracy"])
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     report = result.save(folder)
    ...     carscope.load(folder).metrics == result.metrics
    True
    """
    if str(folder).startswith("runs:/"):
        from carscope.tracking.download import run_folder

        folder = run_folder(str(folder))
    path = Path(folder).expanduser().absolute()
    try:
        manifest = output_folder.read_manifest(path)
    except InputError as error:
        raise InputError(f"{error} Pass a folder that carscope wrote.") from None
    if not manifest.get("complete"):
        raise InputError(f"The run that was writing {path} was stopped. Repeat it to finish.")
    if manifest.get("action") == "comparison":
        raise InputError(
            f"{path} holds a comparison's page. Open one of the runs that it compares."
        )
    kind = BY_ACTION.get(manifest.get("action", ""), Result)
    return kind(manifest, output_folder.FolderContents(path, manifest["files"]))


def load_figures(uri: str) -> Result:
    """Open the MLflow run ``runs:/ID``, with only its manifest, metrics and tables."""
    from carscope.tracking.download import run_figures

    return load(run_figures(uri))
