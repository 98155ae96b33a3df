"""What a row of the op table holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum
from typing import Any

import numpy as np

from .. import nodes
from ..nodes import Span, Stmt


class Use(Enum):
    """What an op does with an operand. All but scalars are regions."""

    READ = "read"
    WRITE = "write"
    UPDATE = "update"
    SCALAR = "scalar"


@dataclass(frozen=True, eq=False)
class Op:
    """One row of the table.

    `check` takes the operands and attributes by name, and raises `ValueError` where they do not fit.
    `meaning` takes the same with an array for each region that is read or updated (and, for one that is
    only written, an array of its shape and dtype), and returns the new contents of the region that the op
    writes or updates.
    """

    name: str
    operands: Mapping[str, Use]
    attributes: tuple[str, ...] = ()
    check: Callable[..., None] = field(kw_only=True)
    meaning: Callable[..., np.ndarray] = field(kw_only=True)
    defaults: Mapping[str, Any] = field(default_factory=dict, kw_only=True)  # for attributes left out of `make`

    def __post_init__(self) -> None:
        nodes.register_op(self.name)
        OPS[self.name] = self

    def make(self, span: Span | None, **arguments: Any) -> Stmt:
        arguments = {**self.defaults, **arguments}
        attributes = {name: arguments[name] for name in self.attributes}
        return nodes.call_stmt(self.name, [arguments[name] for name in self.operands], span, **attributes)

    def match(self, stmt: Stmt) -> dict[str, Any] | None:
        """The operands and attributes by name, if `stmt` is this op."""
        if nodes.op_name(stmt) != self.name:
            return None
        return dict(zip(self.operands, stmt.value.args, strict=True)) | nodes.plain(stmt.value.attrs)


OPS: dict[str, Op] = {}
