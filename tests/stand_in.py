"""A stand-in for a CUDA device, for `pytest -p stand_in -m gpu` where there is no GPU.

Its tensors compute on the CPU, and refuse what CUDA's refuse: to meet a host tensor, and to
become a NumPy array. `counts` has the operations and transfers. It says nothing of speed,
and runs neither Triton nor a deep map.
"""

import collections

import pytest
import torch
from torch.utils._mode_utils import no_dispatch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map, tree_map_only

DEVICE = torch.device("cuda", 0)
INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
WITHOUT_WORK = {"empty", "empty_like", "empty_strided", "new_empty", "_unsafe_view"}
counts = collections.Counter()


class DeviceTensor(torch.Tensor):
    __torch_function__ = torch._C._disabled_torch_function_impl

    @staticmethod
    def __new__(cls, values):
        tensor = torch.Tensor._make_wrapper_subclass(
            cls,
            values.shape,
            strides=values.stride(),
            storage_offset=values.storage_offset(),
            dtype=values.dtype,
            device=DEVICE,
        )
        tensor.on_host = values
        return tensor

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})

    def __repr__(self):
        return f"DeviceTensor({self.on_host})"

    def numpy(self, *, force=False):
        if not force:
            raise TypeError("A tensor on a device must be copied to the host first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    def following(self, values):
        """Take on the layout that an operation in place has given the values."""
        if (self.shape, self.stride()) != (values.shape, values.stride()):
            with no_dispatch(), torch._C._PreserveDispatchKeyGuard():
                torch._C._set_meta_in_tls_dispatch_include(True)
                self.as_strided_(values.shape, values.stride(), values.storage_offset())
        return self


class Factories(TorchDispatchMode):
    """Catches the operations that have no tensor of the device among their arguments."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        return dispatch(function, args, kwargs or {})


def dispatch(function, args, kwargs):
    tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
    placed = {id(t.on_host): t for t in tensors if isinstance(t, DeviceTensor)}
    target = torch.device(kwargs["device"]).type if kwargs.get("device") else None
    if not placed and target != "cuda":
        return function(*args, **kwargs)

    name, stays = function.overloadpacket.__name__, target != "cpu"
    uploads = any(t.ndim and not isinstance(t, DeviceTensor) for t in tensors)
    if name == "copy_":
        stays = isinstance(args[0], DeviceTensor)
    elif (
        placed and uploads and not (name in INDEXING and isinstance(args[0], DeviceTensor))
    ):
        raise RuntimeError(f"{function} got tensors of both the host and the device.")
    if uploads or not stays or name == "_local_scalar_dense":
        counts["transfers"] += 1
    elif not (function.is_view or name in WITHOUT_WORK):
        counts["operations"] += 1

    args, kwargs = tree_map_only(DeviceTensor, lambda t: t.on_host, (args, kwargs))
    result = function(*args, **kwargs | ({"device": torch.device("cpu")} if target else {}))

    def on_device(values):
        if not (stays and isinstance(values, torch.Tensor)):
            return values
        if id(values) in placed and not function.is_view:
            return placed[id(values)].following(values)
        return DeviceTensor(values)

    return tree_map(on_device, result)


def asarray(values, dtype=None, device=None, plain=torch.asarray, **options):
    """torch's own would copy to the device without asking the dispatcher."""
    if device is None or torch.device(device).type != "cuda":
        return plain(values, dtype=dtype, device=device, **options)
    return (values if torch.is_tensor(values) else plain(values)).to(device, dtype)


def install():
    answers = {
        "_lazy_init": None,
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_capability": (7, 0),  # too old for the fused search
        "is_bf16_supported": True,
        "is_current_stream_capturing": False,
        "mem_get_info": (2**36, 2**36),
        "memory_allocated": 0,
        "memory_reserved": 0,
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, lambda *args, answer=answer, **kwargs: answer)
    torch._C._ensureCUDADeviceGuardSet()
    torch.asarray = asarray
    Factories().__enter__()


def pytest_configure(config):
    install()


def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("real_gpu"):
            item.add_marker(pytest.mark.skip(reason="a stand-in cannot run this"))


@pytest.fixture
def device_counts():
    counts.clear()
    return counts
