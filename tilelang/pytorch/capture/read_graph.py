"""Turns torch's graph into ours. What depends only on weights is computed here, once."""

import operator
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from ...errors import CompileError
from ...ir.numbers import is_number_format
from ...ops.operands import Operand
from ...tensors import as_array, host_dtype, to_torch
from ..graph.nodes import Input, InTorch, Node, OnHost, Origin, Rearrange, Refused, State, constant
from ..graph.on_host import counted, with_dtype
from ..graph.updates import add_places, add_update, with_kept_states
from . import aten
from .aten import RULES
from .aten.rules import Context, OtherForm
from .captured import READ_ONLY_THE_SHAPE, Captured, is_random, op_name, origin_of
from .joint import Joint
from .library_ops import body_of
from .meta_device import folded, stand_in
from .padding import Rewritten
from .updates import update
from .user_kernels import LAUNCH
from .weight_names import UNNAMED, WeightNames

_DEEPEST_DECOMPOSITION = 8
_UNINITIALISED = ("empty", "empty_like", "empty_permuted", "empty_strided", "new_empty")
_COUNTING = {"add": "add", "sub": "subtract", "mul": "multiply", "remainder": "remainder"}  # by NumPy's names


class GraphReader:
    """`refusals` gains each node that has no mapping. Those, and the ones already in it, become `InTorch` nodes.

    `outputs` holds a `Node` for each tensor that the model returns, and any other result as it is. For a tensor
    that stays on the device it holds an `Updated`, and at its end the nodes which that names.
    """

    def __init__(
        self,
        captured: Captured | Rewritten | Joint,
        leaves: Sequence[Any],
        refusals: dict[Origin, str],
        names: WeightNames = UNNAMED,
    ) -> None:
        self._context, self._refusals = Context(), refusals
        self._constants: dict[int, tuple[torch.Tensor, Node]] = {}
        self.order: list[Origin] = []
        self.split = 0
        self.elsewhere = names.elsewhere
        self._made_of: dict[int, tuple[torch.Tensor, tuple[Origin, ...]]] = {}  # the named weights in each constant
        self._counters: set[Node] = set()
        self._places: dict[Any, Node] = {}
        values: dict[torch.fx.Node, Any] = {}
        arguments = iter(captured.arguments(leaves))
        for node in captured.graph.nodes:
            origin = origin_of(node)
            self.order += [] if origin in self.order[-2:] else [origin]
            self._context.origins = (origin,)
            if node.op == "placeholder":
                value, position = next(arguments)
                values[node] = value if position is None else self._input(node, value, position)
                if id(value) in names.read:
                    self._made_of[id(value)] = value, tuple(Origin(name, "weight") for name in names.read[id(value)])
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(captured.graph.owning_module)
            elif node.op == "output":
                results = torch.fx.map_arg(node.args[0], values.__getitem__)
                self.outputs = with_kept_states([self._node(x) if isinstance(x, torch.Tensor) else x for x in results])
            else:
                values[node] = self._mapped_or_in_torch(node, origin, values)

    def _input(self, node: torch.fx.Node, value: torch.Tensor, position: int) -> Node:
        if not is_number_format(host_dtype(value)):
            raise CompileError(f"the input {node.name} has dtype {host_dtype(value)}, which no kernel can take")
        op = State(position) if node.meta.get("is_state") else Input(position)
        made = self._context.add(op, (), value.shape, host_dtype(value))
        if node.meta.get("is_counter"):
            self._counters.add(made)
        return made

    def _as_node(self, value: Any) -> Node:
        return value if isinstance(value, Node) else self._node(torch.as_tensor(value))

    def _update(self, x: Any, axis: int, indices: Any, source: Any, length: Any, count: Any, counts_back: bool) -> Node:
        key = self._as_node(indices), length, count, counts_back
        if key not in self._places:
            self._places[key] = add_places(
                self._context, key[0], self._as_node(length), self._as_node(count), counts_back
            )
        return add_update(self._context, self._as_node(x), axis, self._places[key], self._as_node(source))

    def _count(self, name: str, args: Sequence[Any], result: Operand) -> Node:
        """The host keeps count of positions, as it must check them before the device writes there."""
        numbers = [each if isinstance(each, int) else None for each in args]
        step = OnHost(partial(counted, _COUNTING[name], numbers, result.dtype), "count positions")
        inputs = [self._as_node(each) for each in args if not isinstance(each, int)]
        made = self._context.add(step, inputs, result.shape, result.dtype)
        self._counters.add(made)
        return made

    def _converted(self, x: Node, result: Operand) -> Node:
        step = OnHost(partial(with_dtype, result.dtype), "convert an input's dtype")
        return self._context.add(step, [x], result.shape, result.dtype)

    def _node(self, tensor: torch.Tensor) -> Node:
        if id(tensor) not in self._constants:
            self._constants[id(tensor)] = tensor, constant(_array(tensor), self._weights_in(tensor))
        return self._constants[id(tensor)][1]

    def _weights_in(self, tensors: Any) -> tuple[Origin, ...]:
        known = (self._made_of[id(each)][1] for each in pytree.tree_leaves(tensors) if id(each) in self._made_of)
        return tuple(dict.fromkeys(origin for origins in known for origin in origins))

    def _mapped_or_in_torch(self, node: torch.fx.Node, origin: Origin, values: Mapping[torch.fx.Node, Any]) -> Any:
        if origin not in self._refusals:
            try:
                return self._call(node, values, 0)
            except Refused as reason:
                self._refusals[origin] = str(reason)
        self._context.origins = (origin,)
        try:
            return self._by_torch(node, torch.fx.map_arg((node.args, node.kwargs), values.__getitem__), InTorch)
        except Refused as reason:
            where = f" at {origin.source}" if origin.source else ""
            raise CompileError(
                f"{origin.name} ({origin.op}{where}) cannot be compiled, or run in torch: {reason}"
            ) from None

    def _call(self, node: torch.fx.Node, values: Mapping[torch.fx.Node, Any], depth: int) -> Any:
        args, kwargs = call = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
        name, inputs = op_name(node), [each for each in pytree.tree_leaves(call) if isinstance(each, Node)]
        if name.startswith("_assert_tensor_metadata"):
            return None
        if node.target is operator.getitem:
            return args[0][args[1]]
        if is_random(node) and name not in RULES:
            raise Refused("it draws random numbers")
        if name in READ_ONLY_THE_SHAPE and isinstance(args[0], Node):
            args, inputs = (torch.empty(args[0].shape, dtype=getattr(torch, args[0].dtype)), *args[1:]), inputs[1:]
        if name in _UNINITIALISED and not inputs:  # its contents would differ from one capture to the next
            self._context.uninitialised.add(self._node(blank := torch.zeros_like(folded(node.target, args, kwargs))))
            return blank
        if not inputs and not is_random(node) and name != LAUNCH:
            with torch.no_grad():
                made = folded(node.target, args, kwargs)
            if weights := self._weights_in(call):
                self._made_of |= {id(x): (x, weights) for x in pytree.tree_leaves(made) if isinstance(x, torch.Tensor)}
            return made
        result = _described(node.meta.get("val"))
        if node.target is update:
            return self._update(*args)
        is_counting = name in _COUNTING and len(args) == 2 and not kwargs and result.dtype in ("int32", "int64")
        if is_counting and self._counters.issuperset(inputs):
            return self._count(name, args, result)
        is_on_host = all(each.is_on_host for each in inputs)
        if name in aten.CONVERSIONS and is_on_host and result.dtype != inputs[0].dtype:
            return self._converted(self._as_node(args[0]), result)
        is_rearranged = name in aten.REARRANGEMENTS and len(inputs) == 1 and inputs[0] is args[0]
        if is_rearranged and is_on_host:
            return self._by_torch(node, call, Rearrange)
        if name in RULES:
            self._context.is_only_reader = all(len(each.users) == 1 for each in node.all_input_nodes[:1])
            self._context.first_tensor = next((each.meta.get("val") for each in node.all_input_nodes), None)
            own = pytree.tree_map_only(torch.Tensor, self._node, (list(args), dict(kwargs)))
            with suppress(OtherForm):
                return _checked(RULES[name].apply(node.target, self._context, result, *own), result, node)
        if name in aten.SEPARABLE and isinstance(args[0], Node):
            return aten.resampled(node.target, self._context, result, *args, **kwargs)
        if is_rearranged:
            return self._by_torch(node, call, Rearrange)
        made = self._decomposed(node, values, depth)
        return _checked(made, result, node) if isinstance(made, Node) else made

    def _decomposed(self, node: torch.fx.Node, values: Mapping[torch.fx.Node, Any], depth: int) -> Any:
        """Maps the simpler ops that torch gives for this one."""
        refusal = Refused(f"there is no kernel for {node.target}")
        if depth > _DEEPEST_DECOMPOSITION or not isinstance(node.target, torch._ops.OpOverload):
            raise refusal
        sources = node.all_input_nodes

        def simpler(*tensors: Any) -> Any:
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), dict(zip(sources, tensors, strict=True)).get)
            return (body_of(node.target, args, kwargs) or aten.decomposition_of(node.target))(*args, **kwargs)

        try:
            with torch.no_grad():
                graph = _traced(simpler, [each.meta["val"] for each in sources])
        except Exception:  # a decomposition may decline, or need the values
            raise refusal from None
        graph.eliminate_dead_code()
        inner = dict(zip(graph.find_nodes(op="placeholder"), (values[each] for each in sources), strict=True))
        for each in graph.nodes:
            if each.op == "get_attr":
                inner[each] = operator.attrgetter(each.target)(graph.owning_module)
            elif each.op == "call_function":
                if each.target is node.target and not aten.has_own_decomposition(node.target):
                    raise refusal
                inner[each] = self._call(each, inner, depth + 1)
        return torch.fx.map_arg(graph.output_node().args[0], inner.__getitem__)

    def _by_torch(self, node: torch.fx.Node, call: Any, op: Callable[[Any], Any]) -> Any:
        """Nodes that have torch's own op make each of its results."""
        leaves, structure = pytree.tree_flatten(pytree.tree_map(stand_in, call))
        inputs, result = [each for each in leaves if isinstance(each, Node)], _described(node.meta.get("val"))
        target, draws, drawn = node.target, is_random(node), threading.local()
        if op_name(node).startswith("as_strided") and not _starts_its_storage(node.args[0].meta["val"]):
            raise Refused("it reads the memory behind a view")
        orders = [None] * len(inputs)
        if draws:  # which random number an element gets depends on its place in memory
            sources = zip(pytree.tree_leaves((node.args, node.kwargs)), leaves, strict=True)
            orders = [source.meta["val"].dim_order() for source, x in sources if isinstance(x, Node)]

        def run(index: int | None, *arrays: np.ndarray) -> np.ndarray:
            if draws and index:  # all its results come from one draw
                return _array(drawn.results[index])
            tensors = map(_laid_out, arrays, orders)
            args, kwargs = pytree.tree_unflatten(
                [next(tensors) if isinstance(x, Node) else x for x in leaves], structure
            )
            with torch.no_grad():
                made = target(*args, **kwargs)
            if draws:
                drawn.results = made
            return _array(made if index is None else made[index])

        def made_by(index: int | None, own: Operand) -> Node:
            earlier = self._context.latest_random if draws else []
            made = self._context.add(op(partial(run, index)), [*inputs, *earlier], own.shape, own.dtype)
            if draws:
                self._context.latest_random = [made]
            return made

        if isinstance(result, list):
            return [own and made_by(index, own) for index, own in enumerate(result)]
        return made_by(None, result)


def _traced(function: Callable[..., Any], examples: Sequence[Any]) -> torch.fx.Graph:
    """Without changes in place."""
    module = make_fx(function, tracing_mode="fake")(*examples)
    if any(isinstance(x.target, torch._ops.OpOverload) and x.target._schema.is_mutable for x in module.graph.nodes):
        module = make_fx(torch.func.functionalize(module), tracing_mode="fake")(*examples)
    return module.graph


def _starts_its_storage(tensor: torch.Tensor) -> bool:
    return tensor.is_contiguous() and not tensor.storage_offset()


def _laid_out(array: np.ndarray, order: Sequence[int] | None) -> torch.Tensor:
    """A copy whose axes lie in memory in this order, the outermost first."""
    order = order or range(array.ndim)
    return to_torch(np.array(array.transpose(order), order="C").transpose(np.argsort(order)))


def _array(tensor: torch.Tensor) -> np.ndarray:
    if not is_number_format(host_dtype(tensor)):
        raise Refused(f"it has a tensor of {host_dtype(tensor)}")
    try:
        return as_array(stand_in(tensor))
    except ValueError as error:
        raise CompileError(f"a tensor of the model {error}") from None


def _described(value: Any) -> Any:
    if isinstance(value, tuple | list):
        return [None if each is None else _described(each) for each in value]
    if not isinstance(value, torch.Tensor):
        raise Refused("it makes a Python value out of a tensor's contents")
    if value.device.type not in ("cpu", "meta") or value.layout != torch.strided:
        raise Refused("its result is not a dense tensor on the CPU")
    if not all(isinstance(size, int) for size in value.shape):
        raise Refused("the shape of its result depends on a tensor's contents")
    if not is_number_format(host_dtype(value)):
        raise Refused(f"it makes a tensor of {host_dtype(value)}")
    return Operand(tuple(value.shape), host_dtype(value))


def _checked(made: Any, result: Any, node: torch.fx.Node) -> Any:
    """A rule leaves out the results that only training needs."""
    if not isinstance(result, list):
        if (made.shape, made.dtype) != (result.shape, result.dtype):
            raise Refused(f"there is no kernel for {node.target} with these arguments")
        return made
    made = made if isinstance(made, list) else [made]
    if any(user.args[1] >= len(made) for user in node.users if user.target is operator.getitem):
        raise OtherForm
    return [_checked(each, own, node) for each, own in zip(made, result, strict=False)]
