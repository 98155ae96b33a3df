import re
from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest
import tvm

import tilelang
import tilelang.language as T
from tilelang.host.options import effective_options
from tilelang.ir import nodes
from tilelang.ir.interpreter import interpret
from tilelang.ir.verify_kernel import verify_kernel_ir
from tilelang.targets.description import attach
from tilelang.targets.resolve import resolve_target
from tilelang.transform.pipeline import TO_TILE_IR

jit = tilelang.jit(target="reference")


def run(func, *inputs, out_idx=-1):
    return tilelang.compile(func, out_idx, target="reference")(*inputs)


def lowerings(func):
    """`func` as it was written, and after each of the passes that change it on the way to tile IR."""
    target = resolve_target("tenstorrent")
    mod = attach(tvm.IRModule({"main": func}), target.description, effective_options(target.backend))
    for step in (verify_kernel_ir, *TO_TILE_IR):
        before, mod = mod, step(mod)
        if step is verify_kernel_ir or not nodes.equal(before, mod):
            yield mod["main"]


def levels(func):
    return [partial(_interpret, lowered) for lowered in lowerings(func)]


def _interpret(func, *arguments):
    named = {param.name: argument for param, argument in zip(func.params, arguments, strict=True)}
    interpret(func, named, named)


def on_each_level(func, arguments, expected):
    """Checks what `func` leaves in its last argument, as written and after each shared pass."""
    for run_level in levels(func):
        given = [np.copy(argument) for argument in arguments]
        run_level(*given)
        np.testing.assert_allclose(given[-1].astype("float64"), expected, rtol=1e-6)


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
