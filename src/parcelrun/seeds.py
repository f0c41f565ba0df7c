"""Independent random streams from one seed, equal on every platform."""

import hashlib


def derive_seed(*parts: int | str) -> int:
    """Below 2**53, so that it survives any JSON reader."""
    return int.from_bytes(hashlib.sha256(repr(parts).encode()).digest()[:8]) >> 11
