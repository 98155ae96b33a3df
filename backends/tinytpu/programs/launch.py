"""The function of a launch, at its two levels.

Scheduled IR is loops around steps that stage an operand, update the accumulator or drain it. Device IR is the
sequencer's own loops around instructions, whose addresses are affine in the loop variables.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from tvm import tirx

from tilelang.ir import indices, nodes
from tilelang.ir.nodes import Module, PrimFunc, Stmt, Var

from ..machine import OPS, Address, Instruction, instruction
from ..mapper.nest import Loop, Node, Step
from ..mapper.task import Mapping, Recipe, Task

_PLAN = "tpu.plan"
_PREFIX = "tpu."
STEP = "tpu.step"
for _name in (STEP, *(_PREFIX + op.name for op in OPS.values() if op.effects)):
    nodes.register_op(_name)


class Plan(NamedTuple):
    """What a launch computes, how, and what the search saw on the way."""

    task: Task
    mapping: Mapping
    fates: dict[str, int]

    @staticmethod
    def of(func: PrimFunc) -> "Plan":
        (recipe, rows, tiles), mapping, fates = json.loads(str(func.attrs[_PLAN]))
        return Plan(Task(Recipe.from_lists(recipe), rows, tiles), Mapping.from_lists(mapping), fates)

    def function(self, body: Stmt) -> PrimFunc:
        return tirx.PrimFunc([], body).with_attr(_PLAN, json.dumps(self))


def is_launch(func: PrimFunc) -> bool:
    return _PLAN in func.attrs


def launch_functions(mod: Module) -> dict[str, PrimFunc]:
    return {name.name_hint: func for name, func in mod.functions.items() if is_launch(func)}


def nest_of(body: Stmt) -> tuple[Node, ...]:
    """Scheduled IR as the mapper's tree."""
    return tuple(
        Loop(stmt.loop_var.name, int(stmt.extent), nest_of(stmt.body))
        if isinstance(stmt, tirx.For)
        else Step(**nodes.plain(stmt.value.attrs))
        for stmt in nodes.statements(body)
    )


def device_ir(instructions: Iterable[Instruction]) -> Stmt:
    loops: list[tuple[Var, int]] = []
    bodies: list[list[Stmt]] = [[]]
    for current in instructions:
        if current.op == "loop":
            loops.append((nodes.var(f"i{len(loops)}"), current.nr))
            bodies.append([])
        elif current.op == "endloop":
            closed = nodes.loop(*loops.pop(), nodes.seq(bodies.pop()))
            bodies[-1].append(closed)
        else:
            fields = [nodes.const(base) for base in current.fields[: len(OPS[current.op].fields)]]
            for field, level, stride in current.terms:
                fields[field] += loops[level][0] * stride
            bodies[-1].append(nodes.call_stmt(_PREFIX + current.op, [current.nr, *fields]))
    return nodes.seq(bodies[0])


def instructions_of(body: Stmt, loop_vars: Sequence[Var] = ()) -> Iterator[Instruction]:
    for stmt in nodes.statements(body):
        if isinstance(stmt, tirx.For):
            yield instruction("loop", int(stmt.extent))
            yield from instructions_of(stmt.body, [*loop_vars, stmt.loop_var])
            yield instruction("endloop")
        else:
            op = OPS[(nodes.op_name(stmt) or "").removeprefix(_PREFIX)]
            rows, *values = stmt.value.args
            forms = (indices.linear_form(value, loop_vars) for value in values)
            addresses = [Address(int(nodes.Analyzer().simplify(form[1])), tuple(form[0])) for form in forms if form]
            yield instruction(op.name, int(rows), **dict(zip(op.fields, addresses, strict=True)))
