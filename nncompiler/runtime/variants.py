"""What a model has compiled for other inputs than its first."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from contextlib import suppress
from typing import Generic, TypeVar

MAX_VARIANTS = 8

Key = TypeVar("Key", bound=Hashable)
Variant = TypeVar("Variant")


class Variants(Generic[Variant]):
    """Keeps the most recently used. Making one does not hold up the callers of the others."""

    def __init__(self) -> None:
        self._kept: OrderedDict[Hashable, Variant] = OrderedDict()
        # By process: a fork may copy a lock that another thread holds.
        self._locks: dict[int, threading.RLock] = {}

    def get(self, key: Key, make: Callable[[Key], Variant]) -> Variant:
        with suppress(KeyError):
            self._kept.move_to_end(key)
            return self._kept[key]
        with self._locks.setdefault(os.getpid(), threading.RLock()):
            if key not in self._kept:
                self._kept[key] = make(key)
            variant = self._kept[key]
            if len(self._kept) > MAX_VARIANTS:
                self._kept.popitem(last=False)
        return variant

    def values(self) -> list[Variant]:
        return list(self._kept.values())
