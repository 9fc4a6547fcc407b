"""scikit-learn's callbacks, which are new in 1.9. No other file touches them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from sksom import _sklearn_compat

try:
    from sklearn.callback import CallbackSupportMixin
except ImportError:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass


Item = TypeVar("Item")


class Watch:
    """Tells an estimator's callbacks about one fit. Without any, it does nothing."""

    def __init__(self, context: Any, about: dict[str, Any]) -> None:
        self._context, self._about = context, about

    def steps(
        self, steps: Iterable[Item], snapshot: Callable[[], dict[str, Any]] | None = None
    ) -> Iterator[Item]:
        """Pass the steps on, until a callback asks to stop.

        ``snapshot`` gives the fitted attributes so far, if a callback wants a model.
        """
        if self._context is None:
            yield from steps
            return
        for step in steps:
            task = self._context.subcontext(task_name="step")
            task.call_on_fit_task_begin(**self._about)
            yield step
            if task.call_on_fit_task_end(**self._about, reconstruction_attributes=snapshot):
                return

    @contextmanager
    def delegating(self, inner: Any) -> Iterator[None]:
        """Let the callbacks that propagate, such as a progress bar, follow an inner fit."""
        if self._context is None:
            yield
            return
        task = self._context.subcontext(task_name="map", max_subtasks=0)
        with task.propagate_callback_context(inner):
            task.call_on_fit_task_begin(**self._about)
            yield
            task.call_on_fit_task_end(**self._about)


@contextmanager
def watching(
    estimator: Any, X: Any, y: Any, n_tasks: int | None, task_name: str = "fit"
) -> Iterator[Watch]:
    """Cover a whole fit. On leaving, the estimator must be fitted."""
    about = {"estimator": estimator, "X": X, "y": y}
    if not getattr(estimator, "_skl_callbacks", None):
        yield Watch(None, about)
        return
    with _sklearn_compat.callback_management_context(estimator):
        context = estimator._init_callback_context(task_name, max_subtasks=n_tasks)  # noqa: SLF001
        context.call_on_fit_task_begin(**about)
        yield Watch(context, about)
        context.call_on_fit_task_end(**about, reconstruction_attributes={})
