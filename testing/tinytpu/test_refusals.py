"""What has no exact mapping is refused, with the author's line."""

import pytest

import tilelang
import tilelang.language as T
from tilelang import CompileError

from .kernels import gemm, relu, saturate

pytestmark = pytest.mark.usefixtures("brief_search")


def refusal(func, target="tinytpu", options=None):
    with pytest.raises(CompileError) as caught:
        tilelang.compile(func, target=target, options=options)
    return str(caught.value)


@pytest.mark.parametrize(
    ("epilogue", "reason"),
    [
        (lambda x, bias, r: T.exp(T.float32(x)), "no unit for exp"),
        (lambda x, bias, r: saturate(x * 0.5), "no floats"),
        (lambda x, bias, r: saturate(x * bias), "product of two tensors"),
        (lambda x, bias, r: saturate(x + T.int32(r) * r), "elementwise product of two tensors"),
        (lambda x, bias, r: saturate(x * r >> 7), "product or a quotient of two tensors"),
        (lambda x, bias, r: saturate(x // r), "product or a quotient of two tensors"),
        (lambda x, bias, r: x & 5, "no unit for a bitwise and"),
        (lambda x, bias, r: x % 7, "no unit for a remainder"),
        (lambda x, bias, r: T.if_then_else(x > 0, 1, -1), "cannot choose between values"),
        (lambda x, bias, r: T.if_then_else(x > 100, 127, T.max(x, -128)), "cannot choose between values"),
        (lambda x, bias, r: saturate(T.int64(x) + bias), "may not hold this int64"),
    ],
)
def test_an_epilogue_is_refused_at_its_own_line(epilogue, reason):
    message = refusal(gemm(4, 4, 4, epilogue))
    assert reason in message
    assert "acc[i, j] = epilogue(" in message
    assert "hint:" in message


def split_k(dtype="int8", accumulator="int32", stride=4):
    @T.prim_func
    def main(A: T.Tensor((8, 8), dtype), B: T.Tensor((8, 4), dtype), C: T.Tensor((8, 4), accumulator)):
        with T.Kernel(2) as block:
            a, b = T.alloc_shared((4, 4), dtype), T.alloc_shared((4, 4), dtype)
            acc = T.alloc_fragment((4, 4), accumulator)
            T.copy(A[0, block * 4], a)
            T.copy(B[block * 4, 0], b)
            T.gemm(a, b, acc, clear_accum=True)
            T.copy(acc, C[block * stride, 0])

    return main


@pytest.mark.parametrize(
    ("func", "reason", "line"),
    [
        (split_k("float16", "float32"), "no floats, and T.gemm works on float16", "T.gemm("),
        (split_k("uint8"), "only int8 by int8", "T.gemm("),
        (split_k(stride=0), "stores may overlap", "T.copy(acc"),
        (split_k(stride=3), "stores may overlap", "T.copy(acc"),
    ],
    ids=["floats", "uint8", "same tile", "overlapping tiles"],
)
def test_a_gemm_is_refused(func, reason, line):
    message = refusal(func)
    assert reason in message
    assert line in message


def test_an_update_that_a_loop_repeats_is_not_done_once():
    @T.prim_func
    def main(X: T.Tensor((4, 4), "int8")):
        with T.Kernel(1):
            x = T.alloc_fragment((4, 4), "int8")
            for _ in T.serial(3):
                T.copy(X, x)
                for i, j in T.Parallel(4, 4):
                    X[i, j] = saturate(x[i, j] + 1)

    assert "stored once" in refusal(main)


def test_a_launch_may_not_read_what_it_stores_elsewhere():
    @T.prim_func
    def main(X: T.Tensor((4, 4), "int8"), Y: T.Tensor((4, 4), "int8")):
        with T.Kernel(1):
            for i, j in T.Parallel(4, 4):
                X[i, j] = T.max(Y[i, j], 0)
            for i, j in T.Parallel(4, 4):
                Y[i, j] = X[j, i]

    assert "both read and stored" in refusal(main)


def test_an_index_that_is_data():
    @T.prim_func
    def main(X: T.Tensor((8,), "int8"), Table: T.Tensor((8,), "int8"), Y: T.Tensor((8,), "int8")):
        with T.Kernel(1):
            table = T.alloc_shared((8,), "int8")
            T.copy(Table, table)
            for i in T.Parallel(8):
                Y[i] = table[T.clamp(X[i] * X[i], 0, 7)]

    message = refusal(main)
    assert "picks from Table by data" in message
    assert "Y[i] = table[" in message


def test_argmax_is_refused_as_what_it_is():
    @T.prim_func
    def main(X: T.Tensor((4, 8), "int8"), Y: T.Tensor((4,), "int32")):
        with T.Kernel(1):
            x, best = T.alloc_fragment((4, 8), "int8"), T.alloc_fragment((4,), "int32")
            T.copy(X, x)
            T.reduce_argmax(x, best)
            T.copy(best, Y)

    message = refusal(main)
    assert "cannot tell where a max or a min is" in message
    assert "T.reduce_argmax(" in message


def test_a_baseline_that_would_hang_is_not_emitted():
    message = refusal(gemm(4, 4, 32, relu), options="--tpu-mapping baseline")
    assert "it hangs" in message
    assert 'mapping="search"' in message


def test_a_build_with_no_room_names_the_constraint():
    assert "instruction memory is too small" in refusal(
        gemm(4, 4, 4, relu), {"kind": "tinytpu", "IMEM_SIZE": 16, "MAXDIM": 4}
    )


@pytest.mark.parametrize(
    ("parameters", "reason"),
    [
        ({"qd": 8}, "no parameter 'qd'"),
        ({"T": 3}, "T must be at least 4"),
        ({"mvoutrelu": 1}, "True or False"),
    ],
)
def test_a_bad_target(parameters, reason):
    assert reason in refusal(gemm(4, 4, 4), {"kind": "tinytpu", **parameters})
