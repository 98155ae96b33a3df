"""Merged trips of an online softmax and of a scan, on the real stack."""

import pytest

import tilelang

from ..compare import SIXTEEN_BIT, assert_close
from ..fuzz.rescalings import Spelling, scan_source
from ..fuzz.trials import defined_by
from .simulated import assert_model_is_near, timed_target
from .test_rescalings import compiled, in_numpy, inputs_of, scan_in_numpy, scan_inputs

pytestmark = pytest.mark.real_stack


def test_causal_blocks_with_a_last_trip_that_hangs_over(arch):
    spelling = Spelling(bound="causal", queries=200, keys=200)
    kernel, inputs = compiled(spelling, timed_target(arch, (1, 1)), execution_backend="ttnn"), inputs_of(spelling)
    assert_close(kernel(*inputs)[1].astype("d"), in_numpy(spelling, *inputs), SIXTEEN_BIT)
    assert_model_is_near(kernel, 0.15)


def test_a_scan_that_skips_its_hidden_tiles(arch):
    kernel = tilelang.compile(
        defined_by(scan_source(128, dtype="bfloat16"))["main"], [-1], "ttnn", timed_target(arch, (1, 1))
    )
    assert "if (!(" in kernel.get_kernel_source()
    inputs = scan_inputs(128, 4)
    assert_close(kernel(*inputs).astype("d"), scan_in_numpy(*inputs), SIXTEEN_BIT)
    assert_model_is_near(kernel, 0.15)
