"""What stands between checked arguments and a run: what their sizes and scalars rule out, and TILELANG_COMPILE_ONLY."""

import warnings
from collections.abc import Hashable, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any

from ..errors import CompileError, SimulationError
from ..ir import nodes
from ..ir.interpreter import interpret
from ..ir.nodes import PrimFunc
from ..ir.signature import scalar_vars, size_vars, tensor_params
from ..targets import data_layout
from ..targets.backend import Arguments, Executable
from ..targets.description import seen_from
from ..targets.scopes import index_problem
from ..transform.check_counts import check_counts
from ..transform.insert_checks import assumption_checks, host_checks
from . import switches
from .job import Job

_MOST_REMEMBERED = 1024


class Runner:
    def __init__(self, job: Job) -> None:
        self._job = job
        self._passed: set[Hashable] = set()  # the scalars and sizes of calls that were found to be sound
        self._magnitudes: set[Hashable] = set()

    def allows(self, executable: Executable, arguments: Arguments) -> bool:
        """Whether to run. It raises if the call is not sound."""
        if (scalars := tuple(arguments.scalars.values())) not in self._passed:
            self._check(arguments)
            self.check_assumptions(arguments)
            # What runs in the caller's memory checks each access as it makes it.
            if not executable.shares_memory and self._host_checks is not None:
                interpret(self._host_checks, arguments.tensors, arguments.scalars)
            if len(self._passed) == _MOST_REMEMBERED:
                self._passed.clear()
            self._passed.add(scalars)
        if switches.compile_only():
            message = "TILELANG_COMPILE_ONLY is set, so no kernel runs, and outputs hold no result"
            warnings.warn(message, stacklevel=1)
            return False
        return True

    def check_assumptions(self, arguments: Arguments) -> None:
        if self._assumption_checks is None:
            return
        try:
            interpret(self._assumption_checks, arguments.tensors, arguments.scalars)
        except SimulationError as error:
            values = ", ".join(f"{name} = {value}" for name, value in arguments.scalars.items())
            raise SimulationError(f"{error}\n  in a call with {values}" if values else str(error)) from None

    def _check(self, arguments: Arguments) -> None:
        func = self._job.func
        index = seen_from(self._job.module, func).get(data_layout.KEY, {}).get(data_layout.INDEX, 64)
        for tensor in filter(size_vars, tensor_params(func)):  # compiling has checked the others
            shape = arguments.tensors[tensor.name].shape
            if problem := index_problem(shape, f"int{index}", self._job.target.backend.latitude):
                raise ValueError(f"parameter {tensor.name} {problem}")
        self._check_counts(arguments.scalars)

    def _check_counts(self, scalars: Mapping[str, Any]) -> None:
        """One analysis does for all numbers of the same magnitudes, unless some of those would overflow."""
        given = {var: scalars[var.name] for var in scalar_vars(self._job.func) if "int" in nodes.dtype_of(var)}
        magnitudes = tuple(map(_same_magnitude, given.values()))
        if not given or magnitudes in self._magnitudes:
            return
        with suppress(CompileError):
            check_counts(self._job.func, dict(zip(given, magnitudes, strict=True)))
            self._magnitudes.add(magnitudes)
            return
        check_counts(self._job.func, {var: (value, value) for var, value in given.items()})

    @cached_property
    def _host_checks(self) -> PrimFunc | None:
        return host_checks(self._job.module["main"])

    @cached_property
    def _assumption_checks(self) -> PrimFunc | None:
        return assumption_checks(self._job.func)


def _same_magnitude(number: int) -> tuple[int, int]:
    """The least and the greatest number with this sign and bit length."""
    bits = abs(number).bit_length()
    least, greatest = (1 << bits) >> 1, (1 << bits) - 1
    return (least, greatest) if number >= 0 else (-greatest, -least)
