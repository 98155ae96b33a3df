"""Lets a data mover put off statements, and run them later with the values that their variables had."""

from collections.abc import Sequence

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Span, Stmt, Var

from ...ir.calls import table
from ...ir.calls.row import DeviceCall
from ..movement.transfers.counters import Counter


def constant_trips(loop: Stmt) -> int | None:
    return nodes.as_int(loop.extent) if isinstance(loop, tirx.For) and loop.step is None else None


def calls_only(body: Stmt, rows: set[DeviceCall]) -> bool:
    """Whether every device call in `body`, those inside expressions too, is one of `rows`."""
    return rows.issuperset(filter(None, map(table.device_call, nodes.find(body, nodes.Call))))


def _defined_in(body: Stmt) -> set[Var]:
    return {s.var if isinstance(s, tirx.Bind) else s.loop_var for s in nodes.find(body, (tirx.Bind, tirx.For))}


def _changing_inputs(job: Stmt, loop: Stmt) -> list[Var]:
    """What `job` reads that may be different later in `loop`: names that are defined there, and mutable variables."""
    changing = (_defined_in(loop) - _defined_in(job)) | {load.source for load in nodes.find(job, nodes.Load)}
    return [variable for variable in dict.fromkeys(nodes.find(job, Var)) if variable in changing]


def can_delay(job: Stmt, loop: Stmt) -> bool:
    is_plain = all(nodes.scope_of(load.source) == nodes.VARIABLE for load in nodes.find(job, nodes.Load))
    is_int32 = all(nodes.dtype_of(variable) == "int32" for variable in _changing_inputs(job, loop))
    return is_plain and is_int32 and not nodes.find(job, tirx.BufferStore)


class DelayLine:
    """A row of stages, each with a job of `loop` or with none. A job enters at the first, and runs from the last.

    A stage is a few variables: the job's number, counted from 1, and its changing inputs.
    """

    def __init__(self, name: str, jobs: Sequence[Stmt], loop: Stmt, length: int) -> None:
        self.jobs, self.inputs = jobs, [_changing_inputs(job, loop) for job in jobs]
        width = max(map(len, self.inputs))
        self.stages = [
            [Counter(f"{name}_{stage}"), *(Counter(f"{name}_{stage}_input_{n}") for n in range(width))]
            for stage in range(length)
        ]
        self.declarations = [counter.declaration for stage in self.stages for counter in stage]

    def run(self, job: int, before: Sequence[Stmt] = ()) -> Stmt:
        """Runs `before` and then this job, if it is the one in the last stage."""
        number, *counters = self.stages[-1]
        saved = {variable: counter.value for variable, counter in zip(self.inputs[job], counters, strict=False)}
        body = nodes.rewrite(self.jobs[job], nodes.Load, lambda load: saved[load.source])
        own = {variable: nodes.var(variable.name, nodes.dtype_of(variable)) for variable in _defined_in(body)}
        body = nodes.seq([*before, nodes.substitute(body, saved | own)])
        return tirx.IfThenElse(tirx.EQ(number.value, job + 1), body, None, nodes.statements(body)[-1].span)

    def shift(self, job: int | None, span: Span | None) -> list[Stmt]:
        """Moves every job on by a stage, which drops the last, and puts this one in the first."""
        values: list[Expr] = [nodes.const(0)]
        if job is not None:
            inputs = (nodes.load(each, [0]) if nodes.is_buffer(each) else each for each in self.inputs[job])
            values = [nodes.const(job + 1), *inputs]
        sources = [values, *([counter.value for counter in stage] for stage in self.stages[:-1])]
        return [
            counter.set(value, span)
            for stage, source in reversed(list(zip(self.stages, sources, strict=True)))
            for counter, value in zip(stage, source, strict=False)
        ]
