"""Keeps results in order while one of them is still being worked out."""

import collections
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Generic, TypeVar

_Item = TypeVar("_Item")


class Backlog(Generic[_Item]):
    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)
        self._waiting: collections.deque[Future[Sequence[_Item]]] = collections.deque()

    def __bool__(self) -> bool:
        return bool(self._waiting)

    def add(self, items: Sequence[_Item]) -> None:
        self._waiting.append(Future())
        self._waiting[-1].set_result(items)

    def start(self, work: Callable[[], Sequence[_Item]]) -> None:
        """Adds what `work` returns on another thread. What it raises is raised in its turn."""
        self._waiting.append(self._thread.submit(work))

    def take(self, *, waits: bool) -> Iterator[_Item]:
        """Yields all items, or unless it `waits`, those before the first that is not ready."""
        while self._waiting and (waits or self._waiting[0].done()):
            yield from self._waiting.popleft().result()
