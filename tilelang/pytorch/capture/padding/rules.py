"""How each of torch's operators works on padded tensors. One that has no rule here needs its sizes fixed.

A rule is given the writer and a `Call`. It may mask the call's operands and then `run` it, or write other nodes.
"""

import math
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import sympy
import torch
from torch.utils import _pytree as pytree

from ..updates import update
from .capacities import Axis, MustBeFixed, axis_of, is_padded
from .writer import Padded, Writer, length_of, require_unpadded, tensors_in

aten = torch.ops.aten

_DIVIDING = ("div", "floor_divide", "fmod", "remainder")


@dataclass
class Call:
    """`arguments` are by their names in the schema, with SymPy's expressions for run-time numbers.

    `result` is the value in the old graph.
    """

    target: Any
    arguments: dict[str, Any]
    result: Any

    def __getitem__(self, name: str) -> Any:
        return self.arguments.get(name)

    @property
    def name(self) -> str:
        return str(self.target.overloadpacket.__name__)

    @property
    def x(self) -> Padded:
        return tensors_in(self.arguments)[0]

    def given(self, /, **arguments: Any) -> "Call":
        return replace(self, arguments=self.arguments | arguments)

    def with_x(self, x: Padded) -> "Call":
        return self.given(**{next(iter(self.arguments)): x})


Rule = Callable[[Writer, Call], Any]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register


def run(w: Writer, call: Call, axes: tuple[Axis, ...] | None = None) -> Any:
    """The operator as it is, which is right if no element of the padding reaches one that is not."""
    if numbers := [each for each in pytree.tree_leaves(call.arguments) if isinstance(each, sympy.Basic)]:
        raise MustBeFixed(numbers)
    keywords = {each.name for each in call.target._schema.arguments if each.kwarg_only}
    args = [value for name, value in call.arguments.items() if name not in keywords]
    for declared in call.target._schema.arguments[len(args) - 1 : 0 : -1]:
        if not (declared.has_default_value() and args[-1] == declared.default_value):
            break
        args.pop()
    node = w.call(call.target, *args, **{name: x for name, x in call.arguments.items() if name in keywords})
    if isinstance(call.result, torch.Tensor):
        return Padded(node, w.axes_of(call.result, tensors_in(call.arguments)) if axes is None else axes)
    parts = [w.call(operator.getitem, node, index) for index in range(len(call.result))]
    return [Padded(x, w.axes_of(own, tensors_in(call.arguments))) for x, own in zip(parts, call.result, strict=True)]


def _keeping(x: Padded, moved: Padded) -> Padded:
    """What is known of the elements of `x` holds wherever they are moved to."""
    zeros = frozenset(size for size in x.zeros if x.sizes.count(size) == moved.sizes.count(size))
    return replace(moved, zeros=zeros, counts=x.counts, start=x.start)


@rule("__and__ __or__ __xor__ __invert__ where masked_fill type_as rsub floor_divide isclose")
@rule("gelu silu mish elu selu celu relu6 leaky_relu hardtanh hardswish hardsigmoid softplus log_sigmoid prelu")
@rule("zeros_like ones_like full_like")
def pointwise(w: Writer, call: Call) -> Any:
    numbers = {name: w.number(x) for name, x in call.arguments.items() if isinstance(x, sympy.Basic)}
    if numbers.keys() - {"other", "value"}:
        raise MustBeFixed(call[name] for name in numbers)
    if numbers and call.target._overloadname.startswith("Scalar"):
        call = replace(
            call, target=getattr(call.target.overloadpacket, call.target._overloadname.replace("Scalar", "Tensor"))
        )
    if call.name in _DIVIDING and isinstance(call["other"], Padded) and not call.result.dtype.is_floating_point:
        call = call.given(other=w.filled(call["other"], range(call["other"].rank), 1))  # a zero would be an error
    made = run(w, call.given(**numbers))
    return shifted(call.x, made, call["other"]) if call.name == "add" and call["alpha"] in (None, 1) else made


def shifted(x: Padded, made: Padded, number: Any) -> Padded:
    """`made` is `x + number`."""
    is_integer = isinstance(number, int) or (isinstance(number, sympy.Basic) and number.is_integer)
    return replace(made, counts=x.counts, start=x.start + number) if is_integer else made


@rule("alias clone contiguous detach lift_fresh_copy permute transpose t unsqueeze squeeze to _to_copy")
def _move(w: Writer, call: Call) -> Any:
    made = _keeping(call.x, run(w, call))
    return made if made.dtype == call.x.dtype else replace(made, counts=None)


@rule("dropout feature_dropout alpha_dropout")
def _dropout(w: Writer, call: Call) -> Any:
    require_unpadded(call.x.axes if call["train"] and call["p"] else ())
    return _move(w, call)


@rule("tril triu")
def _triangle(w: Writer, call: Call) -> Any:
    for axis in call.x.axes[-2:]:
        length_of(axis)
    return run(w, call)


@rule("expand expand_as broadcast_to")
def _expand(w: Writer, call: Call) -> Any:
    axes = w.axes_of(call.result, tensors_in(call.arguments))
    return _keeping(call.x, w.broadcast(call.x, axes, call.x.dtype))


@rule("zeros ones full new_zeros new_ones new_full")
def _filled(w: Writer, call: Call) -> Any:
    axes = w.axes_of(call.result)
    return run(w, call.given(size=w.capacities.shape(axes)), axes)


@rule("arange")
def _arange(w: Writer, call: Call) -> Any:
    (axis,) = axes = w.axes_of(call.result)
    start, step = call["start"] or 0, call["step"] or 1
    if not all(sympy.sympify(each).is_integer for each in (start, step)) or isinstance(step, sympy.Basic):
        raise MustBeFixed(sympy.sympify(each) for each in (start, step, call["end"]))
    node = w.call(aten.arange.start_step, 0, w.capacities.shape(axes)[0] * step, step, dtype=call.result.dtype)
    node = node if start == 0 else w.call(aten.add.Tensor, node, w.number(start))
    return Padded(node, axes, counts=sympy.sympify(length_of(axis)) if step == 1 else None, start=start)


@rule("view _unsafe_view reshape view_as reshape_as flatten unflatten")
def _reshape(w: Writer, call: Call) -> Any:
    if call["dtype"]:
        raise MustBeFixed(call.x.sizes)
    sizes, axes = list(axis_of(size for axis in call.x.axes for size in axis)), []
    for wanted in map(w.capacities.expression, call.result.shape):
        taken = []
        while wanted != 1:
            if not sizes:
                raise MustBeFixed([wanted, *call.x.sizes])
            size = sizes.pop(0)
            if size.is_number:  # a constant may be cut in two
                part = sympy.gcd(size, wanted)
                sizes[:0], size = [size // part] if part != size else [], part
            wanted = sympy.cancel(wanted / size)
            if size == 1 or sympy.denom(wanted) != 1:
                raise MustBeFixed([wanted, *call.x.sizes])
            taken.append(size)
        axes.append(axis_of(taken))
    return _keeping(call.x, Padded(w.call(aten.reshape.default, call.x, w.capacities.shape(axes)), tuple(axes)))


def _dims(call: Call) -> list[int]:
    """Those that it works along."""
    dims = next((call[name] for name in ("dim", "dims") if call[name] not in (None, [])), range(call.x.rank))
    return [each % max(call.x.rank, 1) for each in ([dims] if isinstance(dims, int) else dims)][: call.x.rank]


@rule("var_mean topk sort split split_with_sizes chunk unbind roll glu")
def _along_unpadded(w: Writer, call: Call) -> Any:
    require_unpadded(call.x.axes[dim] for dim in _dims(call))
    return run(w, call)


@rule("cumsum cumprod")
def _scan(w: Writer, call: Call) -> Any:
    for dim in _dims(call):
        length_of(call.x.axes[dim])
    return run(w, call)


@rule("sum any all amax amin max min argmax argmin softmax _softmax _safe_softmax log_softmax _log_softmax logsumexp")
def _reduce(w: Writer, call: Call) -> Any:
    x, dims = call.x, _dims(call)
    if call["other"] is not None:
        return pointwise(w, call)
    if call.name in ("max", "min", "argmax", "argmin"):  # they give positions
        require_unpadded(x.axes if call["dim"] is None and call.name.startswith("arg") else ())
        for dim in dims:
            length_of(x.axes[dim])
    if x.dtype == torch.bool or x.dtype.is_floating_point:
        low, high = (False, True) if x.dtype == torch.bool else (-math.inf, math.inf)
    else:
        limits = torch.iinfo(torch.int32 if x.dtype == torch.int64 else x.dtype)  # as on the device
        low, high = max(limits.min, -limits.max), limits.max
    neutral = {"sum": 0, "any": 0, "all": 1}.get(call.name, high if call.name.endswith("min") else low)
    return run(w, call.with_x(w.filled(x, dims, neutral)))


@rule("linalg_vector_norm")
def _norm(w: Writer, call: Call) -> Any:
    return run(w, call.with_x(w.filled(call.x, _dims(call)))) if call["ord"] >= 0 else _along_unpadded(w, call)


@rule("mean")
def _mean(w: Writer, call: Call) -> Any:
    x, dims = call.x, _dims(call)
    if not any(is_padded(x.axes[dim]) for dim in dims):
        return run(w, call)
    return _as_result(w, call, _average(w, _widened(w, x), dims, bool(call["keepdim"])))


@rule("var std")
def _variance(w: Writer, call: Call) -> Any:
    x, dims = call.x, _dims(call)
    if not any(is_padded(x.axes[dim]) for dim in dims):
        return run(w, call)
    correction = next((call[name] for name in ("correction", "unbiased") if call[name] is not None), 1)
    x = _widened(w, x)
    deviations = w.call(aten.sub.Tensor, x, _average(w, x, dims, True))
    squares = Padded(w.call(aten.mul.Tensor, deviations, deviations), x.axes)
    variance = _average(w, squares, dims, bool(call["keepdim"]), correction)
    return _as_result(w, call, w.call(aten.sqrt.default, variance) if call.name == "std" else variance)


def _widened(w: Writer, x: Padded) -> Padded:
    return w.broadcast(x, x.axes, torch.promote_types(x.dtype, torch.float32))


def _average(w: Writer, x: Padded, dims: list[int], keeps_dims: bool, correction: float = 0) -> torch.fx.Node:
    count = math.prod(size for dim in dims for size in x.axes[dim]) - correction * 1
    return w.call(aten.div.Tensor, w.call(aten.sum.dim_IntList, w.filled(x, dims), dims, keeps_dims), w.number(count))


def _as_result(w: Writer, call: Call, node: torch.fx.Node) -> Padded:
    axes = w.axes_of(call.result, [call.x])
    return w.broadcast(Padded(node, axes), axes, call.result.dtype)


@rule("layer_norm native_layer_norm rms_norm")
def _layer_norm(w: Writer, call: Call) -> Any:
    require_unpadded(call.x.axes[-len(call["normalized_shape"]) :])
    return run(w, call)


@rule("constant_pad_nd pad")
def _pad(w: Writer, call: Call) -> Any:
    require_unpadded(call.x.axes[call.x.rank - len(call["pad"]) // 2 :])
    return run(w, call)


@rule("conv1d conv2d convolution conv_transpose1d conv_transpose2d pixel_shuffle pixel_unshuffle")
@rule("max_pool1d max_pool2d avg_pool1d avg_pool2d adaptive_avg_pool1d adaptive_avg_pool2d")
@rule("upsample_nearest2d upsample_bilinear2d batch_norm _native_batch_norm_legit_no_training group_norm")
def _of_each_image(w: Writer, call: Call) -> Any:
    x, *weights = tensors_in(call.arguments)
    is_batched = x.rank >= weights[0].rank if weights else x.rank > 2
    require_unpadded([*x.axes[is_batched and not call["training"] :], *(a for each in weights for a in each.axes)])
    return run(w, call)


@rule("linear matmul mm bmm mv dot addmm baddbmm")
def _product(w: Writer, call: Call) -> Any:
    names = [name for name, x in call.arguments.items() if isinstance(x, Padded)]
    left, right = names[1:3] if "add" in call.name else names[:2]
    dim = -1 if call.name == "linear" or call[right].rank == 1 else -2
    if call[left].axes[-1] != call[right].axes[dim]:
        raise MustBeFixed(call[left].axes[-1])
    return run(w, call.given(**{left: w.filled(call[left], [-1]), right: w.filled(call[right], [dim])}))


@rule("einsum")
def _einsum(w: Writer, call: Call) -> Any:
    return run(w, call.given(tensors=[w.filled(x, range(x.rank)) for x in call["tensors"]]))


@rule("scaled_dot_product_attention")
def _attention(w: Writer, call: Call) -> Any:
    query, key, value, mask = (call[name] for name in ("query", "key", "value", "attn_mask"))
    require_unpadded([*query.axes[-1:], *(query.axes if call["dropout_p"] else ())])
    require_unpadded([query.axes[-3]] if call["enable_gqa"] else ())
    keys, queries = key.axes[-2], query.axes[-2]
    if call["is_causal"]:
        w.capacities.require(sympy.Le(length_of(queries), length_of(keys)) if is_padded(keys) else sympy.true)
        length_of(queries)
    elif is_padded(keys) and mask is None:
        mask = w.shared(aten.unsqueeze.default, w.mask(keys, 0), 0)
    elif is_padded(keys):
        mask = w.broadcast(mask, (*mask.axes[:-1], keys), mask.dtype)
        mask = w.filled(mask, [-1], 0 if mask.dtype == torch.bool else -math.inf)
        key = key if mask.dtype == torch.bool else w.filled(key, [-2])
    # A weight of zero would not remove a NaN.
    return run(w, call.given(key=key, value=w.filled(value, [-2]), attn_mask=mask))


def _in_range(w: Writer, indices: Padded, axis: Axis) -> Padded:
    """Indices whose padding lies within this axis too."""
    start, counts = indices.start, indices.counts
    within = [] if counts is None else [sympy.Ge(start, 0), sympy.Le(start + counts, length_of(axis))]
    if within and all(map(w.capacities.value, within)):
        for condition in within:
            w.capacities.require(condition)
        if start == 0 and w.capacities.of(counts) <= w.capacities.shape([axis])[0]:
            return indices
    else:
        require_unpadded([axis])  # a negative index would count from the capacity
    return w.filled(indices, range(indices.rank))


@rule("embedding")
def _embedding(w: Writer, call: Call) -> Any:
    return run(w, call.given(indices=_in_range(w, call["indices"], call["weight"].axes[0])))


@rule("index_select gather")
def _gather(w: Writer, call: Call) -> Any:
    others = [
        (a, b)
        for dim, (a, b) in enumerate(zip(call.x.axes, call["index"].axes, strict=False))
        if dim not in _dims(call)
    ]
    if call.name == "gather":
        require_unpadded(a + b for a, b in others if a != b)
    return run(w, call.given(index=_in_range(w, call["index"], call.x.axes[call["dim"]])))


@rule("index")
def _index(w: Writer, call: Call) -> Any:
    if any(each.dtype == torch.bool for each in tensors_in(call["indices"])):
        raise MustBeFixed(call.x.sizes)
    pairs = zip(call["indices"], call.x.axes, strict=False)
    return run(w, call.given(indices=[each and _in_range(w, each, axis) for each, axis in pairs]))


def _bounds(call: Call) -> tuple[Any, Any, Any]:
    """Of a `slice` or a `select`, and of their scatters."""
    if call["index"] is not None:
        index = sympy.sympify(call["index"])
        return index, sympy.Integer(sys.maxsize), sympy.Integer(sys.maxsize)  # a step that leaves one element
    return call["start"] or 0, sys.maxsize if call["end"] is None else call["end"], call["step"] or 1


def _is_constant(axis: Axis, bounds: Any) -> bool:
    return not is_padded(axis) and not any(sympy.sympify(each).free_symbols for each in bounds)


@rule("slice select")
def _slice(w: Writer, call: Call) -> Any:
    x, dim, bounds = call.x, call["dim"] % call.x.rank, _bounds(call)
    if bounds == (0, sys.maxsize, 1):
        return x
    if _is_constant(x.axes[dim], bounds):
        return _keeping(x, run(w, call))
    length = length_of(x.axes[dim])
    size = w.capacities.expression(1 if call.name == "select" else call.result.shape[dim])
    if bounds[0] == 0 and (bounds[2] == 1 or size == 1):
        taken = w.resized(x, dim, size)
    else:
        node = w.taken(x, dim, w.positions(w.capacities.of(size), length, *bounds))
        taken = Padded(node, (*x.axes[:dim], axis_of([size]), *x.axes[dim + 1 :]))
    if call.name == "slice":
        return taken
    return Padded(w.call(aten.squeeze.dim, taken, dim), (*x.axes[:dim], *x.axes[dim + 1 :]))


@rule("flip")
def _flip(w: Writer, call: Call) -> Any:
    x = call.x
    for dim in _dims(call) if call["dims"] else ():
        if is_padded(x.axes[dim]):
            size = length_of(x.axes[dim])
            positions = w.positions(w.capacities.of(size), size, -1, -size - 1, -1)
            x = Padded(w.taken(x, dim, positions), x.axes)
        else:
            x = Padded(w.call(aten.flip.default, x, [dim]), x.axes)
    return x


@rule("repeat")
def _repeat(w: Writer, call: Call) -> Any:
    repeats = [axis_of([sympy.sympify(each)]) for each in call["repeats"]]
    own = [()] * (len(repeats) - call.x.rank) + list(call.x.axes)
    apart = [each for pair in zip(repeats, own, strict=True) for each in pair]
    spread = [each for axis in own for each in ((), axis)]
    x = Padded(w.call(aten.reshape.default, call.x, w.capacities.shape(spread)), tuple(spread))
    axes = tuple(axis_of(times + axis) for times, axis in zip(repeats, own, strict=True))
    return Padded(w.call(aten.reshape.default, w.broadcast(x, apart, x.dtype), w.capacities.shape(axes)), axes)


@rule("stack")
def _stack(w: Writer, call: Call) -> Any:
    return run(w, call)


@rule("cat concat")
def _concatenate(w: Writer, call: Call) -> Any:
    parts = [x for x in call["tensors"] if x.axes != ((0,),)]
    dim = call["dim"] % call.result.dim()
    if not any(is_padded(x.axes[dim]) for x in parts):
        return run(w, call)
    first, *others = (w.broadcast(x, x.axes, call.result.dtype) for x in parts)
    if not others:
        return first
    total, start = w.capacities.expression(call.result.shape[dim]), length_of(first.axes[dim])
    whole = w.resized(first, dim, total)
    for x in others:
        stop = start + length_of(x.axes[dim])
        positions = Padded(w.positions(w.capacities.shape(x.axes)[dim], total, start, stop), (x.axes[dim],))
        whole, start = _update(w, whole, dim, positions, x, may_count_back=False), stop
    return whole


def _update(w: Writer, x: Padded, dim: int, indices: Padded, source: Padded, may_count_back: bool) -> Padded:
    """The slices of `source` go to `indices` along `dim`."""
    length, count = length_of(x.axes[dim]), length_of(indices.axes[0] if indices.axes else ())
    source = w.broadcast(source, (*x.axes[:dim], axis_of([sympy.sympify(count)]), *x.axes[dim + 1 :]), x.dtype)
    node = w.call(update, x, dim, indices, source, w.number(length), w.number(count), may_count_back)
    # No slice goes to the padding, so that stays as it was uploaded.
    is_zeros = (x.node.meta.get("is_changed") or length in x.zeros) and x.sizes.count(length) == 1
    return Padded(node, x.axes, frozenset([length] if is_zeros else []))


def _unsqueezed(w: Writer, x: Padded, dim: int, like: Padded) -> Padded:
    """As one slice of `like`."""
    x = w.broadcast(x, (*like.axes[:dim], *like.axes[dim + 1 :]), like.dtype)
    return Padded(w.call(aten.unsqueeze.default, x, dim), (*x.axes[:dim], (), *x.axes[dim:]))


@rule("copy")
def _copy(w: Writer, call: Call) -> Any:
    return w.broadcast(call["src"], w.axes_of(call.result, [call["src"]]), call.result.dtype)


@rule("fill")
def _fill(w: Writer, call: Call) -> Any:
    value = call["value"]
    if not isinstance(value, Padded):
        number = w.number(value) if isinstance(value, sympy.Basic) else w.constant(value, call.result.dtype)
        value = Padded(number, ())
    return w.broadcast(value, call.x.axes, call.result.dtype)


@rule("index_copy")
def _index_copy(w: Writer, call: Call) -> Any:
    if not call.x.rank:
        return run(w, call)
    return _update(w, call.x, call["dim"] % call.x.rank, call["index"], call["source"], may_count_back=False)


@rule("index_put")
def _index_put(w: Writer, call: Call) -> Any:
    (dim, indices), *others = ((dim, each) for dim, each in enumerate(call["indices"]) if each is not None)
    if others or call["accumulate"] or indices.rank > 1 or indices.dtype in (torch.bool, torch.uint8):
        require_unpadded(axis for each in tensors_in(call.arguments) for axis in each.axes)
        return run(w, call)
    source = call["values"] if indices.rank else _unsqueezed(w, call["values"], dim, call.x)
    return _update(w, call.x, dim, indices, source, may_count_back=True)


@rule("slice_scatter select_scatter")
def _scatter(w: Writer, call: Call) -> Any:
    x, source, dim = call.x, call["src"], call["dim"] % call.x.rank
    source = _unsqueezed(w, source, dim, x) if call.name == "select_scatter" else source
    if source.axes == x.axes:
        return w.broadcast(source, x.axes, x.dtype)
    capacity, bounds = w.capacities.shape(source.axes)[dim], _bounds(call)
    if _is_constant(x.axes[dim], bounds):
        taken = range(length_of(x.axes[dim]))[slice(*map(int, bounds))]
        positions = w.call(
            aten.arange.start_step,
            taken.start,
            taken.start + len(taken) * min(taken.step, 2**31),
            min(taken.step, 2**31),
        )
    else:
        positions = w.positions(capacity, length_of(x.axes[dim]), *bounds)
    return _update(w, x, dim, Padded(positions, (source.axes[dim],)), source, may_count_back=False)
