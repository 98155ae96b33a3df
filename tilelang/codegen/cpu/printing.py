"""A kernel prints by calling back into Python, so that its text is the reference's and goes to `sys.stdout`."""

import ctypes
import json
import math
import sys
from collections.abc import Sequence

import numpy as np
import tvm_ffi
from tvm import ir, tirx

from ...ir import nodes
from ...ir.nodes import Expr, Stmt
from ...ir.numbers import numpy_dtype
from ...ir.ops import Print

_CALLBACK = "tl.cpu.print"


def print_call(printed: Print, addresses: Sequence[Expr], shape: Sequence[Expr]) -> Stmt:
    """`addresses` are those of each scalar and then of the region, whose extents are `shape`."""
    values = [*printed.scalars, *([] if printed.region is None else [printed.region])]
    site = {
        "items": [item if isinstance(item, str) else None for item in printed.items],
        "dtypes": [nodes.dtype_of(value) for value in values],
        **{name: getattr(printed, name) for name in ("form", "name", "num_pages", "label")},
    }
    return tirx.Evaluate(tirx.call_packed(_CALLBACK, json.dumps(site), *addresses, *shape), printed.span)


def has_prints(body: Stmt) -> bool:
    """Whether it has a call that `print_call` made."""
    return any(text.value == _CALLBACK for text in nodes.find(body, ir.StringImm))


@tvm_ffi.register_global_func(_CALLBACK)
def _print(site: str, *numbers: int) -> None:
    fields = json.loads(site)
    items, dtypes = fields.pop("items"), fields.pop("dtypes")
    count, shape = items.count(None), numbers[len(dtypes) :]
    scalars = [_read(address, dtype, ()) for address, dtype in zip(numbers[:count], dtypes, strict=False)]
    contents = _read(numbers[count], dtypes[count], shape) if len(dtypes) > count else None
    sys.stdout.write(Print(tuple(items), None, **fields).text(scalars, contents))


def _read(address: int, dtype: str, shape: Sequence[int]) -> np.ndarray:
    memory = (ctypes.c_char * (math.prod(shape) * numpy_dtype(dtype).itemsize)).from_address(address)
    return np.frombuffer(memoryview(memory), numpy_dtype(dtype)).reshape(shape)
