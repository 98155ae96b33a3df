"""Keeps results in the cores' own memories, where they fit and that is quicker than DRAM.

A core's memory has the buffers of the running launch at one end, and tensors at the other. The device puts a new tensor
in the first gap that fits it, and frees it after its last reader. So each tensor's addresses follow from those before
it, and it may stay on chip only if every launch that it lives through leaves them free. A kernel that takes too much is
compiled again with less, if the call then still gains.

A tensor is sharded as its writer or a reader deals out its blocks, so that most of its tiles never leave their core.
One that is reshaped goes round all the cores instead. The timing model chooses between those places and DRAM.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

from ...errors import CompileError
from ...ops.operation import CompiledOp
from ...targets.device import OnChip
from ...targets.timed_memory import Call, TimedMemory
from ..graph.formulas import device_dtype
from ..graph.nodes import Compiled, InTorch, Kernel, Move, Node, Reshape, in_order, users_of
from ..graph.timed_calls import call_of, operands_of, run_timed

_STEPS = 8  # a kernel gives up whole eighths of the memory, so that equal layers mostly still share it
_LEAST_STEPS = 2

Recompile = Callable[[Node, Mapping[str, Any]], Compiled]  # with further options


def place_tensors(
    outputs: Sequence[Node], kernels: Mapping[Node, Compiled], memory: TimedMemory, recompile: Recompile
) -> tuple[list[Node], dict[Node, Compiled]]:
    """The graph whose `Kernel` nodes have their placements, and its kernels."""
    placer = _Placer(outputs, kernels, memory, recompile)
    for node in placer.nodes:
        placer.place(node)
    new: dict[Node, Node] = {}
    for node in placer.nodes:
        op = replace(node.op, placement=placer.plan.places[node]) if node in placer.plan.places else node.op
        inputs = tuple(new[each] for each in node.inputs)
        new[node] = node if op is node.op and inputs == node.inputs else replace(node, op=op, inputs=inputs)
    return [new[each] for each in outputs], {new[node]: each for node, each in placer.plan.kernels.items()}


@dataclass(frozen=True)
class _Plan:
    kernels: Mapping[Node, Compiled]
    places: Mapping[Node, OnChip]


@dataclass(frozen=True)
class _Life:
    """`tensor` is written by one of the `nodes`, and is freed after the last. Its `readers` are among them."""

    tensor: Node
    nodes: Sequence[Node]
    readers: Sequence[Node]


class _Placer:
    def __init__(
        self, outputs: Sequence[Node], kernels: Mapping[Node, Compiled], memory: TimedMemory, recompile: Recompile
    ) -> None:
        self.nodes, self.users, self.plan = in_order(outputs), users_of(outputs), _Plan(kernels, {})
        self.memory, self.recompile = memory, recompile
        self.steps = {node: step for step, node in enumerate(self.nodes)}
        self.in_dram = cache(lambda node: memory.resident(node.shape, device_dtype(node.dtype), node.array))
        self.step = 0  # of the node that is being placed
        self.owners: dict[Node, Node] = {}  # of each view
        self.taken: list[tuple[range, int]] = []  # the bytes of each tensor on chip, and the step of its last reader

    def place(self, node: Node) -> None:
        self.step = self.steps[node]
        self.taken = [(span, last) for span, last in self.taken if last >= self.step]
        if (life := self._life(node)) is None:
            return
        if not (fitted := list(filter(None, (self._fitted(life, guide) for guide in self._guides(life))))):
            return
        changed = (x for x in life.nodes if any(each.kernels.get(x) is not self.plan.kernels.get(x) for each in fitted))
        timed = {node, *life.readers, *changed}
        best = min([self.plan, *fitted], key=lambda plan: sum(self._cycles(each, plan) for each in timed))
        if best is not self.plan:
            self.plan = best
            self.taken.append((self._span(node, best), self.steps[life.nodes[-1]]))

    # Which tensors may be on chip

    def _is_plain(self, node: Node | None) -> bool:
        return node is not None and isinstance(node.op, Kernel) and isinstance(self.plan.kernels[node], CompiledOp)

    def _life(self, node: Node) -> _Life | None:
        """None unless only kernels read it, and as it lies. Results, and what is updated in place, stay in DRAM."""
        if not self._is_plain(node) or node.op.plan.is_in_place or not self.memory.is_worth_placing(self.in_dram(node)):
            return None
        names, readers = [node], []
        for name in names:
            for user in self.users[name]:
                if user and isinstance(user.op, Reshape) and self.memory.is_view(name.shape, user.shape):
                    names.append(user)
                    self.owners[user] = node
                elif user and self._is_plain(user) and not (user.op.plan.is_in_place and user.inputs[0] is name):
                    readers.append(user)
                else:
                    return None
        readers = sorted(set(readers), key=self.steps.__getitem__)
        life = _Life(node, self.nodes[self.steps[node] : self.steps[readers[-1]] + 1], readers)
        return life if all(self.memory.is_view(node.shape, shape) for shape in self._shapes(life)) else None

    def _uses(self, life: _Life, plan: _Plan) -> Iterator[tuple[Node, str, Sequence[int]]]:
        """Each kernel that takes the tensor, with the name and the shape of that parameter."""
        kernel = plan.kernels[life.tensor].kernel
        result = kernel.params[kernel.out_idx[0]]
        yield life.tensor, result.name, tuple(result.shape or ())
        for reader in life.readers:
            for name, operand in operands_of(reader, plan.kernels[reader].kernel).items():
                if self.owners.get(given := reader.inputs[operand.position], given) is life.tensor:
                    yield reader, name, operand.shape

    def _shapes(self, life: _Life) -> list[Sequence[int]]:
        return [shape for _, _, shape in self._uses(life, self.plan)]

    def _lies_still(self, life: _Life, plan: _Plan) -> bool:
        """A rearranged copy would be on chip too, where nothing has been planned for it."""
        uses = self._uses(life, plan)
        return not any(name in self.memory.needs(self._call(node, plan)).rearranged for node, name, _ in uses)

    # Addresses

    def _span(self, node: Node, plan: _Plan) -> range:
        """Its bytes in each core, counted from the tensors' end."""
        start, size = 0, self.memory.bytes_on_chip(self.in_dram(node), plan.places[node])
        for span in sorted((span for span, _ in self.taken), key=lambda span: span.start):
            if span.start - start >= size:
                break
            start = span.stop
        return range(start, start + size)

    def _room(self, node: Node, plan: _Plan) -> int:
        """What a node leaves for tensors."""
        if self._is_plain(node):
            return self.memory.needs(self._call(node, plan)).room
        if isinstance(node.op, Move) and not node.is_on_host:
            is_view = isinstance(node.op, Reshape) and self.memory.is_view(node.inputs[0].shape, node.shape)
            return self.memory.chip_bytes if is_view else self.memory.room_beside_moves
        return 0 if isinstance(node.op, Kernel | InTorch) else self.memory.chip_bytes  # torch may call any kernel

    def _crowded(self, life: _Life, plan: _Plan) -> list[Node]:
        end = self._span(life.tensor, plan).stop
        return [node for node in life.nodes if self._room(node, plan) < end]

    # Choices

    def _guides(self, life: _Life) -> Iterator[Node | None]:
        """The kernels whose way of dealing out their results it may follow. A device cannot reshape shards."""
        tensor, (written, *read) = life.tensor, self._shapes(life)
        is_reshaped = written != tensor.shape or any(_without_ones(tensor.shape, own) != own for own in read)
        if is_reshaped or tensor in self.owners.values():
            yield None
        else:
            yield tensor
            yield from (each for each in life.readers if each.shape[:-1] == tensor.shape[:-1])

    def _with_place(self, life: _Life, guide: Node | None, plan: _Plan) -> _Plan | None:
        in_dram = replace(plan, places={})
        place = self.memory.as_dealt(self._call(guide, in_dram), life.tensor.shape) if guide else OnChip()
        return replace(plan, places={**plan.places, life.tensor: place}) if place else None

    def _fitted(self, life: _Life, guide: Node | None) -> _Plan | None:
        """With the tensor on chip, and with smaller kernels where that needs them."""
        if (plan := self._with_place(life, guide, self.plan)) is None or not self._lies_still(life, plan):
            return None
        if not (crowded := self._crowded(life, plan)):
            return plan
        step = self.memory.chip_bytes // _STEPS
        steps = (self.memory.chip_bytes - self._span(life.tensor, plan).stop) // step
        if steps < _LEAST_STEPS or not all(map(self._is_plain, crowded)):
            return None
        timed = [life.tensor, *life.readers]
        if sum(self._cycles(each, plan) - self._cycles(each, self.plan) for each in timed) >= 0:
            return None
        try:
            smaller = {each: self.recompile(each, self.memory.options_within(steps * step)) for each in crowded}
        except CompileError:
            return None
        plan = self._with_place(life, guide, replace(self.plan, kernels={**plan.kernels, **smaller}))
        if plan is None or self._crowded(life, plan) or not all(self._is_sound(each, plan) for each in smaller):
            return None
        return plan

    def _is_sound(self, node: Node, plan: _Plan) -> bool:
        """Whether a kernel that has been made smaller still serves every call, and copies nothing more."""
        old, new = (self.memory.needs(self._call(node, each)) for each in (self.plan, plan))
        return new.is_complete >= old.is_complete and new.rearranged <= old.rearranged

    # Calls

    def _tensors(self, node: Node, plan: _Plan) -> list[Any]:
        places = (plan.places.get(self.owners.get(each, each)) for each in node.inputs)
        return [self.memory.placed(self.in_dram(each), place) for each, place in zip(node.inputs, places, strict=True)]

    def _call(self, node: Node, plan: _Plan) -> Call:
        return call_of(node, plan.kernels[node].kernel, self._tensors(node, plan), self.memory, plan.places.get(node))

    def _cycles(self, node: Node, plan: _Plan) -> int:
        """A later kernel that keeps to columns of cores is taken to write there, or DRAM would hide its reads."""
        place = plan.places.get(node)
        if self.steps[node] > self.step and node.op.options and self._life(node):
            place = self.memory.as_dealt(self._call(node, replace(plan, places={})), node.shape)
        self.memory.take_spent()
        run_timed(node, plan.kernels[node].kernel, self._tensors(node, plan), self.memory, place)
        return self.memory.take_spent().cycles


def _without_ones(shape: Sequence[int], other: Sequence[int]) -> Sequence[int]:
    """A kernel takes a tensor that has more leading axes of 1 than its parameter."""
    extra = max(len(shape) - len(other), 0)
    return shape[extra:] if math.prod(shape[:extra]) == 1 else shape
