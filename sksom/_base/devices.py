"""Choosing a torch device. Importing this module does not import torch."""

from __future__ import annotations

import importlib
import sys
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import torch


def require(package: str, purpose: str) -> ModuleType:
    """Import a package of the torch extra, or say how to get it."""
    try:
        return importlib.import_module(package)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {package}, which could not be imported. Install sksom's "
            "torch extra: pip install torch torchvision timm"
        ) from error


def find_device(name: str) -> torch.device:
    """Return the named device. Only "auto" falls back, to the CPU."""
    torch, counts = require("torch", f"device={name!r}"), _device_counts(name)
    if name == "auto":
        return torch.device(next(kind for kind, count in counts.items() if count))
    kind, _, index = name.partition(":")
    if kind not in counts or not (index or "0").isdecimal():
        raise ValueError(
            f"device must be 'auto', 'cpu', 'mps', 'cuda' or like 'cuda:1', got {name!r}."
        )
    if int(index or 0) >= counts[kind]:
        raise ValueError(
            f"device={name!r} is absent: torch finds {counts[kind]} {kind} device(s). Use "
            "device='cpu', or 'auto' for the best one there is."
        )
    return torch.device(kind, int(index)) if index else torch.device(kind)


def device_for_answers(name: str) -> torch.device:
    """Return the named device. A stored model may find another of its kind, or the CPU."""
    (kind, _, index), counts = name.partition(":"), _device_counts(name)
    if kind in counts and (index or "0").isdecimal() and int(index or 0) >= counts[kind]:
        name = kind if counts[kind] else "cpu"
    return find_device(name)


def _device_counts(name: str) -> dict[str, int]:
    """Return how many there are of each kind, from the best kind down."""
    torch = require("torch", f"device={name!r}")
    return {
        "cuda": torch.cuda.device_count() if torch.cuda.is_available() else 0,
        "mps": int(torch.backends.mps.is_available()),
        "cpu": 1,
    }


def is_instance(X: Any, package: str, name: str) -> bool:
    """Do without importing the package, since X can be from it only if it is loaded."""
    return isinstance(X, getattr(sys.modules.get(package), name, ()))


def is_tensor(X: Any) -> bool:
    return is_instance(X, "torch", "Tensor")


def on_host(X: Any) -> Any:
    """Return a tensor as a NumPy array, in shared memory if possible; else X itself."""
    if not is_tensor(X):
        return X
    foreign = X.dtype == sys.modules["torch"].bfloat16  # NumPy has no such type
    return (X.float() if foreign else X).numpy(force=True)
