"""Divides each formula between the device and the host.

Needs verified formulas. Leaves layer IR in which the mapper has a program for every layer. A value becomes
one layer if it can. If not, a part is computed first and read back, or a sum is cut into partial sums.
"""

from collections.abc import Mapping
from dataclasses import replace

from tvm import tirx

from tilelang.errors import CompileError
from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr, Load, Module, PrimFunc, Span, Stmt, Var
from tilelang.ir.scalar_ops import if_then_else

from ..formulas.formula import Formula, formulas_of
from ..mapper.task import Product, Recipe
from ..mapper.tiling import Unmappable, map_layer
from ..target import Settings
from . import values
from .analyse import Analysis
from .layer import Layer, host_step
from .operands import Geometry, Matrix
from .registers import Accumulator
from .requantise import Requantisation
from .values import INT8, INT32, Clamp, Dot, Linear, Value, View, Wrap, clamp, linear

_PARTIAL_SUMS = "add int32 partial sums"


@nodes.function_pass
def plan_layers(func: PrimFunc, mod: Module) -> PrimFunc:
    planner = _Planner(Settings.of(mod), {param.name for param in func.params})
    for formula in formulas_of(func):
        planner.plan(formula)
    return nodes.with_body(func, nodes.seq([*nodes.find(func.body, tirx.AllocBuffer), *planner.steps]))


class _Planner:
    def __init__(self, settings: Settings, taken_names: set[str]) -> None:
        self.settings, self.parameters, self.names = settings, taken_names, set(taken_names)
        self.steps: list[Stmt] = []
        self.extents: dict[Var, int] = {}
        self.stored: dict[Value, View] = {}
        self.settled: dict[Value, Value] = {}
        self.unclamped: dict[Value, Value] = {}
        self.centred: set[Value] = set()
        self.obstacles: dict[str, None] = {}
        self.span: Span | None = None

    def plan(self, formula: Formula) -> None:
        self.extents, self.span, self.obstacles = dict(formula.axes), formula.span, {}
        value = Analysis(self.extents, self.in_memory, self.requantise, formula.span).value(formula.value)
        result = nodes.cast(self.compute(value).expr, nodes.dtype_of(formula.target))
        self.steps.append(host_step("", replace(formula, value=result).to_stmt()))

    # Host steps

    def buffer(self, role: str, shape: list[int], dtype: str) -> Buffer:
        name = next(name for n in range(len(self.names) + 1) if (name := f"{role}_{n}") not in self.names)
        self.names.add(name)
        self.steps.append(tirx.AllocBuffer(buffer := nodes.buffer(name, shape, dtype)))
        return buffer

    def fill(self, role: str, axes: Mapping[Var, int], element: Expr, work: str) -> Load:
        target = nodes.load(self.buffer(role, list(axes.values()), nodes.dtype_of(element)), axes)
        self.steps.append(host_step(work, Formula(axes, target, element, None, self.span).to_stmt()))
        return target

    def axes_of(self, used: set[Var]) -> dict[Var, int]:
        return {axis: extent for axis, extent in self.extents.items() if axis in used}

    def by_host(self, role: str, element: Expr, bounds: values.Bounds, work: str) -> View:
        view = View(self.fill(role, self.axes_of(values.variables(element)), element, work), bounds)
        self.stored[view] = view
        return view

    def requantise(self, step: Requantisation, source: Value) -> View:
        result = nodes.cast(self.compute(source, step.spare_bits).expr, nodes.dtype_of(step.hole))
        element = nodes.substitute(step.result, {step.hole: result})
        bounds = step.bounds(source.bounds)
        if not bounds.within(INT32):
            message = f"TinyTPU computes in int32, which may not hold this {nodes.dtype_of(element)} value"
            raise CompileError(message, self.span, "clamp it, or cast it to int32")
        return self.by_host("requantised", element, bounds, "requantise: scale, shift and clamp a result")

    def gather(self, matrix: Matrix) -> Buffer:
        sources = dict.fromkeys(load.source.name for load in nodes.find(matrix.element, Load))
        data = " and ".join(name for name in sources if name in self.parameters) or "an earlier result"
        role = "activations" if matrix.operand.store == "vr" else "weights"
        if not sources:
            work = "write constants beside the operands"
        elif matrix.has_digits:
            work = f"split {data} into int8 digits"
        else:
            work = "" if matrix.is_as_stored() else f"rearrange {data} into a matrix of {role}"
        return self.fill(role, matrix.axes, matrix.element, work).source

    # Layers

    def in_memory(self, value: Value) -> View:
        return value if isinstance(value, View) else self.compute(value)

    def compute(self, value: Value, spare_bits: int = 0) -> View:
        """Has the device compute `value`. Its lowest `spare_bits` may come back as zeros."""
        bounds = value.bounds
        is_off_centre = bounds.is_byte_wide and not (bounds.within(INT8) or isinstance(value, Wrap))
        if is_off_centre and value not in self.stored and value not in self.centred:
            # If the centred value needs this one in memory after all, it is read out bit by bit.
            self.centred.add(value)
            offset = bounds.low - INT8.low
            byte = self.compute(values.shifted(value, -offset))
            element = tirx.Add(byte.expr, values.constant(offset).expr)
            self.stored[value] = self.by_host("offset", element, bounds, "requantise: add back a zero point")
        while value not in self.stored:
            try:
                view = self.launch(value, spare_bits)
            except Unmappable as refusal:
                self.obstacles.update(dict.fromkeys(refusal.args))
                self.make_simpler(value)
            else:
                if spare_bits:
                    return view
                self.stored[value] = view
        return self.stored[value]

    def launch(self, value: Value, spare_bits: int) -> View:
        bounds, accumulator = value.bounds, Accumulator(self.settle)
        if bounds.within(INT8) and not isinstance(value, Wrap):
            passes, bits = 1, INT8.bits
            result = accumulator.compute(self.before_store(value))
        else:
            bits = bounds.bits
            passes = max(bits - spare_bits, 2)
            result = accumulator.compute(value.source if isinstance(value, Wrap) else value, 2 ** (32 - bits))
        real, runs = accumulator.finish(result)
        chains = [(real[register], part) for register, chain in accumulator.chains.values() for part in chain]
        dots = [part for _, part in chains if isinstance(part, Dot)]
        for dot in dots:
            if dot.axis is None:
                message = "TinyTPU has no elementwise product of two tensors: it multiplies only inside a sum"
                raise CompileError(message, dot.span, "use T.gemm, or scale by a constant")
        lanes = self.settings.build.T
        geometry = Geometry(self.axes_of(values.free_axes(value)), dots, lanes)
        pairs = [
            (*(geometry.of_dot(part) if isinstance(part, Dot) else geometry.of_half(*part)), register)
            for register, part in sorted(chains, key=lambda chain: -getattr(chain[1], "depth", 0))
        ]
        matrices: list[Matrix] = []

        def number(matrix: Matrix, is_scheduled: bool) -> int:
            # The scheduled product's operands are staged in a way of their own, so no other shares them.
            for position, earlier in enumerate(matrices):
                if not is_scheduled and position > 1 and earlier.is_same(matrix):
                    return position
            matrices.append(matrix)
            return len(matrices) - 1

        products = [Product(number(a, n == 0), number(b, n == 0), into) for n, (a, b, into) in enumerate(pairs)]
        store = "mvoutrelu" if self.stores_relu(value) else "mvout"
        recipe = Recipe(
            tuple(matrix.operand for matrix in matrices), tuple(products), runs, real[result], passes, store
        )
        shape = nodes.buffer("result", geometry.shape, "int32")
        layer = Layer(shape, (), recipe, bits, bounds.low < 0, dots[0].span if dots else self.span)
        map_layer(layer.task(lanes), self.settings)
        operands, output = tuple(map(self.gather, matrices)), self.buffer("result", geometry.shape, "int32")
        self.steps.append(replace(layer, result=output, operands=operands).to_stmt())
        # Leaving low bits out rounds down.
        low = bounds.low >> bits - passes << bits - passes if passes > 1 else bounds.low
        return View(nodes.load(output, geometry.index), bounds._replace(low=low))

    def stores_relu(self, value: Value) -> bool:
        is_relu = isinstance(value, Clamp) and value.bounds.low == 0 and value.bounds.within(INT8)
        return is_relu and self.settings.build.mvoutrelu

    def before_store(self, value: Value) -> Value:
        """What is left to compute of `value`, given that the store of an int8 result clamps."""
        if not isinstance(value, Clamp) or not value.bounds.within(INT8):
            return value
        if value not in self.unclamped:
            low, high = value.bounds
            low = INT32.low if low == INT8.low or self.stores_relu(value) else low
            rest = clamp(value.source, low, INT32.high if high == INT8.high else high)
            self.unclamped[value] = value if rest.bounds == value.bounds else rest
        return self.unclamped[value]

    def settle(self, value: Value, factor: int) -> Value:
        """`value`, as something that the accumulator can compute from what is in memory."""
        if value in self.stored or isinstance(value, Wrap):
            return self.compute(value)
        if not isinstance(value, Clamp):
            return value
        # One more launch of a single pass costs less than negating in the accumulator.
        if factor < 0 and value.bounds.is_byte_wide:
            return self.compute(value)
        if value not in self.settled:
            self.settled[value] = self.as_relus(value)
        return value if self.settled[value] is value else self.settle(self.settled[value], factor)

    def as_relus(self, value: Clamp) -> Value:
        source, (low, high) = value.source, value.bounds
        if high >= source.bounds.high and low == 0:
            return value
        if value.bounds.within(INT8) and high < source.bounds.high:
            # The store's own clamp is far cheaper than a negation in the accumulator.
            if high == INT8.high:
                return self.compute(value)
            if not source.bounds.within(INT8):
                return clamp(self.compute(clamp(source, *INT8)), low, high)
        return values.clamp_by_relus(value)

    # What does not fit one layer

    def make_simpler(self, value: Value) -> None:
        """Computes some part of `value` by itself, or else refuses it."""
        build, reasons = self.settings.build, "; ".join(self.obstacles)
        if self.settings.is_baseline:
            raise CompileError(
                f"the baseline mapping has no program for this: {reasons}", self.span, 'use mapping="search"'
            )
        pending = [each for each in self.pending(self.before_store(value)) if not isinstance(each, View)]
        longest = build.MAXDIM * build.WPR if self.settings.packs else build.MAXDIM
        too_long = [each for each in pending if isinstance(each, Dot) and each.depth > longest]
        inner = [each for each in pending if each is not value]
        if inner:
            self.compute(max(inner, key=lambda x: (x in too_long, x.bounds.within(INT8), len(self.pending(x)))))
        elif isinstance(value, Dot) and value.depth > build.T:
            # Half-full regions leave room for a larger tile, which repays reading out twice as often.
            most = min(longest // 2 if self.settings.packs else longest, -(-value.depth // 2))
            self.stored[value] = self.in_partial_sums(value, max(most, build.T))
        elif isinstance(value, Linear) and len(terms := value.terms) > 1:
            halves = linear(*terms[: len(terms) // 2]), linear(*terms[len(terms) // 2 :])
            a, b = (nodes.cast(self.compute(half).expr, "int32") for half in halves)
            self.stored[value] = self.by_host("sum", tirx.Add(a, b), value.bounds, _PARTIAL_SUMS)
        elif isinstance(value, Linear) and (factor := value.terms[0][0] % 2**32).bit_count() > 1:
            ones = [1 << bit for bit in range(32) if factor >> bit & 1]
            term, low = value.terms[0][1], sum(ones[: len(ones) // 2])
            a, b = (self.compute(linear((part, term))).expr for part in (low, factor - low))
            self.stored[value] = self.by_host("sum", tirx.Add(a, b), value.bounds, _PARTIAL_SUMS)
        else:
            raise CompileError(
                f"this TinyTPU has no program for even one word of this result: {reasons}",
                self.span,
                "use a build with a larger MAXDIM, QD or IMEM_SIZE, or clamp the result to int8",
            )

    def pending(self, value: Value) -> list[Value]:
        """The parts of `value` that are not yet in memory, with each clamp as the accumulator would do it."""
        found: dict[Value, None] = {}
        stack = [value]
        while stack:
            if (current := stack.pop()) not in found and current not in self.stored:
                found[current] = None
                settled = self.settled.get(current, current)
                stack += values.parts(current) if settled is current else [settled]
        return list(found)

    def in_partial_sums(self, dot: Dot, most: int) -> View:
        count = -(-dot.depth // most)
        depth = -(-dot.depth // count)
        depth += -depth % self.settings.build.T
        part = nodes.var("part")
        self.extents[part] = -(-dot.depth // depth)
        k = part * depth + dot.axis
        a, b = nodes.substitute([dot.activations, dot.weights], {dot.axis: k})
        b = if_then_else(k < dot.depth, b, nodes.const(0, "int8"))
        bounds = INT8.times(*INT8).times(depth).wrapped(INT32)
        partial = self.compute(Dot(a, b, dot.axis, depth, bounds, dot.span))
        axes = self.axes_of(values.free_axes(dot))
        total = self.fill("sum", axes, nodes.const(0), _PARTIAL_SUMS)
        add = Formula(axes, total, tirx.Add(total, partial.expr), None, self.span).to_stmt()
        self.steps.append(host_step(_PARTIAL_SUMS, nodes.loop(part, self.extents[part], add)))
        return View(total, dot.bounds)
