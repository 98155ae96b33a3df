"""A value that is used twice at each of many steps must not be written out in full, which doubles it at each."""

import numpy as np
import pytest
from tvm import tirx

import tilelang.language as T
from tilelang.ir import nodes

from ..language.helpers import lowerings, on_each_level

STEPS = 30


def stepped(y):
    for _ in range(STEPS):
        y = y * y + y
    return y


@T.macro
def named(y):
    for _ in list(range(STEPS)):
        y = y * y + y
    return y


@pytest.mark.parametrize(
    ("steps", "start", "dtype"),
    [
        (stepped, "element", "float32"),
        (stepped, "before the launch", "int32"),
        (named, "index", "int32"),
        (named, "thread", "float32"),
        (named, "parameter", "int32"),
        (named, "parameter", "float32"),
    ],
)
def test_the_program_grows_with_the_steps(steps, start, dtype):
    x = np.full(4, -0.25 if dtype == "float32" else 2, dtype)

    @T.prim_func
    def main(x: T.Tensor((4,), dtype), s: T.dtype(dtype), out: T.Tensor((4,), dtype)):
        early = steps(s) if start == "before the launch" else None
        with T.Kernel(1, threads=4):
            if start == "thread":
                thread = T.get_thread_binding()
                out[thread] = steps(T.cast(thread // 4, dtype) + s)
            else:
                for i in T.Parallel(4):
                    first = {"element": x[i], "index": T.cast(i // 4, dtype) + s}.get(start, s)
                    out[i] = steps(first) if early is None else early

    assert all(len(nodes.find(func.body, (tirx.Add, tirx.Mul))) < 100 * STEPS for func in lowerings(main))
    on_each_level(main, [x, x[0], np.zeros_like(x)], stepped(x))
