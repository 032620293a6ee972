"""Checking that the decisions read from a model's scores are those that it makes itself."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.special import expit, logit

from carscope.errors import InputError
from carscope.models.layers.tap import Network
from carscope.models.parts import last_step
from carscope.models.predictor import Predictor, one_hot
from carscope.models.pytorch import read
from carscope.outputs.kinds import OutputKind
from carscope.pytorch.batch import Batch, Inputs
from carscope.pytorch.modules import borrowed, unwrapped
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.util.arrays import Array, as_numpy
from carscope.util.wording import listed

COMPARED, COMPARED_IF_COSTLY = 1024, 64  # examples of each source
ROUNDING = 1e-7  # in a logit. A score that equals scikit-learn's threshold is positive


class ContradictionError(InputError):
    """The scores that were read do not give the model's own decisions."""


def decides(network: Network) -> bool:
    """Whether the model has a way to decide, apart from the scores that are read."""
    module, head = unwrapped(network.module), network.head
    if not head or not head.kind.has_classes:
        return False
    if isinstance(module, Predictor):
        return module.decider not in ("", module.method)
    return not (head.readout or head.output) and callable(getattr(type(module), "predict", None))


def with_own_decisions(network: Network, inputs: Inputs, classes: Sequence[str] = ()) -> Network:
    """The network, with the kind of output whose predictions on ``inputs`` are the model's own.

    That is the threshold which the model states, or the usual one, or else one that is measured
    on all the inputs. ``classes`` name the outputs of a model that does not name them itself.
    """
    if not decides(network):
        return network
    assert network.head
    usual, sample = network.kind.with_cuts(()), _sample(inputs, network.batch_size)
    for examples in (sample, inputs):
        logits = read(network, examples, [])[1]
        if (wanted := _decisions(network, examples, classes, logits.shape[1])) is None:
            return network
        if wanted.shape != logits.shape:
            raise ContradictionError(
                f"The model gives {logits.shape[1]} scores for {wanted.shape[1]} classes."
            )
        measured = _measured(usual, logits, wanted) if examples is inputs else ()
        for kind in (*_stated(network, usual), usual, *measured):
            if (kind.predictions(logits) == wanted).all():
                return replace(network, head=replace(network.head, kind=kind))
    assert wanted is not None
    if usual.exclusive and (wanted.sum(axis=1) != 1).any():
        raise InputError(
            "The model gives an example several labels, or none. Set task to multilabel."
        )
    differing = np.flatnonzero((usual.predictions(logits) != wanted).any(axis=1))
    raise ContradictionError(
        f"The model's own decisions differ from those of its scores on {len(differing):,} of "
        f"{len(inputs):,} examples, such as {inputs.described(differing[0])}, and no threshold "
        "explains that. Pass as the model a function that returns the one that you mean to audit."
    )


def reading_remarks(network: Network, classes: Sequence[str]) -> list[str]:
    """How the model's outputs were read, where that was not as plain probabilities."""
    module, kind = network.module, network.kind
    margins = isinstance(module, Predictor) and module.method == "decision_function"
    remarks = []
    if isinstance(module, Predictor) and module.method != module.methods[0]:
        shares = ", so an effect is the change in the share predicted" * (not margins)
        remarks.append(
            f"The model's {module.methods[0]} does not give the decisions of its "
            f"{module.decider}. Its {module.method} was read instead{shares}."
        )
    if margins:
        remarks.append(
            "The model's decision_function was read as logits. The flips are exact, but the size "
            "of an effect depends on that scale."
        )
    thresholds = [
        f"{name!r} from a "
        + (f"score of {cut:.3g}" if margins else f"probability of {expit(cut):.3g}")
        for name, cut in zip(classes[kind.exclusive :], kind.cuts, strict=False)
        if cut
    ]
    if thresholds:
        remarks.append(
            f"The model predicts {listed(thresholds)}. Flips and accuracies follow that."
        )
    return remarks


def are_decisions(values: Array) -> bool:
    """In some libraries, ``predict`` gives probabilities."""
    if values.ndim == 2:
        return values.dtype.kind in "biuf" and bool(np.isin(values, [0, 1]).all())
    return values.ndim == 1 and (values.dtype.kind != "f" or bool((values % 1 == 0).all()))


def _sample(inputs: Inputs, batch_size: int) -> Inputs:
    most = COMPARED if batch_size >= COMPARED else COMPARED_IF_COSTLY
    parts = [np.flatnonzero(inputs.part == part) for part in np.unique(inputs.part)]
    rows = np.concatenate([rows[:: -(-len(rows) // most)] for rows in parts])
    return inputs if len(rows) == len(inputs) else inputs.take(rows)


def _decisions(
    network: Network, inputs: Inputs, classes: Sequence[str], width: int
) -> Array | None:
    """Whether the model puts each example in each class. None if its ``predict`` does not say."""
    module, places, parts = network.module, [], []
    for rows, batch in inputs.batches(network.batch_size):
        if isinstance(module, Predictor) and batch.given:
            decided = module.decisions(batch.given.examples)
        else:
            decided = _predicted_by_network(network, batch)
        if not are_decisions(decided) or len(decided) != batch.size:
            return None
        places.append(rows)
        parts.append(decided)
    decided = np.concatenate(parts)[np.argsort(np.concatenate(places))]
    if decided.ndim == 2 or width == 1:
        return decided.reshape(len(decided), -1) == 1
    own_classes = module.classes if isinstance(module, Predictor) else ()
    if not own_classes and decided.dtype.kind in "biuf" and np.isin(decided, range(width)).all():
        return decided[:, None] == np.arange(width)
    try:
        return one_hot(decided, own_classes or classes) == 1
    except InputError as error:
        raise ContradictionError(str(error)) from None


def _predicted_by_network(network: Network, batch: Batch) -> Array:
    """``predict`` has no set form here. One that refuses what ``forward`` takes says nothing."""
    with borrowed(network.module) as module, torch.no_grad():
        try:
            decided = np.asarray(as_numpy(batch.placed(module).run(unwrapped(module).predict)))  # type: ignore[arg-type]
        except Exception as error:
            if is_out_of_memory(error):
                raise
            return np.array(None)
    if decided.dtype == object and not all(isinstance(name, str) for name in decided.flat):
        return np.array(None)
    return decided[:, 0] if decided.shape[1:] == (1,) else decided


def _stated(network: Network, usual: OutputKind) -> Iterator[OutputKind]:
    """From scikit-learn's two threshold classifiers, and from CatBoost."""
    module = network.module
    if not (isinstance(module, Predictor) and usual.exclusive and len(module.classes) == 2):
        return
    step: Any = last_step(module.model)
    if hasattr(step, "get_probability_threshold"):
        if (threshold := step.get_probability_threshold()) != 0.5:
            yield usual.with_cuts([logit(threshold)])
    elif hasattr(step, "response_method"):
        threshold = getattr(step, "best_threshold_", getattr(step, "threshold", "auto"))
        if threshold == "auto":
            return
        on_margins = "decision_function" in (module.method, step.response_method)
        cut = (threshold if on_margins else logit(threshold)) - ROUNDING
        # Which class is the positive one shows in the comparison.
        yield from (usual.with_cuts([sign * cut]) for sign in (1, -1))


def _measured(usual: OutputKind, logits: Array, wanted: Array) -> Iterator[OutputKind]:
    """With each cut halfway between the last example that is turned down and the first taken."""
    if usual.exclusive and logits.shape[1] > 2:
        return
    margins, taken = usual.margins(logits), wanted[:, usual.exclusive :]
    below = np.where(taken, -np.inf, margins).max(axis=0)
    above = np.where(taken, margins, np.inf).min(axis=0)
    cuts = np.where((below <= 0) & (above > 0), 0, (below + above) / 2)
    if np.isfinite(cuts).all():
        yield usual.with_cuts(cuts.tolist())
