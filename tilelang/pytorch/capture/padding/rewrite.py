"""Writes one node of a captured graph into the padded one."""

import operator
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import sympy
import torch
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from ..captured import is_random, op_name
from ..sizes import SYMBOLIC, expressions_in
from .capacities import MustBeFixed
from .from_sizes import made_by_the_host, varies_only_with_sizes
from .rules import RULES, Call, pointwise, shifted
from .writer import Padded, Writer, tensors_in

# These have their rules even where nothing is padded, as they may write to a tensor that stays on the device.
_WRITING = ("copy", "fill", "index_copy", "index_put", "select_scatter", "slice_scatter")


def is_number(node: torch.fx.Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def number_of(w: Writer, value: Any) -> Any:
    expression = w.capacities.expression(value)
    return expression if expression.free_symbols else w.capacities.value(expression)


def rewritten(w: Writer, node: torch.fx.Node, new: dict[torch.fx.Node, Any]) -> Any:
    """`new` has what the earlier nodes have become."""
    value, operands = node.meta.get("val"), tensors_in([new[each] for each in node.all_input_nodes])
    if not (varies_only_with_sizes(w, node) and isinstance(value, torch.Tensor)):
        return _rewritten(w, node, new)
    is_rounded = not value.dtype.is_floating_point and any(x.dtype.is_floating_point for x in operands)
    if not (is_rounded or any(x.node.meta.get("is_from_sizes") for x in operands)):
        with suppress(MustBeFixed):
            return _rewritten(w, node, new)
    return made_by_the_host(w, node)


def _rewritten(w: Writer, node: torch.fx.Node, new: dict[torch.fx.Node, Any]) -> Any:
    value, name = node.meta.get("val"), op_name(node)
    if isinstance(value, SYMBOLIC):
        return number_of(w, value)
    if is_number(node) and name.startswith("sym_"):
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
    rule = RULES.get(name, pointwise if is_pointwise else None)
    if not rule and (is_random(node) or not getattr(node.target, "_can_decompose", bool)()):
        raise MustBeFixed(sizes)
    try:
        call = Call(node.target, _by_name(node.target, args, kwargs), value)
        made = rule(w, call) if rule else _decomposed(w, node, new)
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


def _decomposed(w: Writer, node: torch.fx.Node, new: dict[torch.fx.Node, Any]) -> Any:
    """For an operator that torch itself writes with others. It raises a `RuntimeError` if those depend on the sizes."""
    sources = node.all_input_nodes

    def simpler(*values: Any) -> Any:
        args, kwargs = torch.fx.map_arg((node.args, node.kwargs), dict(zip(sources, values, strict=True)).get)
        return node.target.decompose(*args, **kwargs)

    with w.fake_mode, w.fake_mode.shape_env.error_on_new_guards(), torch.no_grad():
        graph = make_fx(simpler)(*(each.meta["val"] for each in sources)).graph
    inner = dict(zip(graph.find_nodes(op="placeholder"), (new[each] for each in sources), strict=True))
    for each in graph.nodes:
        if each.op == "get_attr" or each.target is node.target or _is_mutable(each.target):
            raise MustBeFixed(())
        if each.op == "call_function":
            w.meta = w.meta | {"val": each.meta.get("val")}
            inner[each] = rewritten(w, each, inner)
    made = torch.fx.map_arg(graph.output_node().args[0], inner.__getitem__)
    return made if isinstance(made, Padded) else list(made)


def _is_mutable(target: Any) -> bool:
    return hasattr(target, "_schema") and target._schema.is_mutable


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
        return Padded(x.node, x.axes, counts=args[0].counts, start=args[0].start)
    is_sum = op_name(node) == "add" and len(args) == 2 and not node.kwargs
    return shifted(args[0], x, args[1]) if is_sum and isinstance(args[0], Padded) else x


def _by_name(target: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> dict[str, Any]:
    declared = target._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    return {x.name: given.get(x.name, x.default_value) for x in declared if x.name in given or not x.kwarg_only}
