"""Normalising values that people write in several ways, so that they can be compared."""

import math
import unicodedata
from contextlib import suppress
from decimal import Decimal
from typing import Any

YES, NO = ("yes", "y", "true"), ("no", "n", "false")


def folded(text: str) -> str:
    """Remove differences of letter case, of spacing, and in how accents were typed."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def canonical(value: Any) -> str:
    """Fold a value's text, with "yes", "True" and 1.0 as "1", and their opposites as "0"."""
    text = folded(str(value))
    if text in YES + NO:
        return "1" if text in YES else "0"
    with suppress(ValueError):
        if math.isfinite(number := float(text)) and "_" not in text:
            # Through Decimal, as a float cannot hold an id of 19 digits.
            return str(int(Decimal(text))) if number.is_integer() else repr(number)
    return text
