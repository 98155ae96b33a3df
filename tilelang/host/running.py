"""What stands between checked arguments and a run: the target's index width, and TILELANG_COMPILE_ONLY."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeAlias

from ..backend import Arguments, Executable
from ..ir.nodes import Module, PrimFunc
from ..ir.signature import size_vars, tensor_params
from ..target.description import index_dtype, query
from ..target.scopes import index_problem
from . import switches
from .targets import find_backend

IndexLimit: TypeAlias = Callable[[Sequence[int]], str | None] | None


def index_limit(func: PrimFunc, lowered: Module) -> IndexLimit:
    """What is wrong with a shape; or None where compiling has checked them all, or none can be too large."""
    if not any(map(size_vars, tensor_params(func))) or (dtype := index_dtype(lowered)) == "int64":
        return None
    return partial(index_problem, dtype=dtype, latitude=find_backend(str(query(lowered, "kind"))).latitude)


def run_call(executable: Executable, arguments: Arguments, limit: IndexLimit) -> None:
    if limit is not None:
        for name, tensor in arguments.tensors.items():
            if problem := limit(tensor.shape):
                raise ValueError(f"parameter {name} {problem}")
    if switches.compile_only():
        warnings.warn("TILELANG_COMPILE_ONLY is set, so no kernel runs, and outputs hold no result", stacklevel=1)
    else:
        executable.run(arguments)
