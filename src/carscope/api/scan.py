"""Scanning a model in this process."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Unpack

import numpy as np
import pandas as pd
import torch

from carscope.api.calls import Call, Reading, finished
from carscope.concepts.concept import Concept, ScanMembers
from carscope.config.params import Action
from carscope.errors import InputError
from carscope.examples.base import Examples
from carscope.examples.per_example import per_example
from carscope.flows.scan import scan_plan
from carscope.results.scan import ScanResult
from carscope.scanning.hints import Hints
from carscope.scanning.intake import check_for_scan, subject_masks
from carscope.util.arrays import Array


def scan(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    preprocess: Callable[[Any], Any] | None = None,
    metadata: Any = None,
    expected: str | Sequence[str] = (),
    protected: str | Sequence[str] = (),
    families: Mapping[str, Sequence[str]] | None = None,
    subject: Any = None,
    vocabulary: Sequence[str] = (),
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    name: str | None = None,
    **reading: Unpack[Reading],
) -> ScanResult:
    """Find what a model leans on, with no concept given.

    Candidates are proposed on half of the examples and tested on the other half. A finding is
    "confirmed" if an edit shows its effect there, and otherwise "suspected". Its ``role`` is
    "suspect" only if there is a reason to object, which ``why`` gives. The arguments are those of
    ``audit``, and these.

    Parameters
    ----------
    metadata : a DataFrame, or a dict of columns, of what the model is not given, such as a site.
    expected : findings that are fair cues: their names, or their words, columns or edits. They
        are listed last, and are no suspects.
    protected : columns of the inputs or the metadata to treat as protected attributes, besides
        those that are recognised, such as sex and race.
    families : lists of words that should not matter, by name. A ready family's name, such as
        "countries", adds to that one.
    subject : a box (left, top, right, bottom) or a mask for each image. By default it is found.
    vocabulary : more phrases to name the regions of photographs by, such as "a price tag".

    Examples
    --------
    >>> import carscope
    >>> texts = [f"Review {n}." + " Sent from my phone." * (n % 3 == 0) for n in range(200)]
    >>> model = lambda batch: [0.9 if "my phone" in text.lower() else 0.2 for text in batch]
    >>> found = carscope.scan(model, texts)
    >>> found.findings[["finding", "role", "status"]].values.tolist()
    [['phrase "Sent from my phone."', 'suspect', 'confirmed']]
    """
    call = Call(Action.SCAN, model, inputs, labels, groups, preprocess, params, seed, reading)
    if not isinstance(families, Mapping | None):
        raise InputError('families must be a dict, such as {"brands": ["Acme", "Zenith"]}.')
    fair = _names(expected)
    hints = Hints(_names(protected), dict(families or {}), _names(vocabulary))
    with call.working():
        table = _as_table(metadata, len(call.data))
        checked = check_for_scan(call.model, call.data, call.params, call.problems)
        hints = replace(hints, subjects=subject_masks(subject, checked, "subject"))
        plan = scan_plan(checked, name or call.model.name, [], table, fair, hints)
        run = call.new_run()
        result = finished(ScanResult, run, plan.carry_out(run))
    if _rows_of(inputs, np.arange(1)) is not None:
        result._concept_of = partial(_by_examples, inputs, call.data)
    return result


def _names(given: str | Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else [*map(str, given)]


def _as_table(metadata: Any, count: int) -> pd.DataFrame:
    metadata = metadata.to_pandas() if hasattr(metadata, "to_pandas") else metadata
    if isinstance(metadata, pd.Series):
        metadata = {metadata.name or "metadata": metadata}
    if not isinstance(metadata, pd.DataFrame | Mapping | None):
        raise InputError("metadata must be a DataFrame, or a dict with one column for each name.")
    table = pd.DataFrame(index=range(count))
    for name, column in ({} if metadata is None else metadata).items():
        values = per_example(column, count, f"Column {name!r} of metadata", complete=False)
        if values.ndim > 1:
            raise InputError(f"Column {name!r} of metadata must hold one value for each example.")
        cells = pd.Series(values).infer_objects()
        table[str(name)] = cells.map(str, na_action="ignore") if cells.dtype == object else cells
    return table


def _by_examples(inputs: Any, data: Examples, mask: Array) -> Concept:
    """Unlike a mask, examples still mean the same beside other inputs."""
    sides = [np.flatnonzero(mask == side) for side in (1, 0)]
    groups, labels = (
        None if values is None else [values[rows] for rows in sides]
        for values in (data.groups, data.labels)
    )
    positives, negatives = (_rows_of(inputs, rows) for rows in sides)
    return ScanMembers(positives, negatives, groups=groups, labels=labels)


def _rows_of(inputs: Any, rows: Array) -> Any:
    """None for inputs that are not plainly one example a row."""
    if isinstance(inputs, pd.DataFrame | pd.Series):
        return inputs.iloc[rows]
    if isinstance(inputs, np.ndarray | torch.Tensor):
        return inputs[rows]
    return [inputs[row] for row in rows] if isinstance(inputs, list) else None
