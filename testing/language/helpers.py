import re
from contextlib import contextmanager

import numpy as np
import pytest

import tilelang
import tilelang.language as T

jit = tilelang.jit(target="reference")


def run(func, *inputs, out_idx=-1):
    return tilelang.compile(func, out_idx, target="reference")(*inputs)


def apply(body, values, size=None, dtype=None):
    """Runs `body(a, out)` as a macro in one block. `out` starts as 99s, so what is left alone shows."""
    a = np.asarray(values)
    a = a.astype({"int64": "int32", "float64": "float32"}[a.dtype.name]) if isinstance(values, list) else a
    out = np.full(a.shape if size is None else size, 99, dtype or a.dtype)

    @T.prim_func
    def main(a: T.Tensor(a.shape, a.dtype), out: T.Tensor(out.shape, out.dtype)):
        with T.Kernel(1):
            T.macro(body)(a, out)

    run(main, a, out, out_idx=None)
    return out.tolist()


def gives(expected, values=(0,), dtype=None):
    """Decorates a body, and checks at once what `apply` makes of it."""

    def check(body):
        given = values if isinstance(values, np.ndarray) else list(values)
        np.testing.assert_array_equal(apply(body, given, np.shape(expected), dtype), expected)

    return check


@contextmanager
def refused(message, error=tilelang.CompileError):
    """Expects an error that shows the line which ends in `# here`."""
    with pytest.raises(error, match=re.escape(message)) as caught:
        yield
    assert "# here" in str(caught.value)


def fails(message, values=(0,) * 8, error=tilelang.CompileError):
    """Decorates a body, and checks at once that `apply` refuses it."""

    def check(body):
        with refused(message, error):
            apply(body, values if isinstance(values, np.ndarray) else list(values))

    return check
