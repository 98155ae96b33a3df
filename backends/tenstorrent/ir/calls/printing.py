"""Device printing, and the stop of a failed assertion. TT-Metal compiles a print away unless prints are on."""

from collections.abc import Iterable

from tvm import ir, tirx

from tilelang.errors import file_and_line
from tilelang.ir import nodes
from tilelang.ir.interpreter import assertion_message
from tilelang.ir.nodes import Expr, Stmt

from .row import COMPUTE_THREADS, DATA_MOVERS
from .table import add_row

MOVER = "writer"  # the data mover that prints
_DPRINT = "debug/dprint"


def message(items: Iterable[str | Expr]) -> Expr:
    """The arguments of a DPRINT: a format, in which the author's braces stay braces, and then the scalars."""
    items = list(items)
    texts = (item.replace("{", "{{").replace("}", "}}") if isinstance(item, str) else "{}" for item in items)
    scalars = (item for item in items if not isinstance(item, str))
    return nodes.argument_list([ir.StringImm("".join(texts).replace("\0", "\\0")), *scalars])


PRINT = {
    thread: add_row(f"dprint_{thread}", "message", _DPRINT, {thread: "dprint"}, f"DPRINT_{thread.upper()}")
    for thread in COMPUTE_THREADS
}
PRINT[MOVER] = add_row("dprint", "message", _DPRINT, dict.fromkeys(DATA_MOVERS, "dprint"), "DPRINT")

# Each thread knows only its own end of a queue.
PRINT_QUEUE = {
    thread: add_row(
        f"print_cb_details_{thread}",
        "cb",
        "debug/dprint_pages",
        {thread: "print_cb_details"},
        f"{thread.upper()}(print_cb_details({{cb}}))",
    )
    for thread in ("unpack", "pack")
}

_TYPES = {"bfloat16": "float, uint16_t", "float32": "float", "int32": "int32_t", "uint32": "uint32_t"}

# An element of the block of `count` tiles that the packer pushed last, or that another thread has waited for.
ELEMENT = {
    storage: add_row(
        f"printed_{storage}",
        "cb count number row column",
        _DPRINT,
        {},
        f"printed_element<{types}>",
        helpers=("tile_element", "printed_element"),
        returns="float32" if "float" in storage else storage,
    )
    for storage, types in _TYPES.items()
}

# The unpack thread, which has waited for the block, shows the math thread where it is.
PRINT_SLOT = {
    storage: add_row(
        f"print_slot_{storage}",
        "cb number",
        _DPRINT,
        {"unpack": "show_slot", "math": "print_slot"},
        f"print_slot<{types}>",
        helpers=("tile_element", "print_slot"),
    )
    for storage, types in _TYPES.items()
}

# ASSERT halts the core only under TT-Metal's watcher. Without it, the host learns of the failure from a tensor.
STOP = add_row(
    "stop", "message", _DPRINT, dict.fromkeys(DATA_MOVERS, "stop"), "FAIL_ASSERTION", helpers=("fail_assertion",)
)

ROW_NAMES = [STOP.name, *(row.name for rows in (PRINT, PRINT_QUEUE, ELEMENT, PRINT_SLOT) for row in rows.values())]


def say(thread: str | None, span: nodes.Span | None, *items: str | Expr) -> Stmt:
    return PRINT[thread or "math"].stmt(message(items), span=span)


def stop(assertion: Stmt) -> Stmt:
    text = f"{assertion_message(assertion)}\n  at {file_and_line(assertion.span)}\n"
    call = STOP.stmt(message([text]), span=assertion.span)
    is_certain = nodes.as_int(assertion.condition) == 0
    return call if is_certain else tirx.IfThenElse(tirx.Not(assertion.condition), call, None, assertion.span)
