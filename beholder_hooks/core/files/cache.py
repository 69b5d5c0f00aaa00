"""The one cache: bounded, shared between threads, and dropping what was used least recently."""

import threading
from collections.abc import Hashable
from operator import itemgetter
from typing import Generic, TypeVar

from cachetools import LRUCache

Item = TypeVar("Item")


class Cache(Generic[Item]):
    """`capacity` is in the unit of `put`'s `size`: bytes, or by default items."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._items: LRUCache[Hashable, tuple[Item, int]] = LRUCache(capacity, getsizeof=itemgetter(1))
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Item | None:
        with self._lock:
            return self._items.get(key, (None, 0))[0]

    def put(self, key: Hashable, item: Item, size: int = 1) -> Item:
        """An item larger than the cache is kept too, alone: it is the one that costs most to make again."""
        with self._lock:
            self._items[key] = item, min(max(size, 1), self._capacity)
        return item

    def discard(self, key: Hashable) -> None:
        with self._lock:
            self._items.pop(key, None)
