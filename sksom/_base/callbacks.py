"""scikit-learn's callbacks, which are new in 1.9. No other file touches them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from sklearn import get_config
from sklearn.utils.metadata_routing import process_routing
from sklearn.utils.validation import has_fit_parameter

from sksom._base import sklearn_compat

try:
    from sklearn.callback import CallbackSupportMixin
except ImportError:

    class CallbackSupportMixin:  # type: ignore[no-redef]
        pass


_ROUTING_HINT = (
    " Callbacks get metadata from scikit-learn 1.10 on, with enable_metadata_routing=True."
)
Item = TypeVar("Item")
_fit_takes: Callable[[Any, str], bool] = cache(has_fit_parameter)


class Watch:
    """Tells an estimator's callbacks about one fit. Without any, it does nothing."""

    def __init__(self, context: Any, begin: dict[str, Any], end: dict[str, Any]) -> None:
        """``begin`` and ``end`` are the arguments of the two hooks."""
        self._context, self._begin, self._end = context, begin, end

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
            task.call_on_fit_task_begin(**self._begin)
            yield step
            if task.call_on_fit_task_end(**self._end, reconstruction_attributes=snapshot):
                return

    @contextmanager
    def delegating(self, inner: Any) -> Iterator[None]:
        """Let the callbacks that propagate, such as a progress bar, follow an inner fit."""
        if self._context is None:
            yield
            return
        task = self._context.subcontext(task_name="map", max_subtasks=0)
        with task.propagate_callback_context(inner):
            task.call_on_fit_task_begin(**self._begin)
            yield
            task.call_on_fit_task_end(**self._end)


@contextmanager
def watching(
    estimator: Any,
    X: Any,
    y: Any,
    n_tasks: int | None,
    params: dict[str, Any],
    sample_weight: Any,
    method: str = "fit",
) -> Iterator[Watch]:
    """Cover a whole fit. On leaving, the estimator must be fitted.

    ``params`` is the other metadata that ``method`` was given, such as X_val.
    """
    if sample_weight is not None:
        params = params | {"sample_weight": sample_weight}
    begin, end = (
        {"estimator": estimator, "X": X, "y": y, "metadata": metadata}
        for metadata in _routed(estimator, method, params)
    )
    if not getattr(estimator, "_skl_callbacks", None):
        yield Watch(None, begin, end)
        return
    with sklearn_compat.callback_management_context(estimator):
        context = estimator._init_callback_context(method, max_subtasks=n_tasks)  # noqa: SLF001
        context.call_on_fit_task_begin(**begin)
        yield Watch(context, begin, end)
        context.call_on_fit_task_end(**end, reconstruction_attributes={})


def _routed(estimator: Any, method: str, params: dict[str, Any]) -> tuple[Any, Any]:
    """Return the metadata for the two hooks. Callbacks take it from scikit-learn 1.10."""
    routes = hasattr(CallbackSupportMixin, "_add_callback_routing")
    if routes and get_config()["enable_metadata_routing"]:
        routed = process_routing(estimator, method, **params).callback
        return routed["on_fit_task_begin"], routed["on_fit_task_end"]
    weights = params.get("sample_weight")
    if others := [name for name in params if not _fit_takes(type(estimator), name)]:
        raise TypeError(
            f"{type(estimator).__name__}.{method} got the unexpected argument(s) {others}."
            + _ROUTING_HINT * bool(getattr(estimator, "_skl_callbacks", None))
        )
    return (None if weights is None else {"sample_weight": weights},) * 2
