import numpy as np

import tilelang
import tilelang.language as T


def test_tiles_larger_than_the_stack():
    @T.prim_func
    def total(out: T.Tensor((1,), "int32")):
        with T.Kernel(1):
            tile, result = T.alloc_fragment((1 << 23,), "int32"), T.alloc_fragment((1,), "int32")
            T.fill(tile, 3)
            T.reduce_sum(tile, result)
            T.copy(result, out)

    assert tilelang.compile(total, 0, target="cpu")().item() == 3 << 23


def test_bfloat16_tiles_and_variables_round():
    @T.prim_func
    def narrow(a: T.Tensor((2,), "float32"), offset: T.bfloat16, out: T.Tensor((2, 2), "float32")):
        with T.Kernel(1):
            tile = T.alloc_fragment((2,), "bfloat16")
            T.copy(a, tile)
            T.copy(tile, out[0, :])
            for i in T.Parallel(2):
                held = T.alloc_var("bfloat16", init=a[i])
                shifted = held + offset
                out[1, i] = shifted

    found = tilelang.compile(narrow, -1, target="cpu")(np.array([257, 259], "float32"), 3.0)
    assert found.tolist() == [[256, 260], [260, 264]]


def test_one_array_as_input_and_output():
    @T.prim_func
    def chain(a: T.Tensor((64,), "int32"), b: T.Tensor((64,), "int32")):
        with T.Kernel(1):
            for i in T.serial(63):
                b[i + 1] = a[i] + 1

    array = np.zeros(64, "int32")
    tilelang.compile(chain, target="cpu")(array, array)
    assert array.tolist() == list(range(64))
