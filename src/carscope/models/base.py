"""What every kind of model can do."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import torch
from scipy.special import expit

from carscope.errors import InputError
from carscope.examples.base import Examples, Preprocess, Recipient
from carscope.examples.kinds import as_examples
from carscope.examples.selection import Selection
from carscope.models.categories import Encoded, encoders_of, watch_encoders
from carscope.models.passes import OUTPUT, Results, fill, require_finite
from carscope.models.settings import ModelSettings, is_reordering
from carscope.outputs.head import Head
from carscope.outputs.kinds import OutputKind
from carscope.pytorch.out_of_memory import halved, is_out_of_memory
from carscope.util import progress
from carscope.util.arrays import Array, as_numpy
from carscope.util.names import distinct
from carscope.util.wording import listed


class ContradictionError(InputError):
    """The scores that were read do not give the model's own decisions."""


class OutputSample(NamedTuple):
    """A few of a model's outputs as it returns them, and what is known of those."""

    values: torch.Tensor
    squash: str | None  # the sigmoid or softmax that they were seen to come from
    ending: str | None  # the one that makes, or would make, probabilities of them
    returns: str


@dataclass(eq=False, repr=False, kw_only=True)
class Model(ABC):
    """A user's model, and how to run and read it. ``run`` is the one way to get its outputs."""

    settings: ModelSettings = field(default_factory=ModelSettings)
    preprocess: Preprocess | None = None
    head: Head = field(default_factory=Head)
    pooling: Mapping[str, str] = field(default_factory=dict)  # by layer; otherwise none
    batch_size: int = 256
    remarks: Sequence[str] = ()
    # Those that its own decisions are among, if they are not positions.
    seen_classes: list[str] = field(default_factory=list)

    has_layers: ClassVar[bool]

    @classmethod
    @abstractmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> "Model | None":
        """Take what a user gave, or return None if that is of another kind."""

    @property
    @abstractmethod
    def original(self) -> Any:
        """The user's own object."""

    @property
    def name(self) -> str:
        return getattr(self.original, "__name__", type(self.original).__name__).strip("<>")

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"

    @property
    def kind(self) -> OutputKind:
        return self.head.kind

    @property
    def trial_size(self) -> int:
        return max(2, min(5, self.batch_size))

    @property
    def stated_classes(self) -> Sequence[str]:
        return self.settings.stated_classes or self.seen_classes

    def classes(self, count: int) -> Sequence[str]:
        """Name its ``count`` outputs, as the user does or else as it does itself."""
        stated = distinct([*self.stated_classes] if len(self.stated_classes) == count else [])
        if is_reordering(given := distinct([*self.settings.classes]), stated):
            raise InputError(
                f"The model's outputs are {listed(map(repr, stated))}, in that order. Leave "
                "classes out, or list them so."
            )
        return given or stated

    @property
    def recipient(self) -> Recipient:
        classes = self.settings.classes or self.stated_classes
        return Recipient(None, self.preprocess, classes=classes)

    def examples(self, values: Any, what: str = "inputs", **about_items: Any) -> Examples:
        """Read examples for this model. ``about_items`` are fields of ``Recipient``."""
        return as_examples(values, replace(self.recipient, **about_items), what)

    def run(
        self, inputs: Selection, layers: Sequence[str] = (), *, finite: bool = True
    ) -> tuple[dict[str, Array], Array]:
        """Return each layer's activations and the logits, with a row for each example.

        With ``finite``, NaN and infinity are an error that names the examples.
        """
        order, model, done = inputs.by_length(), self, 0
        arrays: dict[str, Array] = {}

        def keep(places: Array, results: Results) -> None:
            nonlocal done
            for name, values in results.items():
                fill(arrays, name, order[places], as_numpy(values), inputs)
            progress.display().advance(done := done + len(places), len(inputs), "examples")

        while True:
            try:
                done = 0
                model.each_batch(inputs.take(order), layers, keep)
                break
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
            model = replace(model, batch_size=halved(model.batch_size))
        for name, values in arrays.items() if finite else ():
            what = "outputs" if name == OUTPUT else f"activations at layer {name!r}"
            require_finite(values, what, inputs)
        logits = arrays.pop(OUTPUT, np.empty((0, 0)))
        return arrays, logits

    def widths(self, inputs: Selection, layers: Sequence[str]) -> dict[str, int]:
        hidden = self.run(inputs, layers, finite=False)[0]
        return {layer: hidden[layer].shape[1] for layer in layers}

    @abstractmethod
    def each_batch(
        self, inputs: Selection, layers: Sequence[str], keep: Callable[[Array, Results], None]
    ) -> None:
        """Run the examples in batches, and give ``keep`` each one's rows and results."""

    # Settling how to read it, in the order in which ``intake.settling`` asks.

    @abstractmethod
    def suited_to(self, inputs: Selection, room: float) -> Self:
        """Adjust to the audited examples, and choose a batch size that fits in ``room`` bytes."""

    def readings(self) -> Iterator[Self]:
        """Yield each way to read its scores, the most informative first."""
        yield self

    @abstractmethod
    def sample(self, inputs: Selection) -> OutputSample: ...

    @abstractmethod
    def require_sound(self, inputs: Selection, layers: Sequence[str] = ()) -> None:
        """Check that an example gives the same results twice, whichever others share its batch."""

    @abstractmethod
    def with_layers(self, inputs: Selection) -> Self:
        """Choose the layers that regions are fitted on, and their pooling."""

    # Its own decisions, which those read from its scores must equal.

    @property
    @abstractmethod
    def decides(self) -> bool:
        """Whether it has a way to decide, apart from the scores that are read."""

    @abstractmethod
    def decisions(self, examples: Examples, index: Array) -> Array:
        """Ask it for each example's class or, if it is multi-label, whether each label applies."""

    def stated_cuts(self) -> list[float]:
        """List the margins at which it may say that it predicts the second of two classes."""
        return []

    def reading_remarks(self, classes: Sequence[str]) -> list[str]:
        """Say how its outputs were read, where that was not as plain probabilities."""
        thresholds = [
            f"{name!r} from a {self.described_cut(cut)}"
            for name, cut in zip(classes[self.kind.exclusive :], self.kind.cuts, strict=False)
            if cut
        ]
        remark = f"The model predicts {listed(thresholds)}. Flips and accuracies follow that."
        return [remark] if thresholds else []

    def described_cut(self, cut: float) -> str:
        return f"probability of {expit(cut):.3g}"

    def encoder_watchers(self) -> list[Callable[[Any], list[Encoded]]]:
        """List functions from some examples to the columns that reach its category encoders."""
        encoders, preprocess = encoders_of(self.preprocess), self.preprocess
        if not (encoders and preprocess):
            return []
        return [lambda selected: watch_encoders(encoders, partial(preprocess, selected))]

    # What it sees of an example, and what it is.

    @abstractmethod
    def main_input(self, inputs: Selection, row: int) -> Array: ...

    @abstractmethod
    def raw_inputs(
        self, examples: Examples, index: Array
    ) -> tuple[list[torch.Tensor], torch.Tensor | None]:
        """Return its inputs as tensors with a row for each example, and any mask of padding."""

    @abstractmethod
    def sees(self, examples: Examples, selected: Any) -> str | bytes:
        """Digest what reaches it of these rows, to tell whether it reads a column."""

    @abstractmethod
    def weights_digest(self) -> str:
        """Digest what it has learned, alike for any wrapper, device or file format."""

    @abstractmethod
    def definition_digest(self) -> str:
        """Digest its code and settings."""

    def saved_settings(self) -> dict[str, Any]:
        """Give what a saved result needs, to read new examples in the same way."""
        return {}

    def why_not_refittable(self) -> str:
        return (
            "This model cannot be refitted. A repair takes a PyTorch classifier, or a fitted "
            "classifier with scikit-learn's interface."
        )
