"""What the tests of ttnn tensors share."""

import numpy as np

import tilelang.language as T
from tilelang_backends.tenstorrent.runtime.devices import import_ttnn


def one_core(arch):
    return {"kind": "tenstorrent", "arch": arch, "grid": [1, 1]}


def copying(shape, dtype):
    @T.prim_func
    def copy(X: T.Tensor(shape, dtype), Y: T.Tensor(shape, dtype)):
        with T.Kernel(1):
            T.copy(X, Y)

    return copy


def upload(device, array, memory=None, padding=1e30):
    """In the array's own dtype. A float's padding is junk, as it may be after any of ttnn's own operations."""
    ttnn = import_ttnn()
    dtype = getattr(ttnn, array.dtype.name)
    if "float" in array.dtype.name:
        tensor = ttnn.Tensor(
            array.astype("f").ravel().tolist(), list(array.shape), dtype, ttnn.TILE_LAYOUT, None, padding
        )
    else:
        tensor = ttnn.Tensor(array, dtype).to(ttnn.TILE_LAYOUT)
    return ttnn.to_device(tensor, device, memory_config=memory or ttnn.DRAM_MEMORY_CONFIG)


def download(tensor):
    name = tensor.dtype.name.lower()
    values = tensor.cpu().to_list()
    return np.array(values, "f" if "float" in name else name).astype(name).reshape(tuple(tensor.shape))


def guard_every_tensor(kernel):
    """Host arrays then run the form that ttnn tensors would, whose guards stand in for the host's scan."""
    executable = kernel._executable
    executable._fast = executable._first_on_device(tuple(param.name for param in kernel.params))
    executable._program = executable._fast.program
    return kernel


def has_run_exact_form(kernel):
    """Whether a scan or an alarm has sent a call there, on the built-in simulator."""
    exact = vars(kernel._executable).get("_exact_or_refusal")
    return bool(getattr(exact, "code", None)) and exact is not kernel._executable._fast
