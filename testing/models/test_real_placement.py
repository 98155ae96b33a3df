"""A model's activations in L1, through ttnn. Its graph is built by hand, as this Python need not have torch."""

import ml_dtypes
import numpy as np
import pytest

from tilelang import ops
from tilelang.ops.operands import Operand
from tilelang.pytorch.graph.builder import Builder
from tilelang.pytorch.graph.nodes import Input, Origin, constant
from tilelang.pytorch.planner.float_layers import lower_floats
from tilelang.pytorch.planner.kernels import compile_kernels
from tilelang.pytorch.planner.place_tensors import _Placer, place_tensors
from tilelang.pytorch.runtime.program import Program
from tilelang.targets.resolve import resolve_target
from tilelang_backends.tenstorrent.report import timed_memory

from ..compare import assert_close
from ..tenstorrent.conftest import arch, device, ttnn  # noqa: F401
from ..tenstorrent.simulated import assert_model_is_near, timed_target

pytestmark = pytest.mark.real_stack


def test_tensors_in_l1_have_their_planned_addresses(ttnn, arch, monkeypatch):  # noqa: F811
    monkeypatch.setattr(timed_memory, "LEAST_PLACED_BYTES", 1)
    rng, b = np.random.default_rng(0), Builder()
    x, weight = (rng.normal(0, 0.2, shape).astype(ml_dtypes.bfloat16) for shape in ((2, 40, 64), (64, 64)))
    b.origins = (Origin("layer", "mm"),)
    layers, expected = [b.add(Input(0), [], x.shape, "bfloat16")], [x.astype(np.float32)]
    for _ in range(4):
        layers.append(b.product(layers[-1], constant(weight), layers[-1]))
        expected.append(expected[-1] @ weight.astype(np.float32) + expected[-1])
    target = resolve_target({"kind": "tenstorrent", "arch": arch, "grid": [2, 2]})
    outputs, _ = lower_floats(layers[-1:], tile=32)
    kernels, _ = compile_kernels(outputs, target, None, "ttnn")

    planned, place = [], _Placer.place
    monkeypatch.setattr(_Placer, "place", lambda self, x: place(self, x) or planned.extend(self.taken[-1:]))
    outputs, kernels = place_tensors(outputs, kernels, timed_memory.TimedCard(target.description), None)
    program, run, found = (
        Program(outputs, kernels, target.backend.memory("ttnn", target.description)),
        Program.run_on_device,
        [],
    )

    def noting(self, node, tensors):
        result = run(self, node, tensors)
        found.extend([result.buffer_address()] if result.is_sharded() else [])
        return result

    monkeypatch.setattr(Program, "run_on_device", noting)
    assert_close(program([x])[0].astype(np.float32), expected[-1], 0.03)
    ends = [span.stop for span, _ in dict.fromkeys(planned)]
    assert len(ends) == 3 and ends[0] == ends[2] < ends[1]  # the third takes the first one's place
    assert [found[0] - address for address in found] == [end - ends[0] for end in ends]


def test_an_odd_row_of_tiles_and_a_rough_gelu_dealt_by_columns(ttnn, arch):  # noqa: F811
    rng = np.random.default_rng(0)
    x, weight = (rng.normal(0, 0.4, shape).astype(ml_dtypes.bfloat16) for shape in ((2, 150, 96), (96, 256)))
    options = {"math_fidelity": "LoFi", "fp32_dest_acc_en": False, "math_approx_mode": True, "assume_finite": True}
    options |= {"deal_by_columns": True, "resize_blocks": False}
    how = {"target": timed_target(arch), "options": options, "execution_backend": "ttnn", "transposed": True}
    compiled = ops.linear.compile(Operand(x.shape, "bfloat16", keeps_batch=True), weight, None, "gelu", **how)
    assert compiled.kernel.get_kernel_source().count("matmul_block(") == 2
    expected = ops.linear(x, weight, None, "gelu", transposed=True, target="reference")
    assert_close(compiled(x, weight).astype(np.float32), expected.astype(np.float32), 0.05)
    assert_model_is_near(compiled.kernel, 0.15)
