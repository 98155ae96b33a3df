"""Makes a pass of a function that rewrites only the launches of a module, or only its kernels."""

from collections.abc import Callable
from functools import wraps

from tilelang.ir import nodes
from tilelang.ir.nodes import Module, Pass, PrimFunc

from ...ir.attributes import FunctionType
from ...ir.types import KernelType, LaunchType

_Rewrite = Callable[[PrimFunc, Module], PrimFunc]


def launch_pass(run: _Rewrite) -> Pass:
    return _pass_over(LaunchType, run)


def kernel_pass(run: _Rewrite) -> Pass:
    return _pass_over(KernelType, run)


def _pass_over(kind: type[FunctionType], run: _Rewrite) -> Pass:
    @wraps(run)
    def chosen(func: PrimFunc, mod: Module) -> PrimFunc:
        return run(func, mod) if kind.KEY in func.attrs else func

    return nodes.function_pass(chosen)
