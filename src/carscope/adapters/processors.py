"""Hugging Face's tokenizers and processors, as collators."""

import copy
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch

from carscope.errors import InputError
from carscope.model.collating import Collator, as_batch
from carscope.model.inputs import Batch
from carscope.util.wording import listed, whole_words


def tokenizer_of(processor: Any) -> Any:
    found = getattr(processor, "tokenizer", processor)
    return found if hasattr(found, "convert_ids_to_tokens") else None


def collator_of(processor: Any, more: Mapping[str, Any], **text_options: Any) -> Any:
    """Anything that is not Hugging Face's is returned as it is. ``more`` goes into each call."""
    inner = getattr(processor, "image_processor", None) or getattr(
        processor, "feature_extractor", None
    )
    inner = inner or processor
    if hasattr(inner, "sampling_rate") and hasattr(inner, "model_input_names"):
        return MediaCollator(inner, more, inner.sampling_rate)
    if tokenizer_of(inner):
        return TextCollator(inner, more, **text_options)
    return MediaCollator(inner, more) if hasattr(inner, "model_input_names") else processor


class MediaCollator(Collator):
    def __init__(
        self, processor: Any, more: Mapping[str, Any], sample_rate: int | None = None
    ) -> None:
        self._processor, self._more, self.sample_rate = processor, more, sample_rate
        # Whisper pads every clip to 30 s. The others pad to the longest, and convolve the padding.
        self._most_samples = getattr(processor, "n_samples", None)
        self.alone = (
            not self._most_samples if sample_rate else "pixel_mask" in processor.model_input_names
        )

    def __call__(self, examples: Any) -> Batch:
        options: dict[str, Any] = {"return_tensors": "pt"}
        if self.sample_rate:
            options |= {"sampling_rate": self.sample_rate} | (
                {"padding": True} if self.alone else {}
            )
            if self._most_samples and max(map(len, examples)) > self._most_samples:
                seconds = self._most_samples / self.sample_rate
                raise InputError(
                    f"The model hears only {seconds:g} s, and a clip is longer. Cut it."
                )
        return _with(
            as_batch(self._processor(list(examples), **options), len(examples)), self._more
        )


class TextCollator(Collator):
    """``prompts`` are continued by the model, so they are padded on the left and never cut."""

    def __init__(
        self,
        tokenizer: Any,
        more: Mapping[str, Any],
        *,
        prompts: bool = False,
        chat: bool = False,
        words: Sequence[str] = (),
        longest: int | None = None,
    ) -> None:
        if tokenizer.pad_token is None:  # any token will do, as the mask hides it
            tokenizer = copy.deepcopy(tokenizer)
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        self._tokenizer, self._more, self.spell = tokenizer, more, tokenizer.convert_ids_to_tokens
        self._prompts, self._chat, self._words, self._longest = prompts, chat, words, longest

    def __call__(self, examples: Any) -> Batch:
        tokenizer, texts = self._tokenizer, [*map(self._formatted, examples)]
        options: dict[str, Any] = {"padding": True, "truncation": not self._prompts}
        if self._prompts:
            options |= {
                "padding_side": "left",
                "add_special_tokens": False,
                "return_attention_mask": True,
            }
        encoded = dict(
            tokenizer(
                texts, return_tensors="pt", return_offsets_mapping=bool(self._words), **options
            )
        )
        if self._prompts:
            encoded.pop("token_type_ids", None)
        if self._longest and encoded["input_ids"].shape[1] > self._longest:
            raise InputError(
                f"A prompt has {encoded['input_ids'].shape[1]:,} tokens, and the model has room "
                f"for {self._longest:,}. Shorten the one that starts "
                f"{max(examples, key=len)!r:.40}."
            )
        offsets = encoded.pop("offset_mapping", None)
        batch = _with(as_batch(encoded, len(texts)), self._more)
        if offsets is None:
            return batch
        ends = torch.tensor([*map(self._end_of_word, examples, texts)])[:, None]
        named = (offsets[..., 0] < ends) & (offsets[..., 1] >= ends)
        if not named.any(dim=1).all():
            raise InputError("A text is cut before the named token. Shorten the texts.")
        return replace(batch, focus=named)

    def _formatted(self, text: str) -> str:
        tokenizer = self._tokenizer
        if self._chat:
            turn = [{"role": "user", "content": text}]
            return tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)
        # Only the token that opens a text: one that ends it would leave nothing to continue.
        opens = self._prompts and tokenizer.bos_token and not text.startswith(tokenizer.bos_token)
        return (
            tokenizer.bos_token + text
            if opens and tokenizer.encode("a")[0] == tokenizer.bos_token_id
            else text
        )

    def _end_of_word(self, text: str, formatted: str) -> int:
        found = [*re.finditer(whole_words(self._words), text.strip())]
        if not found:
            raise InputError(
                f"The text {text!r:.80} has none of the words in token "
                f"({listed(map(repr, self._words))}). Add its word there, or leave it out."
            )
        return formatted.rindex(text.strip()) + found[-1].end()


def _with(batch: Batch, more: Mapping[str, Any]) -> Batch:
    """A list stands for the same token ids in every example."""
    rows = {
        k: torch.tensor([v] * batch.size) if isinstance(v, list) else v for k, v in more.items()
    }
    return replace(batch, kwargs={**batch.kwargs, **rows})
