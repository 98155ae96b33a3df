"""A captured graph with fixed shapes, and the padding and trimming of a call's tensors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy
import torch

from ..captured import Captured, is_random, op_name, origin_of
from ..meta_device import mixing_devices
from ..sizes import SYMBOLIC, Values, evaluator, expressions_in
from ..updates import update
from .capacities import LEAST_FOR_A_BATCH, LEAST_FOR_A_CACHE, Capacities, MustBeFixed, is_padded
from .from_sizes import varies_only_with_sizes
from .rewrite import is_number, number_of, rewritten
from .writer import Padded, Writer, padded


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
    """It serves every call that `fits`. Its inputs are those of `captured`, and then one from each of `made_inputs`.

    An input that it `appends` to, along an axis, has room for that. `fixed_by` names the nodes that needed a size to
    be fixed. All sizes are, if it is told of a node that was `refused` with padding. Unless it `rewrites`, it is the
    captured graph as it is.
    """

    def __init__(self, captured: Captured, leaves: Sequence[Any], rewrites: bool, refused: str | None = None) -> None:
        self._graph, self._sizes = captured.graph, captured.sizes
        self.appends: dict[int, int] = {}
        self.fixed_by = [refused] if refused else []
        self._shapes: dict[int, tuple[int, ...]] = {}  # of the inputs that are padded
        self.made_inputs: list[Any] = []
        self._results: dict[int, Any] = {}  # the axes of each that is padded, or a number's expression
        self._capacities = Capacities(captured.sizes, captured.sizes.values(leaves), ())
        fixed = set(captured.sizes.symbols.values() if refused else ())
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
        return self._capacities.pads

    @property
    def varies(self) -> bool:
        """Whether it serves calls of several sizes."""
        return self.is_padded or bool(self.made_inputs)

    def fits(self, leaves: Sequence[Any]) -> bool:
        return bool(self._fits(self.values(leaves)))

    def of(self, captured: Captured) -> "Rewritten | Captured":
        """With the weights of a capture that has the same graph."""
        return captured if self._graph is captured.graph else Rewritten(self._graph, captured)

    def values(self, leaves: Sequence[Any]) -> Values:
        return self._sizes.values(leaves)

    def padded(self, position: int, array: np.ndarray) -> np.ndarray:
        return padded(array, self._shapes.get(position, array.shape))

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
        self.appends = {at: appends[node][0] for node, at in positions.items() if at is not None and node in appends}
        changed = {*appends, *(placeholders[at] for at in captured.changed.values())}
        self._shapes, self._results = {}, {}
        new: dict[torch.fx.Node, Any] = {}
        for node in old.nodes:
            w.meta, self._at = {**node.meta, "origin": origin_of(node)}, node.name
            if node.op == "placeholder":
                varies_only_with_sizes(w, node)
                new[node] = self._placeholder(w, node, positions[node], appends.get(node), node in changed)
            elif node.op == "output":
                results = [new[each] if isinstance(each, torch.fx.Node) else each for each in node.args[0]]
                w.graph.output(tuple(self._output(*each) for each in enumerate(results)))
            else:
                new[node] = rewritten(w, node, new)
        self._graph, self.made_inputs = w.graph, w.made_inputs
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
            return number_of(w, value) if isinstance(value, SYMBOLIC) else made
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
    readers = [each for each in node.users if expressions_in(each.meta.get("val")) and not is_number(each)]
    if len(readers) != 1 or op_name(readers[0]) not in ("cat", "concat") or not node.meta["val"].is_floating_point():
        return None
    (joined,), (first, *others) = readers, readers[0].args[0]
    if node.meta["val"].dim() != joined.meta["val"].dim():
        return None
    dim = (joined.args[1] if joined.args[1:] else joined.kwargs.get("dim", 0)) % joined.meta["val"].dim()
    is_alone = all(each is joined or is_number(each) or op_name(each).startswith("_assert") for each in node.users)
    is_returned = any(each.op == "output" for each in joined.users)
    is_alike = first is node and others and node not in others and joined.meta["val"].dtype == node.meta["val"].dtype
    if not (is_alone and is_returned and is_alike and is_padded(w.axes_of(node.meta["val"])[dim])):
        return None
    return dim, w.capacities.expression(joined.meta["val"].shape[dim])


def _choose_least(capacities: Capacities, examples: Sequence[torch.Tensor], appends: dict[torch.fx.Node, Any]) -> None:
    """Padding a batch of matrices costs most. A cache grows at each call, and so does any mask of its length."""
    firsts = {capacities.expression(x.shape[0]) for x in examples if x.dim() > 2}
    batches = firsts & capacities.leading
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
