"""Shield a computation from the caller's torch settings, and leave those as they were."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import backends

from sksom._base.process_wide import ProcessWide


@contextmanager
def plain_torch(device: torch.device) -> Iterator[None]:
    """Compute in full float32, with tensors that are made on the host and can learn."""
    with ExitStack() as stack:
        stack.enter_context(_FULL_PRECISION.held())
        stack.enter_context(torch.inference_mode(False))
        for kind in {"cpu", device.type}:
            if torch.amp.is_autocast_available(kind):
                # An autocast within this one would cache its weights over training steps.
                stack.enter_context(
                    torch.autocast(kind, enabled=False, cache_enabled=False)
                )
        if torch.empty(0).device.type != "cpu":  # this mode slows every operation
            stack.enter_context(torch.device("cpu"))
        yield


@contextmanager
def _full_precision() -> Iterator[None]:
    """Switch off TF32, whose 10 bits would confuse a row's nearest units.

    Since 2.9 torch has a switch for each operation beside the two older ones. It refuses
    to read those while the two kinds disagree, so both kinds are set.
    """
    operations = _operations()
    precisions = [operation.fp32_precision for operation in operations]
    cudnn_tf32, dtype = True, torch.get_default_dtype()
    with suppress(RuntimeError):  # the caller has used the newer switches alone
        cudnn_tf32 = backends.cudnn.allow_tf32
    backends.cudnn.allow_tf32 = False
    for operation in operations:
        operation.fp32_precision = "ieee"
    matmul_precision = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    torch.set_default_dtype(torch.float32)
    try:
        yield
    finally:
        torch.set_default_dtype(dtype)
        torch.set_float32_matmul_precision(matmul_precision)
        backends.cudnn.allow_tf32 = cudnn_tf32
        for operation, precision in zip(operations, precisions, strict=True):
            operation.fp32_precision = "none"  # it may have followed a general switch
            if operation.fp32_precision != precision:
                operation.fp32_precision = precision


def _operations() -> list[Any]:
    if not hasattr(backends, "fp32_precision"):
        return []
    cudnn: Any = backends.cudnn
    mkldnn: Any = backends.mkldnn
    on_cpu = [mkldnn.matmul, mkldnn.conv, mkldnn.rnn]
    return [backends.cuda.matmul, cudnn.conv, cudnn.rnn, *on_cpu]


_FULL_PRECISION = ProcessWide(_full_precision)
