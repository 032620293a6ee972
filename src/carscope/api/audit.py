"""Auditing a model in this process, with no server and nothing left on disk."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from carscope.api.calls import Call, Reading, finished
from carscope.config.params import Action
from carscope.config.studies import audit_studies
from carscope.flows.audit import run_audit
from carscope.flows.model_plan import ModelPlan
from carscope.intake.audit import Intake, require_concepts
from carscope.results.result import Result


def audit(
    model: Any,
    inputs: Any,
    labels: Any = None,
    *,
    concepts: Mapping[str, Any],
    layers: str | Sequence[str] | None = None,
    pooling: str | Mapping[str, str] = "auto",
    groups: Any = None,
    classes: Sequence[str] | None = None,
    preprocess: Callable[[Any], Any] | None = None,
    task: str = "auto",
    returns: str = "auto",
    output: str | int | None = None,
    sequence_first: bool = False,
    studies: Sequence[str] | None = None,
    params: Mapping[str, Any] | None = None,
    seed: int = 0,
    name: str | None = None,
    choices: Sequence[str] | None = None,
    chat: bool | None = None,
    token: str | Sequence[str] = (),
    score: Any = None,
) -> Result:
    """Find where a model encodes each concept, what goes with it, and whether it is used.

    The model runs on its own device, in evaluation mode, and is left as it was. The verdicts are
    printed as soon as they are known. After that, Ctrl-C returns the studies that have finished.

    Parameters
    ----------
    model : a PyTorch module; an object with ``predict_proba``, ``decision_function`` or
        ``predict``; an ONNX Runtime session; or a function of a batch. Only the first has layers.
    inputs : a tensor or array with one example a row; a tuple (several inputs) or dict (keyword
        inputs) of them; a DataFrame; a SciPy sparse matrix; a list of strings, PIL images or audio
        files; a Dataset or a DataLoader.
    labels : a class's index or name for each example, or a column for each output. They default
        to a Dataset's own, and otherwise to the model's predictions.
    concepts : by name, a ``Concept``, one of ``carscope.edits``, or a boolean mask over the inputs.
    layers : names from ``carscope.layers``. The default is a spread over depth.
    pooling : "auto", "none", "mean", "max", "first", "last" or "masked_mean", or such by layer.
    groups : an id for each example, such as a patient. A group is never split.
    classes : the names of the model's outputs, in order. They default to the model's own.
    preprocess : a tokenizer, or a function from one image or a batch of anything else to the
        model's input. It applies to the concepts' examples and a Dataset's items too.
    task : "classification", "multilabel" or "regression". "auto" goes by the labels and the model.
    returns : "logits" or "probabilities". Needed only where that cannot be seen.
    output : the key or position of the predictions, if the model returns several tensors.
    sequence_first : the model takes (time, examples, ...). Examples are still given one a row.
    choices : for a language model, the continuations whose probabilities are compared.
    chat : whether prompts go through the tokenizer's chat template. By default, if it has one.
    token : a word, or several, at whose last token in each text the layers are read.
    score : for a structured output, a function from a batch's output to one row an example, or
        one of ``carscope.scores``. A second argument called ``inputs`` gets the batch's tensors.
    studies : which to run, or "all". The default is verdicts, usage, accuracy, significance,
        global and attribution. "verdicts" alone reads no layer, and runs each input once.
    params : any parameter of the command line, such as ``{"concepts.size": 100}``.
    name : the report's title. The default is the name of the model's class.

    Examples
    --------
    >>> import carscope, torch
    >>> model = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.ReLU(), torch.nn.Linear(8, 2))
    >>> X = torch.randn(100, 4)
    >>> result = carscope.audit(model, X, concepts={"high": X[:, 0] > 0}, studies=["accuracy"])
    >>> result.concepts["probe"].unique().tolist()
    ['car', 'cav', 'mean']
    """
    reading: Reading = {
        "layers": layers,
        "pooling": pooling,
        "classes": classes,
        "task": task,
        "returns": returns,
        "output": output,
        "sequence_first": sequence_first,
        "choices": choices,
        "chat": chat,
        "token": token,
        "score": score,
    }
    call = Call(Action.AUDIT, model, inputs, labels, groups, preprocess, params, seed, reading)
    with call.working():
        require_concepts(defined := call.defined(concepts), "audit")
        asked = call.params, call.problems, audit_studies(studies or ())
        plan = ModelPlan(
            Intake(call.model, call.data, defined, *asked).finish(), name or call.model.name, []
        )
        run = call.new_run()
        return finished(Result, run, run_audit(run, plan, keep_if_interrupted=True))
