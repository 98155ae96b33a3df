"""What the backend cannot run is refused at the author's line, with what to write instead."""

import pytest

import tilelang
import tilelang.language as T

from .. import kernels

F32 = "float32"


def refusal(func, **keywords):
    with pytest.raises(tilelang.CompileError) as error:
        tilelang.compile(func, **{"target": "tenstorrent", **keywords})
    return str(error.value)


def kernel_around(macro):
    @T.prim_func
    def main(X: T.Tensor((64, 64), F32), Index: T.Tensor((64,), "int32"), Y: T.Tensor((64, 64), F32)):
        with T.Kernel(2) as bx:
            x = T.alloc_fragment((32, 64), F32)
            T.copy(X[bx * 32, 0], x)
            macro(X, Index, Y, x, bx)
            T.copy(x, Y[bx * 32, 0])

    return main


CASES = []


def refused(words):
    """The line that the error must show ends in `# here`."""
    return lambda function: CASES.append(pytest.param(T.macro(function), words, id=function.__name__))


@refused("overflows int32")
def hashed_offset(X, Index, Y, x, bx):
    T.copy(X[(bx + 2) * 1103515245, 0], x)  # here


@refused("acc is read before anything is written")
def accumulator_never_cleared(X, Index, Y, x, bx):
    acc, w = T.alloc_fragment((32, 64), F32), T.alloc_shared((64, 64), F32)
    T.copy(X, w)
    for _ in T.serial(2):
        T.gemm(x, w, acc)  # here
    T.copy(acc, x)


@pytest.mark.parametrize(("macro", "words"), CASES)
def test_refused_at_its_line(macro, words):
    message = refusal(kernel_around(macro))
    assert words in message and "# here" in message and "hint: " in message


def test_l1_overflow_lists_every_buffer():
    func = kernels.gemm(128, 128, 64, (128, 128, 32))
    options = {"resize_blocks": False}
    plain = tilelang.compile(func, target="tenstorrent", options=options | {"merge_trips": False})
    needed = plain.report().counts["l1_bytes"]
    tilelang.compile(func, target={"kind": "tenstorrent", "l1_bytes": needed}, options=options)
    message = refusal(func, target={"kind": "tenstorrent", "l1_bytes": needed - 1}, options=options)
    assert f"needs {needed:,} bytes of L1" in message
    assert all(f"    {name}: " in message for name in ("A_shared", "B_shared", "C_local", "C"))


def test_33_live_buffers_fit_blackhole_and_not_wormhole():
    @T.prim_func
    def main(X: T.Tensor((32, 32, 32), F32), Y: T.Tensor((32, 32), F32)):
        with T.Kernel(1):
            for i, j in T.Parallel(32, 32):
                Y[i, j] = sum(X[n, i, j] for n in range(32))

    assert tilelang.compile(main, target="blackhole").report().counts["circular_buffers"] == 33
    assert "needs 33 circular buffers, and a core has 32" in refusal(main)


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"target": {"kind": "tenstorrent", "arch": "wormhol"}}, "did you mean 'wormhole'"),
        ({"target": {"kind": "tenstorrent", "grid": [9, 9]}}, "larger than any wormhole"),
        ({"target": {"kind": "tenstorrent", "grid": [0, 1]}}, "grid: must be a list of 2, each a positive"),
        ({"target": {"kind": "tenstorrent", "gird": [1, 1]}}, "did you mean 'grid'"),
        ({"options": {"math_fidelity": "HiFi5"}}, "cannot be 'HiFi5'"),
        ({"options": {"fp32_dest_acc": True}}, "did you mean 'fp32_dest_acc_en'"),
        ({"options": "--ttl-math-fidelity"}, "needs a value"),
    ],
)
def test_bad_targets_and_options(keywords, words):
    assert words in refusal(kernels.gemm(32, 32, 32), **keywords)
