"""A captured graph with fixed shapes, and the padding and trimming of a call's tensors."""

import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch
from torch.utils import _pytree as pytree

from ..captured import Captured, is_random, op_name, origin_of
from ..meta_device import mixing_devices
from ..sizes import SYMBOLIC, Values, evaluator, expressions_in
from ..updates import update
from .capacities import LEAST_FOR_A_BATCH, LEAST_FOR_A_CACHE, Capacities, MustBeFixed, is_padded
from .rules import RULES, Call, pointwise
from .writer import Padded, Writer, tensors_in

_WRITING = ("copy", "fill", "index_copy", "index_put", "select_scatter", "slice_scatter")


@dataclass(frozen=True)
class Rewritten:
    """Reads like a `Captured`."""

    graph: torch.fx.Graph
    captured: Captured

    def arguments(self, leaves: Sequence[Any]) -> list[tuple[Any, int | None]]:
        """An input is there only for its shape and dtype."""
        placeholders, given = self.graph.find_nodes(op="placeholder"), self.captured.arguments(leaves)
        first = len(self.captured.inputs(leaves))
        given += [(None, first + number) for number in range(len(placeholders) - len(given))]
        pairs = zip(placeholders, given, strict=True)
        return [(x, None) if position is None else (node.meta["val"], position) for node, (x, position) in pairs]


class StaticGraph:
    """It serves every call that `fits`. Its inputs are those of `captured`, and then the `made_inputs`.

    An input that it `appends` to, along an axis, has room for that. `fixed_by` names the nodes that needed a size to
    be fixed. Unless it `rewrites`, it is the captured graph as it is.
    """

    def __init__(self, captured: Captured, leaves: Sequence[Any], rewrites: bool) -> None:
        self._graph, self._sizes = captured.graph, captured.sizes
        self.appends: dict[int, int] = {}
        self.fixed_by: list[str] = []
        self._shapes: dict[int, tuple[int, ...]] = {}  # of the inputs that are padded
        self._made_inputs: list[Any] = []
        self._results: dict[int, Any] = {}  # the axes of each that is padded, or a number's expression
        self._capacities = Capacities(captured.sizes, captured.sizes.values(leaves), ())
        fixed: set[Any] = set()
        while rewrites and (captured.changed or captured.sizes.symbols) and captured.sizes.are_known:
            self._capacities = Capacities(captured.sizes, self._capacities.values, fixed)
            try:
                with mixing_devices():
                    self._write(captured, leaves)
                break
            except MustBeFixed as need:
                assert need.symbols - fixed
                fixed |= need.symbols
                self.fixed_by.append(self._at)
        self._fits = self._capacities.test()

    @property
    def is_padded(self) -> bool:
        return bool(self._capacities.chosen)

    def fits(self, leaves: Sequence[Any]) -> bool:
        return bool(self._fits(self.values(leaves)))

    def of(self, captured: Captured) -> "Rewritten | Captured":
        """With the weights of a capture that has the same graph."""
        return captured if self._graph is captured.graph else Rewritten(self._graph, captured)

    def values(self, leaves: Sequence[Any]) -> Values:
        return self._sizes.values(leaves)

    def made_inputs(self, values: Values) -> list[np.ndarray]:
        return [make(values) for make in self._made_inputs]

    def padded(self, position: int, array: np.ndarray) -> np.ndarray:
        if (shape := self._shapes.get(position, array.shape)) == array.shape:
            return array
        padded = np.zeros(shape, array.dtype)
        padded[tuple(map(slice, array.shape))] = array
        return padded

    def trimmed(self, index: int, result: Any, values: Values) -> Any:
        """The output at `index` as the caller gets it."""
        if (axes := self._results.get(index)) is None:
            return result
        if isinstance(axes, sympy.Basic):
            return evaluator(axes)(values)
        sizes = [[evaluator(size)(values) for size in axis] for axis in axes]
        whole = result.reshape([self._capacities.of(size) for axis in axes for size in axis])
        kept = whole[tuple(slice(size) for axis in sizes for size in axis)]
        return np.array(kept, order="C").reshape([math.prod(axis) for axis in sizes])

    def _write(self, captured: Captured, leaves: Sequence[Any]) -> None:
        old, capacities = captured.graph, self._capacities
        examples = [x for node in old.nodes if isinstance(x := node.meta.get("val"), torch.Tensor)]
        w = Writer(capacities, next(x.fake_mode for x in examples if hasattr(x, "fake_mode")))
        placeholders = old.find_nodes(op="placeholder")
        positions = dict(zip(placeholders, (at for _, at in captured.arguments(leaves)), strict=True))
        appends = {node: found for node in placeholders if positions[node] is not None and (found := _append(w, node))}
        _choose_least(capacities, examples, appends)
        self.appends = {positions[node]: dim for node, (dim, _) in appends.items()}
        changed = {*appends, *(placeholders[at] for at in captured.changed.values())}
        self._shapes, self._results = {}, {}
        new: dict[torch.fx.Node, Any] = {}
        for node in old.nodes:
            w.meta, self._at = {**node.meta, "origin": origin_of(node)}, node.name
            if node.op == "placeholder":
                new[node] = self._placeholder(w, node, positions[node], appends.get(node), node in changed)
            elif node.op == "output":
                results = [new[each] if isinstance(each, torch.fx.Node) else each for each in node.args[0]]
                w.graph.output(tuple(self._output(*each) for each in enumerate(results)))
            else:
                new[node] = _rewritten(w, node, new)
        self._graph, self._made_inputs = w.graph, w.made_inputs
        w.graph.owning_module = old.owning_module
        w.graph.eliminate_dead_code(lambda node: node.op in ("placeholder", "output") or is_random(node))
        for node in w.graph.output_node().all_input_nodes:
            first = node
            while first.target is update:
                first = first.args[0]
            if first is not node and first.meta.get("is_changed") and first.meta["val"].is_floating_point():
                first.meta["is_state"] = True

    def _placeholder(self, w: Writer, node: torch.fx.Node, position: int | None, append: Any, is_changed: bool) -> Any:
        value = node.meta.get("val")
        if not isinstance(value, torch.Tensor):
            made = w.graph.node_copy(node)
            return _number(w, value) if isinstance(value, SYMBOLIC) else made
        axes = w.axes_of(value)
        if position is None or not expressions_in(value):
            made = w.graph.node_copy(node)
        else:
            room = [(append[1],) if append and dim == append[0] else axis for dim, axis in enumerate(axes)]
            self._shapes[position] = tuple(w.capacities.shape(room))
            made = w.placeholder(node.name, self._shapes[position], value.dtype)
        is_integer = value.dtype in (torch.int32, torch.int64)
        is_counter = is_integer and (not axes or (is_changed and not any(axes)))
        made.meta |= {"origin": origin_of(node), "is_changed": is_changed, "is_counter": is_counter}
        # A tensor that stays on the device has what earlier calls left in its padding.
        return Padded(made, axes, frozenset(() if is_changed else Padded(made, axes).sizes))

    def _output(self, index: int, result: Any) -> Any:
        if isinstance(result, sympy.Basic):
            self._results[index] = result
            return None
        if isinstance(result, Padded) and any(map(is_padded, result.axes)):
            self._results[index] = result.axes
        return result.node if isinstance(result, Padded) else result


def _append(w: Writer, node: torch.fx.Node) -> tuple[int, Any] | None:
    """The axis and the new size, if the graph only returns this input with more at its end, as it does a KV cache."""
    readers = [each for each in node.users if expressions_in(each.meta.get("val")) and not _is_number(each)]
    if len(readers) != 1 or op_name(readers[0]) not in ("cat", "concat") or not node.meta["val"].is_floating_point():
        return None
    (joined,), (first, *others) = readers, readers[0].args[0]
    if node.meta["val"].dim() != joined.meta["val"].dim():
        return None
    dim = (joined.args[1] if joined.args[1:] else joined.kwargs.get("dim", 0)) % joined.meta["val"].dim()
    is_alone = all(each is joined or _is_number(each) or op_name(each).startswith("_assert") for each in node.users)
    is_returned = any(each.op == "output" for each in joined.users)
    is_alike = first is node and others and node not in others and joined.meta["val"].dtype == node.meta["val"].dtype
    if not (is_alone and is_returned and is_alike and is_padded(w.axes_of(node.meta["val"])[dim])):
        return None
    return dim, w.capacities.expression(joined.meta["val"].shape[dim])


def _is_number(node: torch.fx.Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def _choose_least(capacities: Capacities, examples: Sequence[torch.Tensor], appends: dict[torch.fx.Node, Any]) -> None:
    """Padding a batch of matrices costs most. A cache grows at each call, and so does any mask of its length."""
    firsts = {capacities.expression(x.shape[0]) for x in examples if x.dim() > 2}
    batches = {size for size in firsts if size.is_Symbol}
    lengths = {capacities.value(total) for _, total in appends.values()}
    growing = {capacities.expression(node.meta["val"].shape[dim]) for node, (dim, _) in appends.items()}
    for symbol in {
        each for x in examples for size in expressions_in(x) for each in capacities.expression(size).free_symbols
    }:
        if any(symbol in size.free_symbols for size in growing):
            capacities.least[symbol] = LEAST_FOR_A_CACHE
        elif symbol in batches:
            capacities.least[symbol] = LEAST_FOR_A_BATCH
        elif capacities.value(symbol) in lengths:
            capacities.least[symbol] = LEAST_FOR_A_CACHE


def _number(w: Writer, value: Any) -> Any:
    expression = w.capacities.expression(value)
    return expression if expression.free_symbols else w.capacities.value(expression)


def _rewritten(w: Writer, node: torch.fx.Node, new: dict[torch.fx.Node, Any]) -> Any:
    value, name = node.meta.get("val"), op_name(node)
    if isinstance(value, SYMBOLIC):
        return _number(w, value)
    if _is_number(node) and name.startswith("sym_"):
        return value
    if name.startswith(("_assert_scalar", "_assert_tensor_metadata", "sym_constrain")):  # `Sizes` holds to these
        return None
    args, kwargs = pytree.tree_map_only(torch.fx.Node, new.__getitem__, (tuple(node.args), dict(node.kwargs)))
    if node.target is operator.getitem and isinstance(args[0], list):
        return args[0][args[1]]
    sizes = [each for each in pytree.tree_leaves((args, kwargs)) if isinstance(each, sympy.Basic)]
    sizes += [size for x in tensors_in((args, kwargs)) for size in x.sizes]
    if not sizes and name not in _WRITING:
        return _as_it_is(w, node, args, kwargs)
    is_pointwise = torch.Tag.pointwise in getattr(node.target, "tags", ()) and not is_random(node)
    if (rule := RULES.get(name, pointwise if is_pointwise else None)) is None:
        raise MustBeFixed(sizes)
    try:
        made = rule(w, Call(node.target, _by_name(node.target, args, kwargs), value))
    except MustBeFixed as need:
        raise need if need.symbols else MustBeFixed(sizes) from None
    except (AttributeError, RuntimeError, TypeError):  # torch has no such form of the operator
        if not sizes:
            raise
        raise MustBeFixed(sizes) from None
    for own, old in zip(tensors_in(made), pytree.tree_leaves(value), strict=True):
        if (list(own.node.meta["val"].shape), own.dtype) != (w.capacities.shape(own.axes), old.dtype):
            raise MustBeFixed(sizes)
    return made


def _as_it_is(w: Writer, node: torch.fx.Node, args: Any, kwargs: Any) -> Any:
    value = node.meta.get("val")
    if expressions_in(value):  # its sizes have been fixed
        made = w.call(node.target, *args, **kwargs)
    else:
        plain = pytree.tree_map_only(Padded, lambda x: x.node, (args, kwargs))
        made = w.graph.create_node(node.op, node.target, *plain)
        made.meta = w.meta
    if not isinstance(value, torch.Tensor):
        return made
    x = Padded(made, w.axes_of(made.meta["val"]))
    return _with_counts(x, node, args)


def _with_counts(x: Padded, node: torch.fx.Node, args: Any) -> Padded:
    if node.target is torch.ops.aten.arange.default and not x.dtype.is_floating_point:
        return Padded(x.node, x.axes, counts=sympy.Integer(args[0]))
    if op_name(node) in ("unsqueeze", "view", "reshape", "expand", "alias", "slice"):
        return Padded(x.node, x.axes, counts=args[0].counts)
    return x


def _by_name(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = target._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    return {x.name: given.get(x.name, x.default_value) for x in declared if x.name in given or not x.kwarg_only}
