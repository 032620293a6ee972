"""Any PyTorch module, including a Hugging Face model with its tokenizer or processor."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from torch import nn

from carscope.errors import InputError, unknown
from carscope.examples.base import Examples, Recipient
from carscope.examples.images import Images
from carscope.examples.selection import Selection
from carscope.models import identity
from carscope.models.base import Model, OutputSample
from carscope.models.layers import trial_passes
from carscope.models.layers.pooling import POOLINGS, real_positions
from carscope.models.layers.tap import Network, tapped
from carscope.models.parts import parts_of
from carscope.models.passes import OUTPUT, Results
from carscope.models.processors import added_tokens, collator_of, most_tokens, tokenizer_of
from carscope.models.settings import ModelSettings
from carscope.models.structured import ReadyScore, Scored
from carscope.outputs.head import Head, NoHead
from carscope.pytorch.batch import is_among
from carscope.pytorch.modules import borrowed, unwrapped
from carscope.pytorch.out_of_memory import is_out_of_memory
from carscope.util.arrays import Array, as_numpy
from carscope.util.threads import one_ahead, thread_count


class TorchModel(Network):
    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        if not isinstance(model, nn.Module):
            return None
        collator = collator_of(preprocess, {}, words=settings.token, longest=most_tokens(model))
        scored = None
        if (score := settings.score) is None:
            settings = _by_configuration(unwrapped(model), settings)
        else:
            if isinstance(score, ReadyScore):
                settings = settings.with_defaults(score.classes, *score.reading)
            tokenizer = next(filter(None, map(tokenizer_of, parts_of(preprocess))), None)
            scored = Scored(score, unwrapped(model), added_tokens(tokenizer) if tokenizer else None)
        head = Head(output=settings.output, readout=scored)
        remarks = scored.remarks if scored else ()
        return cls(model, settings=settings, preprocess=collator, head=head, remarks=remarks)

    @classmethod
    def for_layers(cls, module: nn.Module, pooling: Mapping[str, str], batch_size: int) -> Self:
        """Take a module whose output is not wanted, and may be anything."""
        unwrapped(module)  # which refuses anything else
        return cls(module, pooling=pooling, head=NoHead(), batch_size=batch_size)

    @property
    def original(self) -> Any:
        return unwrapped(self.module)

    @property
    def recipient(self) -> Recipient:
        time_first = self.settings.sequence_first
        return replace(super().recipient, module=self.module, sequence_first=time_first)

    def each_batch(
        self, inputs: Selection, layers: Sequence[str], keep: Callable[[Array, Results], None]
    ) -> None:
        with tapped(self, layers, inputs) as tap, torch.no_grad():
            batches = inputs.batches(tap.batch_size)
            # Pictures are slow to decode and edit. Other readers may be tied to their thread.
            overlaps = len(inputs) > tap.batch_size and isinstance(inputs.source(), Images)
            for rows, batch in one_ahead(batches) if overlaps and thread_count() > 1 else batches:
                logits, hidden = tap(batch.placed(tap.model))
                keep(rows, hidden | {OUTPUT: logits})

    def suited_to(self, inputs: Selection, room: float) -> Self:
        if generates(self.original) and not (self.head.readout or self.head.output):
            raise InputError(
                "This is a language model. Name the continuations to compare in choices, such as "
                '[" is", " are"].'
            )
        if isinstance(readout := self.head.readout, Scored) and readout.seeks_added_tokens:
            readout.find_added_tokens(inputs.trial_batch(64))
        return replace(self, room=room, batch_size=32 if trial_passes.is_costly(inputs) else 256)

    def sample(self, inputs: Selection) -> OutputSample:
        returns = self.settings.returns
        with borrowed(self.module) as inner, torch.no_grad():
            for count in (8, 32):  # more are needed only to tell small logits from probabilities
                batch = inputs.trial_batch(max(2, min(count, self.batch_size))).placed(inner)
                values, squash = self.head.watch(partial(self.head.call, inner, batch), batch.size)
                if squash or values.min() < 0 or values.max() > 1 or returns != "auto":
                    break
        return OutputSample(values, squash, squash, returns)

    def require_sound(self, inputs: Selection, layers: Sequence[str] = ()) -> None:
        trial_passes.require_independent(self, inputs, layers)

    def with_layers(self, inputs: Selection) -> Self:
        layers = list(self.settings.layers) or trial_passes.spread(self, inputs)
        pooling = by_layer(self.settings.pooling, layers, "auto")
        for choice in (choice for choice in pooling.values() if choice not in ("auto", *POOLINGS)):
            raise unknown("pooling", choice, ("auto", *POOLINGS))
        pooling = trial_passes.settle_pooling(replace(self, pooling=pooling), inputs)
        model = replace(self, pooling=pooling)
        model.require_sound(inputs, layers)
        for layer in self.settings.layers:
            trial_passes.require_reaches_output(model, inputs, layer)
        return model

    @property
    def decides(self) -> bool:
        has_predict = callable(getattr(type(self.original), "predict", None))
        return has_predict and not (self.head.readout or self.head.output)

    def decisions(self, examples: Examples, index: Array) -> Array:
        """``predict`` has no set form. One that refuses what ``forward`` takes says nothing."""
        batch = examples.batch(index)
        with borrowed(self.module) as module, torch.no_grad():
            try:
                decided = np.asarray(as_numpy(batch.placed(module).run(self.original.predict)))
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                return np.array(None)
        if decided.dtype == object and not all(isinstance(name, str) for name in decided.flat):
            return np.array(None)
        return decided[:, 0] if decided.shape[1:] == (1,) else decided

    def main_input(self, inputs: Selection, row: int) -> Array:
        return as_numpy(inputs.batch([row]).main_input(self.module))[0]

    def raw_inputs(
        self, examples: Examples, index: Array
    ) -> tuple[list[torch.Tensor], torch.Tensor | None]:
        if not (batch := examples.batch(index)).joined:
            side = batch.side_inputs(self.module)
            tensors = [t.cpu() for t in batch.tensors() if t.ndim and not is_among(t, side)]
            return tensors, real_positions(self.module, batch)
        # A graph: its size, and the mean and the largest of each feature of its nodes.
        graphs = (examples.batch(place[None]).tensors()[0].float().cpu() for place in index)
        rows = [
            torch.cat([nodes.mean(0), nodes.amax(0), torch.tensor([len(nodes)])])
            for nodes in (graph.reshape(len(graph), -1) for graph in graphs)
        ]
        return [torch.stack(rows)], None

    def sees(self, examples: Examples, selected: Any) -> str:
        return examples.collate(selected, len(selected)).digest()

    def weights_digest(self) -> str:
        return identity.weights_digest(self.module)

    def definition_digest(self) -> str:
        return identity.definition_digest(
            identity.layer_settings(self.module), self.module.modules()
        )

    def saved_settings(self) -> dict[str, Any]:
        choices, token = self.settings.choices, [*self.settings.token]
        saved = {"choices": choices and [*choices], "chat": self.settings.chat, "token": token}
        return saved if choices or token else {}

    def why_not_refittable(self) -> str:
        return ""


def generates(model: Any) -> bool:
    return bool(getattr(model, "can_generate", bool)())


def _by_configuration(model: nn.Module, settings: ModelSettings) -> ModelSettings:
    """Add the classes and task that a Hugging Face model states."""
    config = getattr(model, "config", None)
    labels = getattr(config, "id2label", None) or {}
    names = [str(labels[index]) for index in sorted(labels)]
    tasks = {"regression": "regression", "multi_label_classification": "multilabel"}
    return settings.with_defaults(
        names if len(names) > 1 and names[0] != "LABEL_0" else (),
        tasks.get(getattr(config, "problem_type", None) or "", "auto"),
    )


def by_layer(
    pooling: str | Mapping[str, str], layers: Sequence[str], default: str = "none"
) -> dict[str, str]:
    if not isinstance(pooling, Mapping):
        return dict.fromkeys(layers, pooling)
    for layer in pooling:
        if layer not in layers:
            raise unknown("layer", layer, layers, where=" in pooling")
    return {layer: pooling.get(layer, default) for layer in layers}
