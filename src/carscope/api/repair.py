"""Repairing a model in this process."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, Unpack

from carscope.api.calls import Call, Reading, concept_names, finished
from carscope.config.params import Action
from carscope.errors import InputError
from carscope.flows.repair import UNSAVED, repair_plan
from carscope.repairing.intake import check_for_repair
from carscope.repairing.proof import SEEN_NOTE
from carscope.repairing.trials import Removal
from carscope.results.repair import RepairResult


def repair(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    concepts: Mapping[str, Any],
    watch: Mapping[str, Any] | None = None,
    check: tuple[Any, ...] | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    groups: Any = None,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    name: str | None = None,
    **reading: Unpack[Reading],
) -> RepairResult:
    """Make a copy of a classifier that does not use the concepts, and check that it does not.

    Every example is scored by a fit that did not see it, and the model that you get is fitted on
    them all. A PyTorch model gets its head refitted, or its last layers if that is not enough. An
    estimator is refitted on these examples alone, or is kept and not shown a column or word. The
    model that you pass is never changed. A repair that does not pass gives a warning. The
    arguments are those of ``audit``, and two more.

    Parameters
    ----------
    watch : more concepts, which are measured before and after, and are not removed.
    check : a second data set to test the repaired model on: ``(inputs, labels)``, and then any
        groups.

    Examples
    --------
    >>> import carscope, torch
    >>> model, X = torch.nn.Linear(2, 2), torch.randn(600, 2)
    >>> model.weight.data = torch.tensor([[0.0, 0.0], [4.0, 4.0]])
    >>> flag = carscope.edits.column(1, absent=-1, present=1)
    >>> fixed = carscope.repair(model, X, (X[:, 0] > 0).long(), concepts={"flag": flag})
    >>> fixed.outcome, fixed.before["verdict"].item(), fixed.after["verdict"].item()
    ('removed', 'used', 'not_used')
    """
    call = Call(Action.REPAIR, model, inputs, labels, groups, preprocess, params, seed, reading)
    repaired, watch = concept_names(concepts), {} if watch is None else watch
    for both in {*repaired} & {*concept_names(watch, "watch")}:
        raise InputError(f"{both!r} is in both concepts and watch. Keep one.")
    every = {**concepts, **watch} if repaired else {}
    if check is not None and not (isinstance(check, tuple | list) and len(check) in (2, 3)):
        raise InputError("check must be (inputs, labels), or (inputs, labels, groups).")
    with call.working():
        defined = call.defined(every, repaired)
        removal = Removal(repaired, call.check_data(*check) if check else None)
        checked = check_for_repair(
            call.model, call.data, defined, call.params, call.problems, removal
        )
        plan, run = repair_plan(checked, name or call.model.name, []), call.new_run()
        fixed = finished(RepairResult, run, outputs := plan.carry_out(run))
    fixed.model = outputs.repaired and outputs.repaired.original
    for note in (n for n in fixed.notes if n == SEEN_NOTE or n.startswith(UNSAVED)):
        warnings.warn(note, stacklevel=2)
    if not fixed.passed:
        checks = fixed.tables["gates"].query("breached").to_dict("records")
        reasons = "; ".join("{concept} {demand}, but {detail}".format(**row) for row in checks)
        warnings.warn(f"{fixed.headline.rstrip('.')}: {reasons}.", stacklevel=2)
    return fixed
