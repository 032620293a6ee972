"""Hugging Face's tokenizers and processors, as collators."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import compress
from typing import Any

import pandas as pd
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from carscope.errors import InputError
from carscope.examples.base import Collator
from carscope.pytorch.batch import Batch, as_batch
from carscope.util.wording import listed
from carscope.util.words import occurrences

UNLIMITED = 10**20  # a tokenizer that states no limit has a larger model_max_length


def tokenizer_of(processor: Any) -> Any:
    tokenizer = getattr(processor, "tokenizer", processor)
    return tokenizer if hasattr(tokenizer, "convert_ids_to_tokens") else None


def added_tokens(tokenizer: Any) -> list[int]:
    """The ids of the tokens that it puts round every text."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    return [*compress(encoded["input_ids"], encoded["special_tokens_mask"])]


def most_tokens(model: Any) -> int | None:
    """The most tokens that a Hugging Face model takes, if it or one inside it has a limit."""
    for module in model.modules() if isinstance(model, nn.Module) else ():
        count = getattr(getattr(module, "config", None), "max_position_embeddings", 0) or 0
        if count > 0:
            tables = [
                m for name, m in module.named_modules() if name.endswith("position_embeddings")
            ]
            padding = getattr(tables[0], "padding_idx", None) if tables else None
            return count if padding is None else count - padding - 1  # RoBERTa counts on from it
    return None


def collator_of(processor: Any, more: Mapping[str, Any], **text_options: Any) -> Any:
    """Anything that is not Hugging Face's is returned as it is. ``more`` goes into each call."""
    inner = getattr(processor, "image_processor", None)
    inner = inner or getattr(processor, "feature_extractor", None) or processor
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
    """Texts are cut to the ``longest`` that the model or the tokenizer takes. Prompts never are.

    Prompts that are ``continued``, and not answered by a decoder, are padded on the left.
    """

    def __init__(
        self,
        tokenizer: Any,
        more: Mapping[str, Any],
        *,
        prompts: bool = False,
        continued: bool = False,
        chat: bool = False,
        words: Sequence[str] = (),
        longest: int | None = None,
    ) -> None:
        if tokenizer.pad_token is None:  # any token will do, as the mask hides it
            tokenizer = copy.deepcopy(tokenizer)
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.convert_ids_to_tokens(0)
        self._tokenizer, self._more, self.spell = tokenizer, more, tokenizer.convert_ids_to_tokens
        self._prompts, self._continued, self._chat, self._words = prompts, continued, chat, words
        limit = min(longest or UNLIMITED, UNLIMITED if prompts else tokenizer.model_max_length)
        self.longest = int(limit) if limit < UNLIMITED else None
        self._closing = 0  # tokens that end a text, and would leave nothing to continue
        if continued:
            added = tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
            self._closing = [*added[::-1], 0].index(0)

    def __call__(self, examples: Any) -> Batch:
        if isinstance(examples, pd.DataFrame):
            examples = [*map(texts_in, examples.to_dict("records"))]
        is_plain = not (self._prompts or self._words)
        if None in examples or not (is_plain or all(isinstance(text, str) for text in examples)):
            raise InputError(
                "The tokenizer takes one text an example or, without choices and token, two. Give "
                "a list of texts or of pairs, or a table with just those columns and no empty cell."
            )
        texts = [*map(self._formatted, examples)]
        encoded = self._whole(texts, examples) if self._prompts else self._cut(texts)
        offsets = encoded.pop("offset_mapping", None)
        batch = _with(as_batch(encoded, len(texts)), self._more)
        if offsets is None:
            return batch
        ends = torch.tensor([*map(self._end_of_word, examples, texts)])[:, None]
        named = (offsets[..., 0] < ends) & (offsets[..., 1] >= ends)
        if not named.any(dim=1).all():
            raise InputError("A text is cut before the named token. Shorten the texts.")
        return replace(batch, focus=named)

    def pad(self, tokens: Mapping[str, Any]) -> Any:
        return self._tokenizer.pad(tokens, return_tensors="pt")

    def are_cut(self, texts: Sequence[Any]) -> list[bool]:
        if self._prompts or not self.longest:
            return [False] * len(texts)
        encoded = self._tokenizer([*texts], truncation=True, max_length=self.longest + 1)
        return [len(ids) > self.longest for ids in encoded["input_ids"]]

    def _cut(self, texts: list[str]) -> dict[str, torch.Tensor]:
        encoded = self._tokenizer(
            texts,
            padding=True,
            truncation=bool(self.longest),
            max_length=self.longest,
            return_tensors="pt",
            return_offsets_mapping=bool(self._words),
        )
        return dict(encoded)

    def _whole(self, texts: list[str], examples: Sequence[str]) -> dict[str, torch.Tensor]:
        tokenizer, rows = self._tokenizer, []
        for text, example in zip(texts, examples, strict=True):
            # A chat template, or a user who formats conversations, writes the special tokens.
            written = self._chat or bool(
                tokenizer.bos_token and text.startswith(tokenizer.bos_token)
            )
            encoded = tokenizer(
                text,
                add_special_tokens=not written,
                return_attention_mask=True,
                return_token_type_ids=False,
                return_offsets_mapping=bool(self._words),
                verbose=False,
            )
            length = len(encoded["input_ids"]) - (0 if written else self._closing)
            if self.longest and length > self.longest:
                raise InputError(
                    f"A prompt has {length:,} tokens, and the model has room for "
                    f"{self.longest:,}. Shorten the one that starts {example!r:.40}."
                )
            rows.append({name: torch.tensor(v[:length]).long() for name, v in encoded.items()})
        return {
            name: pad_sequence(
                [row[name] for row in rows],
                batch_first=True,
                padding_value=tokenizer.pad_token_id if name == "input_ids" else 0,
                padding_side="left" if self._continued else "right",
            )
            for name in rows[0]
        }

    def _formatted(self, text: str) -> str:
        if not self._chat:
            return text
        turn = [{"role": "user", "content": text}]
        return self._tokenizer.apply_chat_template(turn, add_generation_prompt=True, tokenize=False)

    def _end_of_word(self, text: str, formatted: str) -> int:
        ends = [stop for _, (_, stop) in occurrences(self._words, text.strip())]
        if not ends:
            raise InputError(
                f"The text {text!r:.80} has none of the words in token "
                f"({listed(map(repr, self._words))}). Add its word there, or leave it out."
            )
        return formatted.rindex(text.strip()) + ends[-1]


def texts_in(example: Any) -> Any:
    """Return a raw example as a tokenizer takes it, a text or a tuple of two, or else None."""
    cells = [*dict(example).values()] if isinstance(example, Mapping | pd.Series) else example
    cells = cells if isinstance(cells, list | tuple) else [cells]
    if len(cells) > 2 or not all(isinstance(cell, str) for cell in cells):
        return None
    return tuple(cells) if cells[1:] else cells[0]


def _with(batch: Batch, more: Mapping[str, Any]) -> Batch:
    """A list stands for the same token ids in every example."""
    rows = {
        k: torch.tensor([v] * batch.size) if isinstance(v, list) else v for k, v in more.items()
    }
    return replace(batch, kwargs={**batch.kwargs, **rows})
