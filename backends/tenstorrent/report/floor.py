"""The floor: the cycles that a call would take at the chip's peak. It follows from the kernel as written."""

import math
from collections.abc import Mapping
from typing import Any

from tilelang.ir import nodes
from tilelang.ir.nodes import Module
from tilelang.ir.numbers import numpy_dtype
from tilelang.ir.signature import callers_params
from tilelang.report.multiply_adds import count_multiply_adds
from tilelang.report.profile import Roofline

from ..ir.program import Program
from ..ir.tensix import option

LAUNCH_CYCLES = 2000
_FIDELITY = "HiFi3"  # unless an option sets another. It is the compiler's own choice for the usual gemm


class Floor:
    """`kernel` is the kernel IR, and `arrays` the contents of those of its tensors that are known."""

    def __init__(
        self, program: Program, kernel: Module, described: Mapping[str, Any], arrays: Mapping[str, Any]
    ) -> None:
        func, machine = kernel["main"], program.machine
        product_cycles = machine.peak_product_cycles(str(option(kernel, "math_fidelity") or _FIDELITY))
        self._peak_multiply_adds = math.prod(program.grid) * program.tensix.tile**3 / product_cycles
        self._peak_bytes = machine.peak_dram_bandwidth
        size = 0
        for tensor in filter(nodes.is_buffer, callers_params(func)):
            size += math.prod(described["tensors"][tensor.name]["shape"]) * numpy_dtype(nodes.dtype_of(tensor)).itemsize
        self.multiplying = count_multiply_adds(func, described["scalars"], arrays) / self._peak_multiply_adds
        self.cycles = LAUNCH_CYCLES + round(max(self.multiplying, size / self._peak_bytes))

    def roofline(self, operations: int, dram_bytes: int) -> Roofline:
        """The work that the device does, under the floor's own peaks."""
        return Roofline(operations, dram_bytes, 2 * self._peak_multiply_adds, self._peak_bytes)
