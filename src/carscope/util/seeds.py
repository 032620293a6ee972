"""Seeds that depend on what is computed, not on when or where."""

import hashlib
import json


def derive_seed(seed: int, *identity: str | int) -> int:
    """A 32-bit seed for the piece of work that ``identity`` names."""
    return int.from_bytes(hashlib.sha256(json.dumps([seed, *identity]).encode()).digest()[:4])
