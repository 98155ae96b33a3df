from __future__ import annotations

import numpy as np

import tilelang.language as T

from .helpers import jit, refused, run

width = 1  # hidden by the locals below


def test_a_name_only_in_annotations():
    def make(width, dtype):
        @T.prim_func
        def main(out: T.Tensor((width,), dtype)):
            with T.Kernel(1):
                T.fill(out, 7)

        return main

    assert run(make(3, "int8")).tolist() == [7, 7, 7]


def test_a_jit_function_outlives_its_maker():
    def make(width):
        @jit
        def lazy():
            @T.prim_func
            def main(out: T.Tensor((width,))):
                with T.Kernel(1):
                    T.clear(out)

            return main

        @jit
        def eager(x, count: T.int32):
            x: T.Tensor((width,))
            with T.Kernel(1):
                T.fill(x, count)

        return lazy, eager

    lazy, eager = make(5)
    x = np.zeros(5, "float32")
    eager(x, 2)
    assert (lazy().params[0].shape, x.tolist()) == ((5,), [2] * 5)


def test_a_lost_name_is_not_taken_from_the_globals():
    def make(width):
        def later():
            @T.prim_func
            def main(out: T.Tensor((width,))):  # here
                pass

        return later

    with refused("cannot evaluate the annotation of `out`"):
        make(5)()
