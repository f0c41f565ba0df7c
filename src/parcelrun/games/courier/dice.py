"""Random draws that no version of Python can change."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


class Dice:
    """Streams with different names are independent."""

    def __init__(self, seed: int, stream: str) -> None:
        self._prefix, self._draws = f"{seed} {stream}", 0

    def below(self, limit: int) -> int:
        self._draws += 1
        digest = hashlib.sha256(f"{self._prefix} {self._draws}".encode()).digest()
        return int.from_bytes(digest) % limit

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))]

    def shuffled(self, items: Iterable[T]) -> list[T]:
        return sorted(items, key=lambda _: self.below(1 << 64))
