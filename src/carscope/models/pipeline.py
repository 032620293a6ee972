"""A Hugging Face pipeline. Its parts are run, so that it has layers, and checked against it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from carscope.errors import InputError
from carscope.examples.selection import Selection
from carscope.models.base import Model
from carscope.models.language import LanguageModel
from carscope.models.processors import texts_in
from carscope.models.pytorch import TorchModel
from carscope.models.settings import ModelSettings

CLASSIFIERS = ("TextClassification", "ImageClassification", "AudioClassification")
TOLERANCE = 0.02  # in a score, which allows for half precision


@dataclass(eq=False, repr=False, kw_only=True)
class Pipeline(TorchModel):
    pipeline: Any = None

    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        kinds = [
            kind for kind in type(model).__mro__ if "transformers.pipelines" in kind.__module__
        ]
        if not kinds:
            return None
        if preprocess is not None:
            raise InputError("A pipeline has its own preprocessing. Leave preprocess out.")
        processor = model.image_processor or model.feature_extractor or model.tokenizer
        if settings.choices is not None or settings.score is not None:
            parts = model.model, processor, settings
            return LanguageModel.of(*parts) or TorchModel.of(*parts)
        if not kinds[0].__name__.startswith(CLASSIFIERS):
            raise InputError(
                f"A {model.task} pipeline gives no score for each of a set of classes. Say what to "
                "read, with choices or score, or pass a function that returns one row an example."
            )
        taken = super().of(model.model, processor, settings)
        assert isinstance(taken, Pipeline)
        taken.pipeline = model
        return taken

    def require_sound(self, inputs: Selection, layers: Sequence[str] = ()) -> None:
        super().require_sound(inputs, layers)
        sample = inputs.take(inputs.trial_rows(self.trial_size))
        theirs = np.array([self._scores(sample.raw(row)) for row in range(len(sample))])
        logits = self.run(sample)[1]
        # One logit is read as two classes. Two may share a name, so only sizes are compared.
        ours = (np.sort(v[:, -theirs.shape[1] :]) for v in (logits, self.kind.responses(logits)))
        if not any(np.allclose(values, theirs, rtol=0, atol=TOLERANCE) for values in ours):
            raise InputError(
                f"The pipeline's scores differ from those of its model, read as {self.kind.name}. "
                "Set task to the one that it has, or pass a function that calls the pipeline."
            )

    def _scores(self, example: Any) -> list[float]:
        options = {}
        if (texts := texts_in(example)) is not None:
            options = {"truncation": True, "max_length": getattr(self.preprocess, "longest", None)}
            example = texts if isinstance(texts, str) else {"text": texts[0], "text_pair": texts[1]}
        (answers,) = self.pipeline([example], top_k=self.original.config.num_labels, **options)
        return sorted(answer["score"] for answer in answers)
