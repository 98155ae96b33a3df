"""Runs a list of passes."""

from collections.abc import Sequence

import tvm

from ..errors import CompileError, located
from ..ir.nodes import Module


def run_passes(passes: Sequence[tvm.transform.Pass], mod: Module) -> Module:
    try:
        return tvm.transform.Sequential(list(passes))(mod)
    except CompileError as error:
        message = str(error)
    except RuntimeError as error:
        if "maximum recursion depth" not in str(error):
            raise
        message = located("an expression of this kernel is nested too deeply", mod["main"].span, "name its steps")
    # Raised out here, the error has neither the frames of TVM's pass manager nor a chained copy.
    raise CompileError(message)
