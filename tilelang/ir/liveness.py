"""Which buffers still have a reader ahead, at each statement of a structured program."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TypeAlias

from tvm import tirx

from . import nodes, tile
from .nodes import Buffer, Stmt

Live: TypeAlias = frozenset[Buffer]


@dataclass(frozen=True)
class Effects:
    """What one statement reads, and what it overwrites whole. One that writes nothing always stays."""

    reads: Iterable[Buffer]
    writes: Buffer | None


def tile_effects(stmt: Stmt) -> Effects | None:
    op = tile.parse(stmt)
    return None if op is None else Effects(op.operands, op.result)


class Liveness:
    """Backward analysis. A statement whose result is never read does not keep its own operands alive.

    `effects` describes a statement, or gives None for control flow and for what touches no buffer.
    """

    def __init__(self, effects: Callable[[Stmt], Effects | None]) -> None:
        self._effects = effects
        self._known: dict[Stmt, Effects | None] = {}

    def effects(self, stmt: Stmt) -> Effects | None:
        if stmt not in self._known:
            self._known[stmt] = self._effects(stmt)
        return self._known[stmt]

    def before(self, body: Stmt, live: Live) -> Live:
        """What is live before `body`, given what is live after it."""
        for stmt in reversed(nodes.statements(body)):
            if effects := self.effects(stmt):
                if effects.writes is None or effects.writes in live:
                    live = (live - {effects.writes}).union(effects.reads)
            elif isinstance(stmt, tirx.IfThenElse):
                live = self.before(stmt.then_case, live) | self.before(stmt.else_case, live)
            elif nodes.bodies(stmt):
                while not (reached := self.before(stmt.body, live)) <= live:
                    live |= reached
        return live

    def annotate(self, body: Stmt, live: Live) -> list[tuple[Stmt, Live, Live]]:
        """Each statement of `body`, with what is live before it and after it."""
        annotated = []
        for stmt in reversed(nodes.statements(body)):
            after, live = live, self.before(stmt, live)
            annotated.append((stmt, live, after))
        return annotated[::-1]

    @staticmethod
    def after_bodies(stmt: Stmt, before: Live, after: Live) -> Live:
        """What is live at the end of a loop's body, which may run again, or of a branch's arms."""
        return after if isinstance(stmt, tirx.IfThenElse) else before
