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


def upload_rows(device, array, memory=None):
    """Row-major, and with every bit of a 32-bit number."""
    ttnn = import_ttnn()
    host = ttnn.Tensor(array.astype("f") if "float" in array.dtype.name else array, getattr(ttnn, array.dtype.name))
    return ttnn.to_device(host, device, memory_config=memory or ttnn.DRAM_MEMORY_CONFIG)


def download(tensor):
    name = tensor.dtype.name.lower()
    values = tensor.cpu().to_list()
    return np.array(values, "f" if "float" in name else name).astype(name).reshape(tuple(tensor.shape))


def guard_every_tensor(kernel, row_major=()):
    """Host arrays then run the form that ttnn tensors would, whose guards stand in for the host's scan."""
    forms = kernel._executable._forms = kernel._executable._forms.for_ttnn(row_major)
    forms.fast = forms.first_on_device([param.name for param in kernel.params])
    return kernel


def exact_form_of(kernel):
    """None unless it has been needed, and could be compiled."""
    forms = kernel._executable._forms
    return forms.exact if "_exact_or_refusal" in vars(forms) and forms.has_exact else None


def has_run_exact_form(kernel):
    """Whether a scan or an alarm has sent a call there, on the built-in simulator."""
    exact = exact_form_of(kernel)
    return exact is not None and bool(exact.code) and exact is not kernel._executable._forms.fast
