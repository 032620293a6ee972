"""Choosing the adapter for a model. Python calls and specs both come through here."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from sklearn.base import is_regressor
from torch import nn

from carscope.errors import InputError
from carscope.models.language import call_arguments, choice_tokens
from carscope.models.parts import parts_of
from carscope.models.predictor import Predictor
from carscope.models.processors import added_tokens, collator_of, tokenizer_of
from carscope.models.structured import ReadyScore, Scored
from carscope.outputs.head import Readout
from carscope.pytorch.modules import unwrapped
from carscope.util.names import distinct
from carscope.util.spelling import canonical, folded
from carscope.util.wording import listed


@dataclass(frozen=True)
class ModelSettings:
    """How to read a model. Its adapter, and then trial passes, decide whatever is left on auto."""

    layers: Sequence[str] = ()
    pooling: str | Mapping[str, str] = "auto"
    classes: Sequence[str] = ()
    task: str = "auto"
    returns: str = "auto"
    output: str = ""
    choices: Sequence[str] | None = None
    chat: bool | None = None
    token: Sequence[str] = ()
    score: Callable[..., Any] | ReadyScore | None = None
    own_classes: Sequence[str] = ()  # as the model, or the library that built it, names them
    label_columns: Sequence[str] = ()  # the names of the labels' columns, if there are several
    dataset_classes: Sequence[str] = ()  # what the labels' numbers stand for, as in an ImageFolder

    def with_defaults(
        self, classes: Sequence[str] = (), task: str = "auto", returns: str = "auto"
    ) -> "ModelSettings":
        return replace(
            self,
            own_classes=self.own_classes or classes,
            task=task if self.task == "auto" else self.task,
            returns=returns if self.returns == "auto" else self.returns,
        )


@dataclass(frozen=True)
class Adapted:
    module: nn.Module
    preprocess: Callable[[Any], Any] | None
    settings: ModelSettings
    readout: Readout | None = None
    remarks: list[str] = field(default_factory=list)

    @property
    def predictor(self) -> Predictor | None:
        return self.module if isinstance(self.module, Predictor) else None

    @property
    def own_classes(self) -> Sequence[str]:
        return self.settings.own_classes or (self.predictor.classes if self.predictor else ())

    def classes(self, count: int) -> Sequence[str]:
        """The names of its ``count`` outputs. A predictor may give them only once it has run."""
        stated = distinct([*self.own_classes] if len(self.own_classes) == count else [])
        if is_reordering(given := distinct([*self.settings.classes]), stated):
            raise InputError(
                f"The model's outputs are {listed(map(repr, stated))}, in that order. Leave "
                "classes out, or list them so."
            )
        return given or stated

    @property
    def name(self) -> str:
        model = self.predictor.model if self.predictor else unwrapped(self.module)
        return getattr(model, "__name__", type(model).__name__).strip("<>")


def is_reordering(names: Sequence[str], classes: Sequence[str]) -> bool:
    """Whether ``names`` put one of the ``classes`` in another place, and so do not rename them."""
    theirs, ours = [*map(folded, names)], [*map(folded, classes)]
    if ours == [*map(str, range(len(ours)))] and sorted(theirs) != sorted(ours):
        return False  # positions are no names, and a user may count from 1
    moved = [(name, at) for name, at in zip(theirs, ours, strict=False) if name != at]
    return bool({name for name, _ in moved} & {at for _, at in moved})


def adapt(model: Any, preprocess: Any, settings: ModelSettings) -> Adapted:
    if settings.choices is not None and settings.score is not None:
        raise InputError("choices and score both say what the outputs are. Give one.")
    if settings.chat is not None and settings.choices is None:
        raise InputError("chat is for a language model's prompts. Give choices too.")
    if settings.token and not (tokenizer_of(preprocess) and isinstance(model, nn.Module)):
        raise InputError(
            "token needs a PyTorch model, with a Hugging Face tokenizer as preprocess."
        )
    if settings.choices is not None:
        return _language_model(model, preprocess, settings)
    collator = collator_of(preprocess, {}, words=settings.token, longest=_positions(model))
    if not isinstance(model, nn.Module):
        return _predictor(model, collator, settings)
    if (score := settings.score) is None:
        return Adapted(model, collator, _by_configuration(unwrapped(model), settings))
    if isinstance(score, ReadyScore):
        reading = (
            ("multilabel", "probabilities") if score.is_probability else ("regression", "logits")
        )
        settings = settings.with_defaults(score.classes, *reading)
    tokenizer = next(filter(None, map(tokenizer_of, parts_of(preprocess))), None)
    scored = Scored(score, unwrapped(model), added_tokens(tokenizer) if tokenizer else None)
    return Adapted(model, collator, settings, scored, [*scored.remarks])


def _positions(model: Any) -> int | None:
    """The most tokens that a Hugging Face model takes, if it or one inside it has a limit."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        if (
            count := getattr(getattr(module, "config", None), "max_position_embeddings", 0) or 0
        ) > 0:
            tables = [
                m for name, m in module.named_modules() if name.endswith("position_embeddings")
            ]
            padding = getattr(tables[0], "padding_idx", None) if tables else None
            return count if padding is None else count - padding - 1  # RoBERTa counts on from it
    return None


def _by_configuration(model: nn.Module, settings: ModelSettings) -> ModelSettings:
    """With the classes and task that a Hugging Face model states."""
    config = getattr(model, "config", None)
    labels = getattr(config, "id2label", None) or {}
    names = [str(labels[index]) for index in sorted(labels)]
    tasks = {"regression": "regression", "multi_label_classification": "multilabel"}
    return settings.with_defaults(
        names if len(names) > 1 and names[0] != "LABEL_0" else (),
        tasks.get(getattr(config, "problem_type", None) or "", "auto"),
    )


def generates(model: Any) -> bool:
    return bool(getattr(model, "can_generate", bool)())


def _language_model(model: Any, preprocess: Any, settings: ModelSettings) -> Adapted:
    inner: Any = unwrapped(model) if isinstance(model, nn.Module) else model
    if not generates(inner) or not (tokenizer := tokenizer_of(preprocess)):
        raise InputError(
            "choices needs a Hugging Face model that generates text, such as "
            "AutoModelForCausalLM's or AutoModelForSeq2SeqLM's, with its tokenizer or processor "
            "as preprocess."
        )
    config, texts, remarks = inner.config, settings.choices or (), []
    decoded, templated = config.is_encoder_decoder, bool(getattr(tokenizer, "chat_template", None))
    if settings.chat and not templated:
        raise InputError("The tokenizer has no chat template. Leave chat out.")
    if chat := templated and settings.chat is not False:
        remarks.append(
            "Each text went through the tokenizer's chat template as a user's message, and the "
            "choices open the reply. The setting 'chat' turns that off."
        )
    if getattr(tokenizer, "language", "") is None and getattr(
        inner.generation_config, "is_multilingual", False
    ):
        raise InputError(
            "The model must be told the language. Load its processor with, say, language='en' and "
            "task='transcribe'; in a spec, set model.preprocess.language."
        )
    choices = choice_tokens(tokenizer, texts, decoded)
    room, answer = _positions(inner), 0 if decoded else max(map(len, choices.tokens)) - 1
    collator = collator_of(
        preprocess,
        call_arguments(inner, tokenizer, choices),
        prompts=True,
        continued=not decoded,
        chat=chat,
        words=settings.token,
        longest=room and room - answer,
    )
    names = [text.strip() for text in texts]
    names = names if all(names) and len({*map(canonical, names)}) == len(names) else [*texts]
    return Adapted(
        model, collator, settings.with_defaults(names, "classification", "logits"), choices, remarks
    )


def _predictor(model: Any, preprocess: Any, settings: ModelSettings) -> Adapted:
    if isinstance(settings.score, ReadyScore):
        raise InputError("The ready scores read a PyTorch model's output. Pass a function.")
    if type(model).__module__.startswith("transformers.pipelines"):
        raise InputError(
            "This is a Hugging Face pipeline. Pass its .model, with its tokenizer or processor as "
            "preprocess."
        )
    predictor = Predictor(model, preprocess, settings.output, settings.score)
    predictor.collator.sample_rate = getattr(preprocess, "sample_rate", None)
    regresses = hasattr(predictor.model, "__sklearn_tags__") and is_regressor(predictor.model)
    if regresses and settings.score is None:
        settings = settings.with_defaults(task="regression")
    predictor.listed_classes = [*settings.classes]
    predictor.quantities = settings.task == "regression"
    return Adapted(predictor, predictor.collator, replace(settings, output=""))
