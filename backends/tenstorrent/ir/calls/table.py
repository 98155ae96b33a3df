"""The table of device calls, for the API of TT-Metal 0.81.1.

The printer, the init pass, the verifier and the simulator all read it. A row is one C++ function with one
choice of template arguments, and every row is run on the real stack by the tests. The modules beside this one
add the rows, one unit of the core each.
"""

from collections.abc import Mapping
from typing import Any

from tvm import tirx

from tilelang.ir import nodes

from .row import PREFIX, DeviceCall

CALLS: dict[str, DeviceCall] = {}


def device_call(node: Any) -> DeviceCall | None:
    """The row of a call, or of a statement that is just a call."""
    name = nodes.op_name(node) or ""
    row = CALLS.get(name.removeprefix(PREFIX)) if name.startswith(PREFIX) else None
    if row is None or row.variants is None:
        return row
    return row.variants(str((node.value if isinstance(node, tirx.Evaluate) else node).attrs["variant"]))


def rows_in(body: nodes.Stmt) -> list[DeviceCall | None]:
    """The row of each statement that is a call, in order."""
    return [device_call(stmt) for stmt in nodes.find(body, tirx.Evaluate)]


def add_row(
    name: str, params: str, header: str | None, actions: Mapping[str, str], cpp: str = "", **columns: Any
) -> DeviceCall:
    """`cpp` may be left out, or be just the function, where the arguments are the parameters in order."""
    names = tuple(params.split())
    cpp = cpp or name
    if not cpp.endswith(")"):
        spelled = ("float_bits({scalar})" if param == "scalar" else f"{{{param}}}" for param in names)
        cpp += f"({', '.join(spelled)})"
    if "scalar" in names:
        columns["helpers"] = ("float_bits", *columns.get("helpers", ()))
    nodes.register_op(PREFIX + name, has_effects="returns" not in columns)
    CALLS[name] = DeviceCall(name, names, cpp, header and f"api/{header}.h", actions, **columns)
    return CALLS[name]


def add_control(name: str, params: str, header: str | None, threads: tuple[str, ...], **columns: Any) -> DeviceCall:
    """A call that the simulator plays with the method of the same name."""
    return add_row(name, params, header, dict.fromkeys(threads, name), **columns)


def add_init(name: str, params: str, header: str, cpp: str = "", action: str = "init", **columns: Any) -> DeviceCall:
    return CALLS.get(name) or add_row(name, params, header, {"math": action}, cpp, **columns)
