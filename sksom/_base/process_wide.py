"""Settings of the whole process, held for as long as any call needs them."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Generic, TypeVar

Value = TypeVar("Value")


class ProcessWide(Generic[Value]):
    """One context shared by concurrent calls: the first enters it and the last leaves it.

    With a context each, they would restore each other's values and not the user's.
    """

    def __init__(self, context: Callable[[], AbstractContextManager[Value]]) -> None:
        self._context = context
        self._reset()
        if hasattr(os, "register_at_fork"):  # the holders' threads do not exist in a child
            os.register_at_fork(after_in_child=self._reset)

    def _reset(self) -> None:
        self._lock, self._holders, self._stack = threading.Lock(), 0, ExitStack()

    @contextmanager
    def held(self) -> Iterator[Value]:
        with self._lock:
            if not self._holders:
                self._value = self._stack.enter_context(self._context())
            self._holders += 1
        try:
            yield self._value
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._stack.close()
