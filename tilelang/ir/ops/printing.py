"""Printing from a running kernel, and the text that it gives on every target."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
from tvm import ir

from .. import nodes
from ..nodes import Buffer, Expr, Region, Span, Stmt
from ..numbers import dtype_name

_PRINT = "tl.print"
nodes.register_op(_PRINT)

PRINT_THREADS = ("unpack", "math", "pack")
PAGE_ELEMENTS = 1024  # on a target whose tensors have no pages of their own

Form: TypeAlias = Literal["text", "tile", "elements", "pages", "dst"]


@dataclass(frozen=True, eq=False)
class Print:
    """Writes `items`, which are strings and scalars, with nothing between or after them. Then, by `form`:

    - "text": nothing more. Only this form may stand inside `T.Parallel`, or differ between threads.
    - "tile": the on-chip `region`, a row to a line. With `queue`, a target that has queues describes its one too.
    - "elements": the on-chip `region`, an element to a line, each of which starts with the items.
    - "pages": the first `num_pages` pages of the tensor that `region` is the whole of.
    - "dst": the live accumulator registers under `label`, on a target that has them.

    `name` is the author's for the region. `thread` is one of `PRINT_THREADS`, or None for the target's choice.
    This is an op of tile IR too. There the region is a whole value or tensor, and a scalar is either one that
    could steer the kernel or the only element of a value.
    """

    items: tuple[str | Expr, ...]
    span: Span | None
    form: Form = "text"
    region: Region | None = None
    name: str = ""
    thread: str | None = None
    queue: bool = False
    num_pages: int = 1
    label: str = ""
    result: None = None

    @staticmethod
    def match(stmt: Stmt) -> "Print | None":
        if nodes.op_name(stmt) != _PRINT:
            return None
        items = [str(arg.value) if isinstance(arg, ir.StringImm) else arg for arg in stmt.value.args]
        attributes = nodes.plain(stmt.value.attrs)
        region = items.pop() if items and isinstance(items[-1], nodes.Region) else None
        return Print(tuple(items), stmt.span, region=region, **attributes | {"thread": attributes["thread"] or None})

    def to_stmt(self) -> Stmt:
        items = [ir.StringImm(item) if isinstance(item, str) else item for item in self.items]
        attributes = {name: getattr(self, name) for name in ("form", "name", "queue", "num_pages", "label")}
        regions = [] if self.region is None else [self.region]
        return nodes.call_stmt(_PRINT, [*items, *regions], self.span, thread=self.thread or "", **attributes)

    @property
    def scalars(self) -> list[Expr]:
        return [item for item in self.items if not isinstance(item, str)]

    @property
    def operands(self) -> list[Buffer]:
        parts = [*nodes.find(self.scalars, nodes.Load), *([] if self.region is None else [self.region])]
        return [part.source for part in parts if nodes.scope_of(part.source) not in (nodes.GLOBAL, nodes.VARIABLE)]

    def text(self, scalars: Iterable[Any], contents: np.ndarray | None = None) -> str:
        """What is printed, given a NumPy value for each of `scalars` and the contents of the region."""
        values = iter(scalars)
        start = "".join(item if isinstance(item, str) else number_text(next(values)) for item in self.items)
        if contents is None:
            return start + (f"=== {self.label} ===\n" if self.label else "")
        if self.form == "elements":
            before, after = f"{start}buffer={self.name}, index=", f", dtype={dtype_name(contents.dtype)}, value="
            return "".join(f"{before}{n}{after}{number_text(x)}\n" for n, x in enumerate(contents.flat))
        if self.form == "pages":
            elements = contents.reshape(-1)[: self.num_pages * PAGE_ELEMENTS]
            rows = [elements[first : first + PAGE_ELEMENTS] for first in range(0, elements.size, PAGE_ELEMENTS)]
        else:
            rows = list(contents.reshape(-1, contents.shape[-1])) if contents.ndim and contents.size else []
        lines = (f"{number}: {' '.join(map(number_text, row))}\n" for number, row in enumerate(rows))
        return f"{start}{self.name}: {dtype_name(contents.dtype)}{list(contents.shape)}\n{''.join(lines)}"


def number_text(value: Any) -> str:
    """The shortest text that tells a number from its neighbours, in float32 for the narrower floats."""
    number = np.asarray(value)
    is_narrow = nodes.is_float(dtype_name(number.dtype)) and number.itemsize < 4
    return str((number.astype(np.float32) if is_narrow else number)[()])
