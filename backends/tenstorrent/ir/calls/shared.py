"""A device call as a function of its own, which all its uses share. TT-Metal's headers inline every use."""

import hashlib
from collections.abc import Iterable

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Stmt

from .row import DeviceCall

_ANY_TYPE = ("tensor", "value")


def key(row: DeviceCall) -> str:
    return f"{row.name}: {row.variant}" if row.borrows_sfpu else row.variant or row.name


def can_share(row: DeviceCall) -> bool:
    """A print is a macro. A subroutine is a function already, and so is a chain of the pack thread's."""
    return row.returns == "void" and not row.borrows_sfpu and not {"message", "subroutine"} & set(row.params)


def may_be_doubled(loop: Stmt) -> bool:
    """Even under `#pragma GCC unroll 0`, GCC unrolls a loop that it knows to have two trips at most."""
    trips, step = nodes.as_int(loop.extent), 1 if loop.step is None else nodes.as_int(loop.step)
    return trips is None or step is None or trips <= 2 * step


def is_doubled(loop: Stmt) -> bool:
    """Whether a loop is so short that a shrunk kernel lets GCC write its call twice."""
    return nodes.as_int(loop.extent) == 2 and isinstance(loop.body, tirx.Evaluate)


def function_name(row: DeviceCall) -> str:
    variant = f"_{hashlib.sha256(row.variant.encode()).hexdigest()[:8]}" if row.variant else ""
    return f"call_{row.name}{variant}"


def shared_call(row: DeviceCall, arguments: Iterable[str]) -> str:
    return f"shared::{function_name(row)}({', '.join(arguments)})"


def shared_definition(row: DeviceCall) -> str:
    """With `noclone` and `flatten`, its size does not depend on its callers."""
    types = [f"typename {name.title()}" for name in row.params if name in _ANY_TYPE]
    params = ", ".join(f"{_type(name)} {name}" for name in row.params)
    lines = [
        "namespace shared {",
        *([f"template <{', '.join(types)}>"] if types else []),
        f"__attribute__((noinline, noclone, flatten)) void {function_name(row)}({params}) {{",
        f"    {row.cpp.format(**{name: name for name in row.params})};",
        "}",
        "}",
    ]
    return "".join(f"{line}\n" for line in lines)


def _type(param: str) -> str:
    if param in _ANY_TYPE:
        return "const Tensor&" if param == "tensor" else param.title()
    return "float" if param.startswith("scalar") else "int32_t"
