"""Turns a scheduled nest into loops of instructions, with every operand given its rows on chip."""

import math
from collections.abc import Iterable, Sequence

from ..machine import MAX_NR, load_mode
from ..target import Settings
from .layout import Layout, Placement, strides
from .nest import Affine, Loop, Node, Op, Step, inside, nested, stages
from .task import BAND, BIT, BLOCK, CHUNK, GROUP, STEP, TERM, TILE, Mapping, Refusal, Task, VectorOp

_REPEAT = "repeat"
_ROW_FIELDS = {"row", "dst", "d", "s", "s1", "s2"}


def select(nest: Sequence[Node], task: Task, mapping: Mapping, layout: Layout, settings: Settings) -> tuple[Node, ...]:
    selector = _Selector(task, mapping, layout, settings)
    body = selector.expand(nest)
    early = [load for number in selector.early for load in selector.load(number, layout.operands[number].axes)]
    # The published program keeps these loops even where they make one trip.
    return _tidy([*early, *body], (GROUP, STEP) if settings.is_baseline else (), "")


def _constant(value: int) -> Affine:
    return Affine(value, {})


def _in_dram(placement: Placement) -> dict[str, Affine]:
    return {
        "row": Affine(placement.row, strides(placement.down, placement.height)),
        "block": Affine(placement.block, strides(placement.across, 1)),
    }


class _Selector:
    def __init__(self, task: Task, mapping: Mapping, layout: Layout, settings: Settings) -> None:
        self.recipe, self.mapping, self.layout, self.build = task.recipe, mapping, layout, settings.build
        self.trips = mapping.trips(task)
        self.group = {TILE: mapping.group}
        levels = dict(stages(task, mapping))
        self.early = [
            number
            for number, operand in enumerate(self.recipe.operands)
            if number not in levels and not (mapping.weight_level and (operand.by_row or operand.by_column))
        ]
        is_published = settings.is_baseline and len(self.recipe.operands) == 2
        self.on_chip = self.as_published() if is_published else self.allocate(levels | dict.fromkeys(self.early, 0))
        resident = {GROUP: self.trips[GROUP]} | self.group if mapping.delays_stores else self.group
        size, within = mapping.rows * math.prod(resident.values()), strides(resident, mapping.rows)
        self.registers = [Affine(number * size, within) for number in range(self.recipe.registers)]
        if size * len(self.registers) > self.build.NAR:
            raise Refusal("the accumulator has too few rows")

    def as_published(self) -> list[Affine]:
        """Each column of words gets MAXDIM rows on chip. That costs nothing, and gives the image that ran on RTL."""
        return [
            Affine(0, strides(each.across, self.build.MAXDIM) | strides(each.down, each.height))
            for each in self.layout.operands
        ]

    def allocate(self, levels: dict[int, int]) -> list[Affine]:
        """Rows for what one load of each operand brings. Units work in order, so the next may reuse them."""
        if self.mapping.keeps_activations:
            levels[self.recipe.products[0].activations] = 1
        used, addresses = {"vr": 0, "spad": 0}, []
        for number, (operand, placement) in enumerate(zip(self.recipe.operands, self.layout.operands, strict=True)):
            resident = inside(placement.axes, levels[number]) if number in levels else {}
            addresses.append(Affine(used[operand.store], strides(resident, placement.height)))
            used[operand.store] += placement.height * math.prod(resident.values())
            if used[operand.store] > self.build.rows(operand.store):
                raise Refusal(f"{operand.store} has too few rows")
        return addresses

    def expand(self, nest: Iterable[Node]) -> list[Node]:
        body: list[Node] = []
        for node in nest:
            if isinstance(node, Step):
                body += self.load(node.operand, {}) if node.kind == "stage" else [self.multiply(0)]
            elif isinstance(node, Loop) and node.axis == GROUP and _drains(node.body[-1]):
                body += self.groups(self.other_products() + self.expand(node.body[:-1]))
            elif isinstance(node, Loop):
                inner = tuple(self.expand(node.body))
                sums = node.axis in (CHUNK, STEP) and _multiplies(inner) and self.overwrites(0)
                body.append(node._replace(body=inner, sums=sums))
        return body

    def load(self, number: int, axes: dict[str, int]) -> tuple[Node, ...]:
        placement = self.layout.operands[number]
        mode = _constant(load_mode(placement.region, self.recipe.operands[number].store))
        fields = {"mode": mode, **_in_dram(placement), "dst": self.on_chip[number]}
        return nested(axes, Op("dma_ld", placement.height, fields))

    def overwrites(self, number: int) -> bool:
        """The scheduled product goes last, so that its loops need no peeling if another has begun its sum."""
        products = self.recipe.products
        earlier = products[1:number] if number else products[1:]
        return all(each.register != products[number].register for each in earlier)

    def multiply(self, number: int) -> Op:
        product = self.recipe.products[number]
        fields = {
            "a": self.on_chip[product.activations],
            "d": self.registers[product.register],
            "w": self.on_chip[product.weights],
        }
        if not self.overwrites(number):
            fields["acc"] = _constant(1)
        return Op("mm", self.mapping.rows, fields)

    def other_products(self) -> list[Node]:
        body: list[Node] = []
        loaded = set(self.early)  # A single tile stays where it is for the next product that needs it.
        for number, product in enumerate(self.recipe.products[1:], start=1):
            operands, steps = product[:2], self.recipe.operands[product.weights].steps
            loads = [load for operand in operands if operand not in loaded for load in self.load(operand, {})]
            loaded.update(operands if steps == 1 else ())
            body.append(Loop(TERM, steps, (*loads, self.multiply(number)), sums=self.overwrites(number)))
        return list(nested(self.group, *body))

    def vector(self, op: VectorOp) -> tuple[Node, ...]:
        names = ("s",) if len(op.sources) == 1 else ("s1", "s2")
        sources = {name: self.registers[source] for name, source in zip(names, op.sources, strict=True)}
        return nested(self.group, Op(op.name, self.mapping.rows, {"d": self.registers[op.target], **sources}))

    def drain(self) -> list[Node]:
        recipe, result = self.recipe, self.layout.result
        body: list[Node] = [
            Loop(_REPEAT, run.times, tuple(node for op in run.ops for node in self.vector(op))) for run in recipe.runs
        ]
        fields = {"s": self.registers[recipe.result], **_in_dram(result)}
        one_pass = nested(self.group, Op(recipe.store, result.height, fields))
        if recipe.passes > 1:
            one_pass += self.vector(VectorOp("vadd", recipe.result, (recipe.result,) * 2))
        passes = result.axes[BAND] * result.axes[BIT] if self.mapping.rounds_passes else recipe.passes
        bands, rest = divmod(passes, result.axes[BIT])
        body += nested({BAND: bands, BIT: result.axes[BIT]}, *one_pass)
        return [*body, Loop(BAND, 1, nested({BIT: rest}, *one_pass), start=bands)]

    def groups(self, compute: list[Node]) -> list[Node]:
        """The loop over groups, with its first trip peeled where that differs from the others."""
        mapping, trips, drain = self.mapping, self.trips[GROUP], self.drain()
        if not (mapping.keeps_activations or mapping.delays_stores):
            return [Loop(GROUP, trips, (*compute, *drain))]
        first = Loop(GROUP, 1, (*compute, *([] if mapping.delays_stores else drain)), label="first ")
        if mapping.keeps_activations:
            compute = _without(compute, self.load(self.recipe.products[0].activations, {})[0])
        if not mapping.delays_stores:
            return [first, Loop(GROUP, trips - 1, (*compute, *drain), start=1)]
        opening, rest = _split_after_first_step(compute)
        steady = Loop(GROUP, trips - 1, (*opening, *map(_of_previous_group, drain), *rest), start=1)
        return [first, steady, Loop(GROUP, 1, tuple(drain), start=trips - 1)]


def _drains(node: Node) -> bool:
    return isinstance(node, Loop) and node.body == (Step("drain"),)


def _multiplies(body: Iterable[Node]) -> bool:
    return any(_multiplies(n.body) if isinstance(n, Loop) else isinstance(n, Op) and n.name == "mm" for n in body)


def _without(body: Iterable[Node], op: Node) -> list[Node]:
    kept = (node for node in body if node != op)
    return [node._replace(body=tuple(_without(node.body, op))) if isinstance(node, Loop) else node for node in kept]


def _of_previous_group(node: Node) -> Node:
    if isinstance(node, Loop):
        return node._replace(body=tuple(map(_of_previous_group, node.body)))
    assert isinstance(node, Op)
    fields = {name: at._replace(base=at.base - at.strides.get(GROUP, 0)) for name, at in node.fields.items()}
    return node._replace(fields=fields)


def _split_after_first_step(body: Sequence[Node]) -> tuple[Sequence[Node], Sequence[Node]]:
    for position, node in enumerate(body):
        if isinstance(node, Loop) and node.sums and node.axis != TERM:
            opening, rest = _split_after_first_step(node.body)
            later = node._replace(start=1, trips=node.trips - 1)
            return (
                [*body[:position], node._replace(trips=1, body=tuple(opening))],
                [node._replace(trips=1, body=tuple(rest)), later, *body[position + 1 :]],
            )
    return body, []


def _tidy(body: Iterable[Node], kept: Sequence[str], prefix: str) -> tuple[Node, ...]:
    """Labels the loops, drops those that are idle, and makes one instruction of a loop over adjacent rows."""
    result: list[Node] = []
    for node in body:
        if not isinstance(node, Loop):
            result.append(node)
        elif node.trips and (inner := _tidy(node.body, kept, prefix or node.label)):
            if len(inner) == 1 and isinstance(op := inner[0], Op) and _is_contiguous(op, node):
                fields = {name: _at(address, node.axis, 0) for name, address in op.fields.items()}
                result.append(Op(op.name, op.rows * node.trips, fields))
            elif node.trips == 1 and node.start == 0 and node.axis not in kept:
                result += inner
            else:
                role = "" if _multiplies(inner) or node.axis in (BLOCK, _REPEAT, BAND, BIT) else " moves"
                result.append(node._replace(body=inner, label=prefix + node.axis + role))
    return tuple(result)


def _at(address: Affine, axis: str, position: int) -> Affine:
    others = {name: stride for name, stride in address.strides.items() if name != axis}
    return Affine(address.base + position * address.strides.get(axis, 0), others)


def _is_contiguous(op: Op, loop: Loop) -> bool:
    steps = ((at.strides.get(loop.axis, 0), op.rows if name in _ROW_FIELDS else 0) for name, at in op.fields.items())
    fits = op.name != "mm" and loop.start == 0 and op.rows * loop.trips <= MAX_NR
    return fits and all(stride == wanted for stride, wanted in steps)
