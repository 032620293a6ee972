"""Language models: the log-probability of each of a few continuations."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from carscope.errors import InputError
from carscope.models.base import Model
from carscope.models.processors import collator_of, most_tokens, tokenizer_of
from carscope.models.pytorch import TorchModel, generates
from carscope.models.settings import ModelSettings
from carscope.outputs.head import Head, Readout
from carscope.pytorch.batch import Batch, positional
from carscope.pytorch.modules import CONTINUING, unwrapped
from carscope.util.spelling import canonical


class LanguageModel(TorchModel):
    @classmethod
    def of(cls, model: Any, preprocess: Any, settings: ModelSettings) -> Model | None:
        if settings.choices is None:
            return None
        inner: Any = unwrapped(model) if isinstance(model, nn.Module) else model
        if not generates(inner) or not (tokenizer := tokenizer_of(preprocess)):
            raise InputError(
                "choices needs a Hugging Face model that generates text, such as "
                "AutoModelForCausalLM's or AutoModelForSeq2SeqLM's, with its tokenizer or "
                "processor as preprocess."
            )
        config, texts, remarks = inner.config, settings.choices or (), []
        decoded = config.is_encoder_decoder
        templated = bool(getattr(tokenizer, "chat_template", None))
        if settings.chat and not templated:
            raise InputError("The tokenizer has no chat template. Leave chat out.")
        if chat := templated and settings.chat is not False:
            remarks.append(
                "Each text went through the tokenizer's chat template as a user's message, and the "
                "choices open the reply. The setting 'chat' turns that off."
            )
        has_no_language = getattr(tokenizer, "language", "") is None
        if has_no_language and getattr(inner.generation_config, "is_multilingual", False):
            raise InputError(
                "The model must be told the language. Load its processor with, say, language='en' "
                "and task='transcribe'; in a spec, set model.preprocess.language."
            )
        choices = choice_tokens(tokenizer, texts, decoded)
        room, answer = most_tokens(inner), 0 if decoded else max(map(len, choices.tokens)) - 1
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
        settings = settings.with_defaults(names, "classification", "logits")
        head = Head(readout=choices)
        return cls(model, settings=settings, preprocess=collator, head=head, remarks=remarks)


@dataclass(frozen=True)
class Choices(Readout):
    """The values are not normalised, so their exponentials add up to what the choices hold."""

    tokens: tuple[tuple[int, ...], ...]

    def __call__(self, model: nn.Module, batch: Batch) -> torch.Tensor:
        output = batch.run(model)
        logits, mask = output.logits, batch.kwargs.get("attention_mask")
        if "decoder_input_ids" in batch.kwargs or mask is None or logits.shape[1] == 1:
            last = logits[:, -1]
        else:
            places = mask.long().cumsum(dim=1).argmax(dim=1).to(logits.device)
            last = logits[torch.arange(len(logits), device=logits.device), places]
        first = last.float().log_softmax(dim=1)
        return torch.stack(
            [
                first[:, ids[0]] + (_rest(model, batch, output, ids) if ids[1:] else 0)
                for ids in self.tokens
            ],
            dim=1,
        )


def choice_tokens(tokenizer: Any, choices: Sequence[str], decoded: bool) -> Choices:
    """As each is split after other text, or, if it is ``decoded``, at the start of an answer."""
    if (
        isinstance(choices, str)
        or len(choices) < 2
        or not all(isinstance(c, str) and c for c in choices)
    ):
        raise InputError('choices must be a list of two or more texts, such as [" is", " are"].')

    def encoded(text: str) -> list[int]:
        return tokenizer.encode(text, add_special_tokens=False)

    def tokens_of(choice: str) -> tuple[int, ...]:
        # Alone, SentencePiece would put a space before it.
        before, whole = encoded("\n"), encoded(f"\n{choice}")
        follows = not decoded and whole[: len(before)] == before
        return tuple(whole[len(before) :] if follows else encoded(choice))

    tokenised = [(choice, tokens_of(choice)) for choice in choices]
    for choice, ids in tokenised:
        if not ids or (tokenizer.unk_token_id in ids and tokenizer.unk_token not in choice):
            raise InputError(f"The tokenizer cannot write the choice {choice!r}. Give another.")
    for (short, start), (long, ids) in permutations(tokenised, 2):
        if ids[: len(start)] == start:
            raise InputError(
                f"The choice {long!r} starts with the choice {short!r}, so the second's "
                "probability includes the first's. End each with a full stop, or give others."
            )
    return Choices(tuple(ids for _, ids in tokenised))


def call_arguments(model: Any, tokenizer: Any, choices: Choices) -> dict[str, Any]:
    """What each call needs besides the prompts."""
    more: dict[str, Any] = {"use_cache": any(ids[1:] for ids in choices.tokens)}
    if not model.config.is_encoder_decoder:
        return more | ({"logits_to_keep": 1} if "logits_to_keep" in positional(model) else {})
    # BART opens an answer with a token of its own, and Whisper with its language and task.
    start = model.generation_config.decoder_start_token_id
    bare = tokenizer.encode("a", add_special_tokens=False)
    target = tokenizer(text_target="a")["input_ids"]
    opening = target[: target.index(bare[0])] if bare[0] in target else []
    return more | {"decoder_input_ids": opening if opening[:1] == [start] else [start, *opening]}


def _rest(model: nn.Module, batch: Batch, output: Any, tokens: tuple[int, ...]) -> torch.Tensor:
    """The log-probability of the tokens after the first. The prompt is not run again."""
    if (cache := getattr(output, "past_key_values", None)) is None:
        raise InputError("This model keeps no key-value cache. Give choices of one token each.")
    with _KeepingGradients():
        arguments = {"past_key_values": copy.deepcopy(cache), "use_cache": True}
    prompt, mask = batch.tensors()[0], batch.kwargs.get("attention_mask")
    ids = torch.tensor([tokens] * batch.size, device=prompt.device)
    if "decoder_input_ids" in batch.kwargs:
        arguments |= {"decoder_input_ids": ids[:, :-1], "attention_mask": mask}
        arguments["encoder_outputs"] = (output.encoder_last_hidden_state,)
    else:
        mask = torch.ones_like(prompt) if mask is None else mask
        mask = torch.cat([mask, torch.ones_like(ids[:, :-1])], dim=1)
        arguments |= {"input_ids": ids[:, :-1], "attention_mask": mask}
        if "position_ids" in positional(model):
            arguments["position_ids"] = mask.long().cumsum(dim=1)[:, prompt.shape[1] :] - 1
    token = CONTINUING.set(True)
    try:
        logits = model(**arguments).logits.float()
    finally:
        CONTINUING.reset(token)
    return logits.log_softmax(dim=2).gather(2, ids[:, 1:, None].to(logits.device)).sum(dim=(1, 2))


class _KeepingGradients(TorchFunctionMode):
    """deepcopy refuses a tensor that is part of a graph, and clone does not."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        return args[0].clone() if func is torch.Tensor.__deepcopy__ else func(*args, **kwargs or {})
