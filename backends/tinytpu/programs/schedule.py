"""Applies each launch's best mapping through `s_tir.Schedule`.

Needs layer IR. Adds a function of scheduled IR for each different launch, and names them in their layers.
"""

from dataclasses import replace

import tvm
from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt
from tilelang.transform.staging import Stage, StagedSchedule
from tilelang.transform.tiled_op import Axis, TiledOp, tiles_along

from ..layers.layer import Layer
from ..mapper.layout import lay_out
from ..mapper.nest import predict, stages
from ..mapper.task import CHUNK, LOOPS, STEP, TILE, Task
from ..mapper.tiling import map_layer
from ..target import Settings
from . import launch
from .launch import Plan


@nodes.module_pass
def schedule_launches(mod: Module) -> Module:
    settings = Settings.of(mod)
    names: dict[Task, str] = {}
    functions = {}

    def scheduled(stmt: Stmt) -> Stmt:
        if not (layer := Layer.match(stmt)):
            return stmt
        pieces = map_layer(layer.task(settings.build.T), settings)
        for task, mapping, fates in pieces:
            if task not in names:
                names[task], plan = f"program_{len(names)}", Plan(task, mapping, fates)
                functions[names[task]] = plan.function(_schedule(plan, settings))
        return replace(layer, programs=tuple(names[piece.task] for piece in pieces)).to_stmt()

    main = nodes.with_body(mod["main"], nodes.seq(map(scheduled, nodes.statements(mod["main"].body))))
    return tvm.IRModule({"main": main, **functions}, attrs=mod.attrs)


def _schedule(plan: Plan, settings: Settings) -> Stmt:
    task, mapping, _ = plan
    trips, layout = mapping.trips(task), lay_out(task, mapping, settings.build)
    axes = {name: Axis(nodes.var(name), trips[name], is_reduction=name in (CHUNK, STEP)) for name in LOOPS}
    numbers = {f"operand_{number}": number for number, _ in stages(task, mapping)}
    reads = [
        tiles_along(name, [axes[axis] for axis in layout.operands[number].axes], "int8")
        for name, number in numbers.items()
    ]
    result = tiles_along("result", [axis for axis in axes.values() if not axis.is_reduction], "int32").source
    staged = [
        Stage(f"operand_{number}", LOOPS[level - 1] if level else None) for number, level in stages(task, mapping)
    ]

    def emit(kind: str, operand: str, position: list[Expr]) -> Stmt:
        return nodes.call_stmt(launch.STEP, position, kind=kind, operand=numbers.get(operand, 0))

    return StagedSchedule(TiledOp(list(axes.values()), result, reads), staged, tile_axes=[TILE]).loops(emit)


@nodes.function_pass
def verify_schedules(func: PrimFunc, mod: Module) -> PrimFunc:
    """Checks that TVM made the very nest that the search timed, and that steps use only open loops."""
    if launch.is_launch(func):
        task, mapping, _ = Plan.of(func)
        expected = predict(task, mapping, lay_out(task, mapping, Settings.of(mod).build))
        if launch.nest_of(func.body) != expected or tirx.analysis.undefined_vars(func.body):
            raise CompileError(f"malformed scheduled IR: its loops are not those of its mapping ({mapping})")
    return func
