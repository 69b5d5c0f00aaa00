"""A cache bounded in bytes, for the server's threads."""

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, TypeVar

Item = TypeVar("Item")


class Lru(Generic[Item]):
    def __init__(self, most_bytes: int) -> None:
        self._room = most_bytes
        self._items: OrderedDict[Hashable, tuple[Item, int]] = OrderedDict()
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> Item | None:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def put(self, key: Hashable, item: Item, size: int) -> Item:
        with self._lock:
            self._room += self._items.pop(key, (None, 0))[1] - size
            self._items[key] = item, size
            while self._room < 0 and len(self._items) > 1:
                self._room += self._items.popitem(last=False)[1][1]
        return item
