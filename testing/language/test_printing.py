import sys

import numpy as np
import pytest

import tilelang
import tilelang.language as T

from .helpers import apply, fails, levels, refused

X = np.array([[1.5, 2], [3, 4]], "float32")


def printed(capsys, body, threads=128):
    """What the kernel prints when it runs, which every shared pass must keep."""

    @T.prim_func
    def main(x: T.Tensor((2, 2))):
        with T.Kernel(2, threads=threads) as b:
            T.macro(body)(x, b)

    texts = set()
    for run in levels(main):
        run(X.copy())
        texts.add(capsys.readouterr().out)
    (text,) = texts
    return text


def test_strings_and_scalars(capsys):
    def body(x, b):
        print('100% "{b}" \\ é', 42, 3.14)
        print("x =", x[b, 0], b > 0, sep="|", end=";")
        print(f"block {b} of {2:03}")

    start = '100% "{b}" \\ é 42 3.14\n'
    assert printed(capsys, body) == f"{start}x =|1.5|False;block 0 of 002\n{start}x =|3.0|True;block 1 of 002\n"


def test_buffers_pages_and_registers(capsys):
    def body(x, b):
        tile = T.alloc_shared((2, 2), "float32")
        T.copy(x, tile)
        if b == 1:
            print("loaded", tile, thread="pack")
            print(x, num_pages=2)
            print(_dump_dst_registers=True, label="after")
            T.print(x[1, :], msg="row")

    assert printed(capsys, body).splitlines() == [
        *("loaded", "tile: float32[2, 2]", "0: 1.5 2.0", "1: 3.0 4.0"),
        *("x: float32[2, 2]", "0: 1.5 2.0 3.0 4.0", "=== after ==="),
        "msg='row' BlockIdx=(1, 0, 0), ThreadIdx=(0, 0, 0): buffer=x, index=0, dtype=float32, value=3.0",
        "msg='row' BlockIdx=(1, 0, 0), ThreadIdx=(0, 0, 0): buffer=x, index=1, dtype=float32, value=4.0",
    ]


def test_what_only_python_can_show_is_printed_while_tracing(capsys):
    @T.prim_func
    def main(x: T.Tensor((2, 2))):
        print("outside", x)
        with T.Kernel(1):
            print("shape", x.shape)
            print("tracing", file=sys.stderr)

    assert capsys.readouterr() == ("outside the buffer `x`\nshape (2, 2)\n", "tracing\n")
    tilelang.compile(main, target="reference")(X)
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"thread": "reader"}, "there is no thread 'reader'"),
        ({"thread": "math"}, "the math thread cannot read a buffer"),
        ({"num_pages": 2}, "needs a whole tensor"),
        ({"num_pages": 0}, "at least 1"),
        ({"label": "x"}, "heads a dump"),
        ({"colour": "red"}, "no keyword `colour`"),
    ],
)
def test_wrong_keywords(keywords, message):
    @fails(message)
    def _(a, out):
        print(T.alloc_shared(4, "int32"), **keywords)  # here


def test_wrong_operands():
    @fails("printed by a data-movement core")
    def _(a, out):
        print(a, thread="pack")  # here

    @fails("cannot print a value of type list")
    def _(a, out):
        print([1], thread="pack")  # here


def test_device_assert_stops_with_the_message_and_the_line():
    def body(a, out):
        T.device_assert(a[0] > 0, "must be positive")  # here

    apply(body, [1])
    with refused("must be positive", tilelang.SimulationError):
        apply(body, [0])
