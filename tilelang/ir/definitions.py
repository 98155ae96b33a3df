"""What the names of a kernel stand for, written out for analysis."""

from collections.abc import Iterable
from typing import Any

from tvm import tirx

from . import nodes
from .nodes import Expr, Stmt, Var
from .threefry import is_random

_LONGEST = 64  # nodes
_OPAQUE = "tl.opaque"
nodes.register_op(_OPAQUE, has_effects=False)


def is_long(value: Expr) -> bool:
    """Whether a value should keep its name. Written out in full, a chain of such values may double at every step."""
    return len(nodes.find(value, Expr)) > _LONGEST or is_random(value)


class Definitions:
    """A long definition is cut to a call that only says what it depends on, so results must not be run."""

    def __init__(self, body: Stmt, kept: Iterable[Var] = ()) -> None:
        self._values: dict[Var, Expr] = {name: name for name in kept}
        for bind in nodes.find(body, tirx.Bind):
            value = self.expand(bind.value)
            if is_long(value):
                loads = {load.source: nodes.load(load.source, [0] * len(load.indices)) for load in _loads(value)}
                scalars = dict.fromkeys(v for v in nodes.find(value, Var) if not nodes.is_buffer(v))
                value = nodes.call(_OPAQUE, [bind.var, *scalars, *loads.values()], nodes.dtype_of(value))
            self._values.setdefault(bind.var, value)

    def expand(self, root: Any) -> Any:
        return nodes.substitute(root, self._values)


def _loads(value: Expr) -> list[nodes.Load]:
    return nodes.find(value, nodes.Load)
