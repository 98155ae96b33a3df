"""Prints in the real stack's output. TT-Metal reads TT_METAL_DPRINT_CORES once, so these need their own process."""

import os
import time

import numpy as np
import pytest

import tilelang.language as T

from . import printing

pytestmark = [
    pytest.mark.real_stack,
    pytest.mark.skipif(not os.environ.get("TT_METAL_DPRINT_CORES"), reason="TT_METAL_DPRINT_CORES is not set"),
]


@pytest.fixture
def output(capfd):
    """TT-Metal's print server is a thread of its own, and may still be writing when a call returns."""

    def read():
        text = ""
        for _ in range(30):
            time.sleep(1)
            if not (more := capfd.readouterr().out) and printing.by_thread(text):
                break
            text += more
        return text

    return read


@pytest.mark.parametrize("dtype", printing.DTYPES)
def test_every_form(dtype, arch, output):
    kernel = printing.check_every_form(dtype, arch, "ttnn", output)
    if dtype == "bfloat16":
        printing.check_assertion(kernel, dtype)
        assert "assertion failed" in printing.by_thread(output())["BR"]


def test_a_launch_may_do_nothing_but_print(arch, output):
    @T.prim_func
    def hello(X: T.Tensor((32, 32), "float32"), Y: T.Tensor((32, 32), "float32")):
        with T.Kernel(1):
            print("hello")

    printing.compile_for(hello, arch, "ttnn")(np.zeros((32, 32), "f"))
    assert printing.by_thread(output()) == {"TR1": "hello\n"}


def test_dumps(arch, output):
    printing.check_dumps(arch, "ttnn", output)


@pytest.mark.parametrize("dtype", ["bfloat16", "int32", "uint32"])
def test_a_dump_of_each_other_format(dtype, arch, output):
    printing.check_dump_of(dtype, arch, "ttnn", output)
