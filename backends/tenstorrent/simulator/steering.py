"""Works out what steers a call, by simulating only the *slice* of its program that this depends on.

Each call of the program *makes* some things and *uses* others: tensors, circular buffers, scratch and sections of DST.
The slice starts with the fetches and the open-ended subroutines, and takes in each call that makes what it uses. So it
has no arithmetic, and no tensor, that cannot reach a trip count, a branch or an offset.
"""

import copy
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from tvm import tirx

from tilelang.ir import accesses, nodes
from tilelang.ir.nodes import Expr, PrimFunc, Stmt, Var
from tilelang.transform.slicing import backward_slice

from ..ir.calls import dataflow, queues, registers, scalar, table
from ..ir.calls.row import DeviceCall
from ..ir.program import Kernel, Launch, Program, Tapes
from ..ir.queues import CircularBuffer
from ..ir.scalar.costs import SPEND
from ..ir.scalar.memories import BLOCK, TENSOR, WORD, is_memory
from ..ir.scalar.subroutine import Subroutine
from ..ir.tensors import is_handle
from ..runtime.launcher import run_program
from .device import SimulatedDevice, check_limits

_SECTION_CALLS = (registers.ACQUIRE, registers.COMMIT, registers.AWAIT_DST, registers.RELEASE)
_SEMAPHORES = "semaphores"


class _Tensor(NamedTuple):
    name: str


class Steering:
    """The slice for the `steered` launches, by number. `names` are the tensors and scalars that it reads."""

    def __init__(self, program: Program, steered: Collection[int]) -> None:
        tensors: set[_Tensor] = set()
        self._launches: dict[int, Launch] = {}
        for launch in reversed(program.launches):
            written = {_Tensor(view.tensor) for view in launch.tensors.values() if view.is_written}
            if launch.number in steered or written & tensors:
                slicer = _Slicer(launch, tensors)
                self._launches[launch.number] = slicer.sliced()
                tensors = {each for each in slicer.needed if isinstance(each, _Tensor)}
        kernels = [kernel for launch in self._launches.values() for kernel in launch.kernels]
        self.names = {each.name for each in tensors} | {each.name for kernel in kernels for each in kernel.scalars}
        self._program = copy.copy(program)
        self._program.launches = [self._launches.get(launch.number, launch) for launch in program.launches]
        self._code: dict[Any, Any] = {}

    def tapes(self, described: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Tapes:
        """`arrays` has the contents of the call's inputs that are among `names`."""
        launches = []
        for launch, details in zip(self._program.launches, described["launches"], strict=False):
            if launch.number in self._launches:
                views = {name: details["views"][name] for name in launch.tensors}
                launches.append({**details, "views": views, "kernels": {}})
            else:
                launches.append({**details, "views": {}, "kernels": {}, "cores": 0, "blocks": 0})
        described = {**described, "launches": launches}
        check_limits(self._program, described)
        device = SimulatedDevice(self._program, self._code)
        run_program(described, device, arrays)
        return defaultdict(dict, device.tapes)


class _Slicer:
    """`needed` grows from the `tensors` that later launches need to all that the slice uses."""

    def __init__(self, launch: Launch, tensors: Collection[_Tensor]) -> None:
        self.launch = launch
        self.needed: set[Hashable] = set(tensors)

    def sliced(self) -> Launch:
        slicers = [_KernelSlicer(self.launch, kernel, self.needed) for kernel in self.launch.kernels]
        known = -1
        while known != len(self.needed):
            known, bodies = len(self.needed), [slicer.body() for slicer in slicers]
        kernels = [slicer.kernel_of(body) for slicer, body in zip(slicers, bodies, strict=True)]
        views = {name for kernel in kernels for name in kernel.tensors}
        return replace(
            self.launch,
            kernels=kernels,
            tensors={name: view for name, view in self.launch.tensors.items() if name in views},
            queues=tuple(queue for queue in self.launch.queues if queue.variable in self.needed),
            semaphores=self.launch.semaphores if _SEMAPHORES in self.needed else (),
        )


class _KernelSlicer:
    def __init__(self, launch: Launch, kernel: Kernel, needed: set[Hashable]) -> None:
        self.launch, self.kernel, self.needed = launch, kernel, needed
        self.buffers = {queue.variable: queue.buffer for queue in launch.queues}
        self.settings = (kernel.kind, "settings")  # inits, formats and barriers, which any work on tiles needs
        self.subroutines: dict[int, Subroutine] = {}
        self.pointers = _pointers_behind(kernel.func.body)
        self.sections: dict[Stmt, set[Hashable]] = defaultdict(set)
        section = 0
        for stmt in nodes.in_order(kernel.func.body, tirx.Evaluate):
            self.sections[stmt].add(("section", section))
            section += table.device_call(stmt) is registers.RELEASE

    def body(self) -> Stmt:
        return backward_slice(self.kernel.func.body, self.takes, self.needed)

    def takes(self, stmt: Stmt) -> bool:
        """Whether the slice has this statement. If so, what it uses is needed from now on."""
        if not isinstance(stmt, tirx.Evaluate):
            return scalar.WORD in map(table.device_call, nodes.find(stmt, nodes.Call))
        row = table.device_call(stmt)
        assert row is not None
        if row is scalar.RUN_SUBROUTINE:
            return self.takes_subroutine(stmt.value)
        makes, uses = self.effects(stmt, row)
        is_taken = row is scalar.RECEIVE_WORD or not makes.isdisjoint(self.needed)
        if is_taken:
            self.needed |= uses
        return is_taken

    def effects(self, stmt: Stmt, row: DeviceCall) -> tuple[set[Any], set[Any]]:
        """What a call makes, and what it uses."""
        named = self.buffers_in([arg for arg in stmt.value.args if isinstance(arg, nodes.Var)])
        if row in (*queues.QUEUE_CALLS, scalar.SEND_WORD, scalar.RECEIVE_WORD):
            return named, named
        if self.kernel.kind == "compute":
            if row in _SECTION_CALLS or any(param.startswith("dst") for param in row.params):
                own = self.sections[stmt]
                return (named if row in registers.PACKS else own), {*own, *named, self.settings}
            if row.init:  # it goes from buffer to buffer, and takes DST itself
                return named, {*named, self.settings}
            return {self.settings}, set()
        pointers = _pointers_in(stmt, self.pointers)
        uses = {*self.buffers_in(pointers), *self.tensors_in(stmt), self.settings}
        if "semaphore" in row.params or "x" in row.params:
            uses.add(_SEMAPHORES)
        if filled := self.buffers_in([each for each in pointers if table.device_call(each) is dataflow.WRITE_POINTER]):
            return filled, uses
        if pointers:
            return self.tensors_in(stmt), uses
        return {_SEMAPHORES if "semaphore" in row.params else self.settings}, uses

    def buffers_in(self, root: Any) -> set[CircularBuffer]:
        return {self.buffers[each] for each in nodes.find(root, Var) if each in self.buffers}

    def tensors_in(self, root: Any) -> set[_Tensor]:
        return {_Tensor(self.launch.tensors[each.name].tensor) for each in nodes.find(root, Var) if is_handle(each)}

    def takes_subroutine(self, call: Expr) -> bool:
        """A subroutine is sliced too, to its word, its open-ended loops and its stores to what is needed."""
        number, _, given = call.args
        whole = self.kernel.subroutines[int(number)]
        pairs = zip(whole.arguments, given.args, strict=True)
        places = {param: self.places(param, argument) for param, argument in pairs if is_memory(param)}
        own: set[Hashable] = {memory for memory in whole.memories if nodes.scope_of(memory) == WORD}
        own |= {memory for memory in places if places[memory] & self.needed}
        body = backward_slice(whole.func.body, lambda stmt: _spends_or_writes(stmt, own), own)
        if not nodes.statements(body):
            return False
        used = set(nodes.find(body, Var))
        self.needed.update(place for memory in places if memory in used for place in places[memory])
        if whole.is_atomic:
            self.needed.add(_SEMAPHORES)
        params = [param for param in whole.func.params if param in used or not is_memory(param)]
        self.subroutines[int(number)] = Subroutine(_like(whole.func, params, body))
        return True

    def places(self, memory: Var, argument: Expr) -> set[Any]:
        """What a subroutine's memory is, outside it."""
        if nodes.scope_of(memory) == TENSOR:
            return self.tensors_in(argument)
        if nodes.scope_of(memory) == BLOCK:
            return self.buffers_in(_pointers_in(argument, self.pointers))
        return {(self.kernel.kind, "scratch", int(argument))}

    def kernel_of(self, body: Stmt) -> Kernel:
        def with_fewer_arguments(call: Expr) -> Expr:
            if table.device_call(call) is not scalar.RUN_SUBROUTINE:
                return call
            number, workspace, given = call.args
            by_param = dict(zip(self.kernel.subroutines[int(number)].arguments, given.args, strict=True))
            kept = nodes.argument_list(by_param[param] for param in self.subroutines[int(number)].arguments)
            return scalar.RUN_SUBROUTINE.expr(number, workspace, kept)

        body = nodes.rewrite(body, nodes.Call, with_fewer_arguments)
        used, (core, *common) = set(nodes.find(body, Var)), self.kernel.func.params
        func = _like(self.kernel.func, [core, *(param for param in common if param in used)], body)
        return replace(self.kernel, func=func, forms=(), subroutines=self.subroutines)


def _like(func: PrimFunc, params: list[Var], body: Stmt) -> PrimFunc:
    return tirx.PrimFunc(params, body, attrs=func.attrs, span=func.span)


def _spends_or_writes(stmt: Stmt, memories: set[Hashable]) -> bool:
    return nodes.op_name(stmt) == SPEND or not memories.isdisjoint(accesses.written(stmt))


def _pointers_in(root: Any, behind: Mapping[Var, list[Expr]]) -> list[Expr]:
    """The calls for a buffer's address that `root` makes, or that its variables come from."""
    rows = (dataflow.WRITE_POINTER, dataflow.READ_POINTER)
    found = [call for call in nodes.find(root, nodes.Call) if table.device_call(call) in rows]
    found += [call for variable in nodes.find(root, Var) for call in behind.get(variable, ())]
    return list(dict.fromkeys(found))


def _pointers_behind(body: Stmt) -> dict[Var, list[Expr]]:
    behind: dict[Var, list[Expr]] = {}
    known = -1
    while known != (count := sum(map(len, behind.values()))):
        known = count
        for stmt in nodes.find(body, (tirx.Bind, tirx.BufferStore)):
            variable = stmt.var if isinstance(stmt, tirx.Bind) else stmt.buffer
            behind[variable] = _pointers_in([variable, stmt.value], behind)
    return behind
