"""Every private name that sksom takes from scikit-learn. A new release can move these."""

from contextlib import suppress

from sklearn.utils import _safe_indexing as safe_indexing
from sklearn.utils._param_validation import (
    HasMethods,
    Interval,
    StrOptions,
    validate_parameter_constraints,
)
from sklearn.utils._set_output import _get_output_config as output_config
from sklearn.utils.validation import _check_feature_names_in as check_feature_names_in
from sklearn.utils.validation import _check_sample_weight as check_sample_weight

with suppress(ImportError):  # new in 1.9, and used only once callbacks are set
    from sklearn.callback._callback_support import callback_management_context

__all__ = [
    "HasMethods",
    "Interval",
    "StrOptions",
    "callback_management_context",
    "check_feature_names_in",
    "check_sample_weight",
    "output_config",
    "safe_indexing",
    "validate_parameter_constraints",
]
