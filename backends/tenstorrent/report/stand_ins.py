"""What a report with no inputs takes for those that only say where a copy starts.

Such an offset decides how many pieces a copy has. A report takes it to be 1, which is within a tile: the dear case.
"""

from collections.abc import Collection
from dataclasses import dataclass, field

import numpy as np
from tvm import tirx

from tilelang.ir import accesses, nodes
from tilelang.ir.nodes import PrimFunc, Stmt, Var
from tilelang.ir.signature import scalar_vars, tensor_params


@dataclass(frozen=True)
class StandIns:
    scalars: dict[str, int] = field(default_factory=dict)
    arrays: dict[str, np.ndarray] = field(default_factory=dict)

    @staticmethod
    def of(kernel: PrimFunc, needed: Collection[str]) -> "StandIns":
        """For those of the `needed` names that can decide no size, trip count or branch of the kernel as written."""
        deciding = _deciding(kernel)

        def offsets(params: list[Var]) -> list[Var]:
            wanted = (each for each in params if each.name in needed and each not in deciding)
            return [each for each in wanted if not nodes.is_float(nodes.dtype_of(each))]

        tensors = (each for each in offsets(tensor_params(kernel)) if not nodes.find(each.shape, Var))
        arrays = {each.name: np.ones(nodes.static_shape(each), nodes.dtype_of(each)) for each in tensors}
        return StandIns({each.name: 1 for each in offsets(scalar_vars(kernel))}, arrays)

    def tables(self) -> dict[str, list[dict[str, str]]]:
        rows = [{"input": name, "taken to be": "1"} for name in (*self.scalars, *self.arrays)]
        return {"Offsets that were not given": rows} if rows else {}


def _deciding(kernel: PrimFunc) -> set[Var]:
    found = set(nodes.find([each.shape for each in tensor_params(kernel)], Var))
    flows: list[tuple[list[Var], Stmt]] = []  # what each statement sets

    def walk(body: Stmt) -> None:
        for stmt in nodes.statements(body):
            if isinstance(stmt, tirx.AttrStmt):
                walk(stmt.body)
            elif nodes.bodies(stmt) and not accesses.is_parallel(stmt):
                found.update(nodes.find(nodes.header(stmt), Var))
                for inner in nodes.bodies(stmt):
                    walk(inner)
            else:
                flows.append(([stmt.var] if isinstance(stmt, tirx.Bind) else accesses.written(stmt), stmt))

    walk(kernel.body)
    while (
        new := {used for targets, stmt in flows if found.intersection(targets) for used in nodes.find(stmt, Var)}
        - found
    ):
        found |= new
    return found
