"""What all estimators share: the stored format, and fits that are all or nothing."""

import secrets
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from sksom._base.callbacks import CallbackSupportMixin
from sksom._base.sklearn_compat import validate_parameter_constraints

# Raise this, and add to _migrations.py, whenever the fitted state changes its form.
FORMAT_VERSION = 8

Value = TypeVar("Value")


class PublicModule(str):
    """The ``__module__`` of a public class: it reads "sksom", and finds the class's file.

    pickle and skops store the text, which must not name a private path. `inspect` looks
    the name up in ``sys.modules``, where it must lead to the source.
    """

    _source: str

    def __new__(cls, source: str) -> Self:
        name = super().__new__(cls, "sksom")
        name._source = source
        return name

    def __eq__(self, other: object) -> bool:
        return other in ("sksom", self._source) if type(other) is str else self is other

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self._source)

    def __reduce__(self) -> tuple[type, tuple[str]]:
        return str, ("sksom",)


class Stored(BaseEstimator):
    """Stores parameters, plain values and NumPy arrays, and no private class."""

    _parameter_constraints: ClassVar[dict[str, list[Any]]]
    # The attributes, and fields of those, that hold a record or a list of records. A
    # record is stored as a dictionary of its fields.
    _records: ClassVar[dict[str, type]] = {}

    def __getstate__(self) -> dict[str, Any]:
        def plain(name: str, value: Any) -> Any:
            if name not in self._records or value is None:
                return value
            if isinstance(value, list):
                return [plain(name, item) for item in value]
            return {
                field: plain(field, getattr(value, field)) for field in value.__match_args__
            }

        state = {name: plain(name, value) for name, value in super().__getstate__().items()}
        return state | {"format_version": FORMAT_VERSION}

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = dict(state)
        version = state.pop("format_version")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"This model is stored in format {version}, and this sksom reads up to "
                f"format {FORMAT_VERSION}. Upgrade sksom."
            )

        def typed(name: str, value: Any) -> Any:
            if name not in self._records or value is None:
                return value
            if isinstance(value, list):
                return [typed(name, item) for item in value]
            return self._records[name](
                **{field: typed(field, v) for field, v in value.items()}
            )

        state = self._upgrade(state, version)
        super().__setstate__({name: typed(name, value) for name, value in state.items()})

    @staticmethod
    def _upgrade(state: dict[str, Any], version: int) -> dict[str, Any]:
        """Return the state of an earlier format in today's."""
        return state

    def _validate_params(self) -> None:
        """Remember the verdicts on plain values, since a stream may ask for every row."""
        for name in self._parameter_constraints:
            value = getattr(self, name)
            plain = value is None or isinstance(value, str | int | float)
            (_validate_plain if plain else _validate)(type(self), name, value)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        """Undo a fit that fails or is interrupted. Fits never change arrays in place."""
        before = dict(vars(self))
        try:
            yield
        except BaseException:
            self.__dict__ = before
            raise


class Estimator(CallbackSupportMixin, Stored):
    """A map, or an estimator around one."""

    random_state: int | np.random.RandomState | None

    def __sklearn_is_fitted__(self) -> bool:
        raise NotImplementedError

    def _check_fitted(self) -> None:
        if not self.__sklearn_is_fitted__():  # the tags that it reads take long to build
            check_is_fitted(self)

    def _checked(self, name: str) -> Any:
        """Return a parameter that may have been changed since `fit` checked it."""
        value, allowed = getattr(self, name), self._parameter_constraints[name][0]
        if not allowed.is_satisfied_by(value):
            raise ValueError(f"{name} must be {allowed}, got {value!r}.")
        return value

    def _snapshot(self) -> Self:
        """Return a shallow copy, which later fits leave as it is."""
        snapshot = object.__new__(type(self))
        snapshot.__dict__.update(self.__dict__)
        return snapshot

    def _draw_seed(self) -> int:
        """Return a seed from `random_state`, never from NumPy's global generator."""
        if self.random_state is None:
            return secrets.randbelow(2**31 - 1)
        if isinstance(self.random_state, int):
            return _first_seed(self.random_state)
        return _next_seed(self.random_state)


def _validate(kind: type[Stored], name: str, value: Any) -> None:
    constraints = kind._parameter_constraints  # noqa: SLF001
    validate_parameter_constraints(constraints, {name: value}, kind.__name__)


def _next_seed(random_state: int | np.random.RandomState) -> int:
    return int(check_random_state(random_state).randint(2**31 - 1))


_validate_plain: Callable[..., None] = lru_cache(1024, typed=True)(_validate)
_first_seed = lru_cache(_next_seed)


def is_auto(value: object) -> bool:
    return isinstance(value, str) and value == "auto"


def unless_auto(value: Value | str, automatic: Value) -> Value:
    """Return a numeric parameter, or what "auto" stands for."""
    if isinstance(value, str):
        return automatic
    # Small NumPy types would overflow in the arithmetic on steps and rows.
    return value.item() if isinstance(value, np.generic) else value
