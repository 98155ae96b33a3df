"""Decides whether an index that is always negative counts from the end of a tensor, or lies before its start.

`X[-1 - i]` does the first at every size. `X[b * 32 - 1]` does the second, and is always negative only while there is
one block. So the reading follows from how the index is written, and not from its range alone.
"""

from tvm import tirx

from ...errors import CompileError
from ...ir import evaluate, nodes
from ...ir.nodes import Expr, Span, Stmt
from .bounds import Bounds


class NegativeIndices:
    def __init__(self, bounds: Bounds) -> None:
        self._bounds = bounds
        self.launch_indices: set[Expr] = set()  # of blocks and threads
        self.loop_indices: set[Expr] = set()  # each is one name to the author, whatever start and step went into it
        self._unclear: dict[Expr, CompileError] = {}

    def counts_from_end(self, index: Expr, size: Expr, tensor: str, span: Span) -> bool:
        if not self._bounds.is_negative(index):
            return False
        added: list[Expr] = []
        subtracted: list[Expr] = []
        self._sort_terms(index, added, subtracted)
        if not added:
            return True
        least, greatest = self._bounds.range_of(index)
        is_shifted_out = not subtracted and -least >= self._bounds.range_of(size)[1]
        if not (is_shifted_out or any(map(self._starts_only_block, added))):
            self._unclear[index] = CompileError(
                f"the index `{index}` is at most {greatest}: it may count from the end of {tensor}, "
                "or lie before its start",
                span,
                f"to count from the end, add `{size}` to it; to stay outside, put it under `if {index} >= 0:`",
            )
        return False

    def _sort_terms(self, value: Expr, added: list[Expr], subtracted: list[Expr]) -> None:
        """Finds the parts that raise `value` as their loops go on, and those that lower it."""
        if isinstance(value, tirx.IntImm) or nodes.dtype_of(value) not in ("int32", "int64"):
            return
        parts = [part for part in self._bounds.parts_of(value) if not isinstance(part, tirx.IntImm)]
        if isinstance(value, tirx.Sub):
            negated = [value.b]
        elif isinstance(value, tirx.Mul) and min(nodes.as_int(value.a) or 0, nodes.as_int(value.b) or 0) < 0:
            negated = parts
        else:
            negated = []
        greatest = self._bounds.range_of(value)[1]
        if greatest >= 0 and value in self.loop_indices:
            added.append(value)
            return
        if greatest > 0 or (greatest == 0 and not negated):
            added.append(value)
        for part in parts:
            if any(map(part.same_as, negated)) and self._bounds.range_of(part)[0] >= 0:
                subtracted.append(part)
            else:
                self._sort_terms(part, added, subtracted)

    def _starts_only_block(self, term: Expr) -> bool:
        """Whether this is where a block or a tile starts, in a tensor that has only one."""
        least, greatest = self._bounds.range_of(term)
        return least == greatest and (isinstance(term, tirx.Mul) or term in self.launch_indices)

    def check(self, body: Stmt) -> None:
        """Refuses an index that has two readings, unless its access can never run."""
        if not self._unclear:
            return
        everywhere = _index_parts(body)
        live = _index_parts(nodes.rewrite(body, (tirx.IfThenElse, Expr), self._live_side))
        for index, error in self._unclear.items():
            if index in live or index not in everywhere:
                raise error

    def _live_side(self, node: Stmt | Expr) -> Stmt | Expr:
        parts = (node.condition, *nodes.bodies(node)) if isinstance(node, tirx.IfThenElse) else evaluate.choice(node)
        if parts is None or (is_taken := nodes.as_int(self._bounds.simplify(parts[0]))) is None:
            return node
        return parts[1] if is_taken else parts[2]


def _index_parts(body: Stmt) -> set[Expr]:
    starts = [nodes.starts_of(part) for part in nodes.find(body, nodes.Region)]
    return set(nodes.find([*nodes.indices_in(body), *starts], Expr))
