"""A stand-in for a Neuron device: torch's Python-only PrivateUse1 backend, over host memory.

Its kernels find their data through a tensor's storage, as a device's do. Reaching it through
torch operations instead would unwrap a wrapper subclass, and hide the bug.
"""

import importlib
import importlib.util
import sys
import types

import torch
from torch.utils._pytree import tree_map
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

DEVICE = "simulated"
LOSS_MODULE = "torch_neuronx.python_ops.torch_mlir.ops.loss"

aten = torch.ops.aten
launched: list[str] = []  # The plugin's kernels that have run.
_memory: dict[int, torch.UntypedStorage] = {}  # By address. Nothing is ever freed.
_libraries: list[torch.library.Library] = []  # A library's kernels go when it is collected.


def _to_host(value):
    """A CPU tensor over the same memory."""
    if isinstance(value, torch.device):
        return torch.device("cpu")
    if not isinstance(value, torch.Tensor) or value.device.type != DEVICE:
        return value
    try:
        storage = _memory[value.untyped_storage().data_ptr()]
    except (KeyError, RuntimeError):  # torch may refuse to give a wrapper's address.
        kind = type(value).__name__
        raise RuntimeError(f"the simulated kernel got {kind}, which has no device memory") from None
    layout = (value.storage_offset(), value.shape, value.stride())
    return torch.empty(0, dtype=value.dtype).set_(storage, *layout)


def _to_device(value):
    """A device tensor over the same memory."""
    if not isinstance(value, torch.Tensor):
        return value
    host = value.untyped_storage()
    _memory[host.data_ptr()] = host
    storage = torch._C._construct_storage_from_data_pointer(
        host.data_ptr(), torch.device(DEVICE, 0), host.nbytes()
    )
    tensor = torch._C._acc.create_empty_tensor((), value.dtype)
    layout = (value.storage_offset(), value.shape, value.stride())
    # The CPU's version of this only writes the tensor's metadata.
    aten.set_.source_Storage_storage_offset._op_dk(
        torch._C.DispatchKey.CPU, tensor, storage, *layout
    )
    return tensor


def _run_on_host(function, *args, **kwargs):
    originals = {}

    def convert(value):
        host = _to_host(value)
        originals[id(host)] = (value, host)
        return host

    def restore(value):
        # An in-place or `out=` operation must return the tensor that it was given.
        return originals[id(value)][0] if id(value) in originals else _to_device(value)

    args, kwargs = tree_map(convert, (args, kwargs))
    return tree_map(restore, function(*args, **kwargs))


def _library(namespace: str) -> torch.library.Library:
    _libraries.append(torch.library.Library(namespace, "IMPL", "PrivateUse1"))
    return _libraries[-1]


def _copy(source, destination, non_blocking=False):
    _to_host(destination).copy_(_to_host(source))
    return destination


def _all_reduce(tensor, operation, group):
    collectives = torch.ops._c10d_functional
    return _to_device(
        collectives.wait_tensor(collectives.all_reduce(_to_host(tensor), operation, group))
    )


def start() -> None:
    """Register the device. Its operations run on the CPU, and its all-reduce on gloo."""
    _setup_privateuseone_for_python_backend(rename=DEVICE)
    _library("_").fallback(_run_on_host)
    _library("aten").impl("_copy_from", _copy)
    _library("_c10d_functional").impl("all_reduce", _all_reduce)


def _kernel(name: str, function):
    def compute(*args, **kwargs):
        result = function(*args, **kwargs)
        # Cross entropy returns what the plugin would compile: a function and its arguments.
        if isinstance(result, tuple) and callable(result[0]):
            traced, args, kwargs = result
            return traced(*args, **kwargs)
        return result

    def launch(*args, **kwargs):
        launched.append(name)
        return _run_on_host(compute, *args, **kwargs)

    return launch


def _module(name: str, **members) -> None:
    sys.modules[name] = types.ModuleType(name)
    vars(sys.modules[name]).update(members)


def load_loss_module() -> None:
    """Import the plugin's real loss.py, and make its functions this device's kernels."""
    functions = {}

    def register_aten(names, **options):
        return lambda function: functions.setdefault(names[0], function)

    # The packages above it are found but not run, since the plugin's start needs its runtime.
    parts = LOSS_MODULE.split(".")
    for depth in range(1, len(parts)):
        spec = importlib.util.find_spec(".".join(parts[:depth]))
        sys.modules[spec.name] = importlib.util.module_from_spec(spec)

    _module("torch_neuronx.utils", skip_op_preconditions=lambda: False)
    _module(
        "torch_neuronx.python_ops.nki_kernels.bound_check",
        assert_index_in_bounds=lambda index, *bounds, **options: index,
    )
    _module(
        "torch_neuronx.python_ops.torch_mlir.operation_registry",
        Preprocessing=types.SimpleNamespace(SHAPE_ONLY=None),
        register_aten=register_aten,
    )
    importlib.import_module(LOSS_MODULE)

    kernels = _library("aten")
    for name, function in functions.items():
        kernels.impl(name, _kernel(name, function))
