import pytest

import tilelang
from tilelang_backends.tenstorrent.calls import inputs_of
from tilelang_backends.tenstorrent.emit.description import describe
from tilelang_backends.tenstorrent.ir.calls import printing
from tilelang_backends.tenstorrent.ir.calls.table import CALLS
from tilelang_backends.tenstorrent.timing.model import assemble

from .cases import CASES


@pytest.mark.parametrize("name", CASES)
def test_case_agrees_with_the_reference(name):
    CASES[name].check("wormhole", "sim")


@pytest.mark.parametrize("name", ["gemm_ragged", "softmax_2x2", "attention_causal"])
def test_case_agrees_on_blackhole(name):
    CASES[name].check("blackhole", "sim")


def test_the_real_stack_cases_make_every_device_call():
    made = set()
    for case, arch in [*((case, "wormhole") for case in CASES.values()), (CASES["pieces_2x1"], "blackhole")]:
        kernel = tilelang.compile(case.build(), list(case.out_idx), target=case.target(arch), options=case.options)
        executable, arguments = kernel._executable, kernel.copied_arguments(case.arguments())
        described = describe(executable._fast.program, arguments.scalars)
        form, inputs = executable._fast, inputs_of(arguments)
        contents = {name: inputs[name] for name in executable._reporter.steering(form).names & inputs.keys()}
        timing = executable._reporter.timing(form, assemble(form.program), described, contents)
        made |= {row.name for row in timing.calls()}
    made |= set(printing.ROW_NAMES)  # test_prints.py holds its own kernels to these
    # The two pointer calls are arguments of every transfer, and not statements of their own.
    assert {name for name, row in CALLS.items() if row.returns == "void"} - made == set()
