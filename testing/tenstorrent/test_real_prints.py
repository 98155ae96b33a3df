"""Prints in the real stack's output. TT-Metal reads TT_METAL_DPRINT_CORES once, so these need their own process."""

import os

import pytest

from . import printing

pytestmark = [
    pytest.mark.real_stack,
    pytest.mark.skipif(not os.environ.get("TT_METAL_DPRINT_CORES"), reason="TT_METAL_DPRINT_CORES is not set"),
]


@pytest.mark.parametrize("dtype", printing.DTYPES)
def test_every_form(dtype, arch, capfd):
    kernel = printing.check_every_form(dtype, arch, "ttnn", lambda: capfd.readouterr().out)
    if dtype == "bfloat16":
        printing.check_assertion(kernel, dtype)
        assert "assertion failed" in printing.by_thread(capfd.readouterr().out)["BR"]


def test_dumps(arch, capfd):
    printing.check_dumps(arch, "ttnn", lambda: capfd.readouterr().out)


@pytest.mark.parametrize("dtype", ["bfloat16", "int32", "uint32"])
def test_a_dump_of_each_other_format(dtype, arch, capfd):
    printing.check_dump_of(dtype, arch, "ttnn", lambda: capfd.readouterr().out)
