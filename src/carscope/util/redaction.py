"""Keeping credentials out of messages."""

import re


def redacted(text: str) -> str:
    """Return ``text`` without the user name and password of any URL in it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)
