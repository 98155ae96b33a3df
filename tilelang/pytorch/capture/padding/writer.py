"""Writes the padded graph, node by node."""

import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.utils import _pytree as pytree

from ..sizes import Values, evaluator
from .capacities import Axis, Capacities, MustBeFixed, axis_of, is_padded

aten = torch.ops.aten


@dataclass(frozen=True)
class Padded:
    """A tensor of the new graph. Its padding is known to be zeros along the sizes in `zeros`.

    One that `counts` so many holds numbers of that range, which begins at `start`. It counts on in its padding.
    """

    node: torch.fx.Node
    axes: tuple[Axis, ...]
    zeros: frozenset[Any] = frozenset()
    counts: Any = None
    start: Any = 0

    @property
    def dtype(self) -> torch.dtype:
        return self.node.meta["val"].dtype

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def sizes(self) -> list[Any]:
        """Those that are known only at run time."""
        return [size for axis in self.axes for size in axis if not size.is_number]


def tensors_in(values: Any) -> list[Padded]:
    return [each for each in pytree.tree_leaves(values) if isinstance(each, Padded)]


def require_unpadded(axes: Iterable[Axis]) -> None:
    if padded := [size for axis in axes if is_padded(axis) for size in axis]:
        raise MustBeFixed(padded)


def length_of(axis: Axis) -> Any:
    """Of an axis whose padding is all at its end."""
    if len(axis) > 1:
        raise MustBeFixed(axis)
    return axis[0] if axis else 1


class Writer:
    """`made_inputs` has a function of a call's sizes for each input that is added. New nodes get `meta`.

    `of_sizes` has the nodes of the old graph that read no input or weight, and whether each varies with the sizes.
    """

    def __init__(self, capacities: Capacities, fake_mode: Any) -> None:
        self.graph, self.capacities = torch.fx.Graph(), capacities
        self.made_inputs: list[Callable[[Values], np.ndarray]] = []
        self.meta: dict[str, Any] = {}
        self.of_sizes: dict[torch.fx.Node, bool] = {}
        self.fake_mode = fake_mode
        self._shared: dict[Hashable, torch.fx.Node] = {}

    def axes_of(self, value: torch.Tensor, operands: Sequence[Padded] = ()) -> tuple[Axis, ...]:
        """Of a tensor of the old graph. An axis that is a product is one as in the operands that it comes from."""
        axes = []
        for size in map(self.capacities.expression, value.shape):
            own = {axis for x in operands for axis in x.axes if is_padded(axis) and math.prod(axis) == size}
            if len(own) > 1:
                raise MustBeFixed([size])
            axes.append(own.pop() if own else axis_of([size]))
        return tuple(axes)

    def placeholder(self, name: str, shape: Sequence[int], dtype: torch.dtype) -> torch.fx.Node:
        node = self.graph.placeholder(name)
        with self.fake_mode:
            node.meta["val"] = torch.empty(shape, dtype=dtype)
        return node

    def call(self, target: Any, *args: Any, **kwargs: Any) -> torch.fx.Node:
        args, kwargs = pytree.tree_map_only(Padded, lambda x: x.node, (args, kwargs))
        examples, keywords = torch.fx.map_arg((args, kwargs), lambda node: node.meta["val"])
        with self.fake_mode, torch.no_grad():
            value = target(*examples, **keywords)
        node = self.graph.call_function(target, args, kwargs)
        node.meta = {**self.meta, "val": value}
        return node

    def shared(self, target: Any, *args: Any) -> torch.fx.Node:
        """As `call`, once for all the layers that need it."""
        if (key := (target, *args)) not in self._shared:
            self._shared[key] = self.call(target, *args)
        return self._shared[key]

    def made(self, name: str, function: Callable[..., np.ndarray], *sizes: Any) -> torch.fx.Node:
        """An input that the host makes at each call, as `function` of the values of `sizes`."""
        key = getattr(function, "func", function), getattr(function, "args", ()), sizes
        if key not in self._shared:
            evaluators = [evaluator(self.capacities.expression(size)) for size in sizes]
            self.made_inputs.append(lambda values: function(*(each(values) for each in evaluators)))
            example = torch.from_numpy(self.made_inputs[-1](self.capacities.values))
            self._shared[key] = self.placeholder(name, example.shape, example.dtype)
            self._shared[key].meta["is_counter"] = example.dtype == torch.int64
        return self._shared[key]

    def constant(self, value: Any, dtype: torch.dtype) -> torch.fx.Node:
        return self.call(_constant, value, dtype)

    def number(self, expression: Any) -> Any:
        """A Python number if it is a constant, and else a tensor with no axes."""
        expression = self.capacities.expression(expression)
        return self.made("size", _scalar, expression) if expression.free_symbols else self.capacities.value(expression)

    def positions(self, capacity: int, size: Any, start: Any, stop: Any, step: Any = 1) -> torch.fx.Node:
        """Those that a slice takes of an axis of `size`, and then zeros."""
        return self.made("positions", partial(_positions, capacity), size, start, stop, step)

    def mask(self, axis: Axis, later_axes: int) -> torch.fx.Node:
        """True but for the padding. It broadcasts over `later_axes` more."""
        return self.made("mask", partial(_mask, tuple(map(self.capacities.of, axis)), later_axes), *axis)

    def filled(self, x: Padded, dims: Iterable[int], value: Any = 0) -> Padded:
        """With this value in the padding of `dims`."""
        for dim in sorted({each % x.rank for each in dims}):
            sizes = {size for size in x.axes[dim] if not size.is_number}
            if sizes and not (value == 0 and sizes <= x.zeros):
                filling = self.shared(_constant, value, x.dtype)
                x = Padded(
                    self.shared(aten.where.self, self.mask(x.axes[dim], x.rank - 1 - dim), x.node, filling), x.axes
                )
        return x

    def resized(self, x: Padded, dim: int, size: Any) -> Padded:
        """The first `size` along `dim`, with the capacity of that size."""
        dim, axes = dim % x.rank, list(x.axes)
        axes[dim] = axis_of([size])
        extra = self.capacities.of(size) - x.node.meta["val"].shape[dim]
        if extra > 0:
            return Padded(
                self.call(aten.constant_pad_nd.default, x, [0, 0] * (x.rank - 1 - dim) + [0, extra]), (*axes,)
            )
        return Padded(self.call(aten.slice.Tensor, x, dim, 0, extra) if extra else x.node, (*axes,))

    def taken(self, x: Padded, dim: int, positions: torch.fx.Node) -> torch.fx.Node:
        """The slices at `positions` along `dim`. They are whole rows of a matrix, as an embedding's are."""
        shape = x.node.meta["val"].shape
        before, after = shape[:dim], shape[dim + 1 :]
        if not after:
            return self.call(aten.index_select.default, x, dim, positions)
        count = math.prod(before) * shape[dim]
        starts = self.call(aten.reshape.default, self.call(aten.arange.start_step, 0, count, shape[dim]), [*before, 1])
        table = self.call(aten.reshape.default, x, [count, math.prod(after)])
        rows = self.call(aten.embedding.default, table, self.call(aten.add.Tensor, starts, positions))
        return self.call(aten.reshape.default, rows, [*before, len(positions.meta["val"]), *after])

    def broadcast(self, x: Padded, axes: Sequence[Axis], dtype: torch.dtype) -> Padded:
        """As the right side of an assignment is."""
        x = x if x.dtype == dtype else replace(x, node=self.call(aten._to_copy.default, x, dtype=dtype))
        if x.axes == tuple(axes):
            return x
        own = x.axes[max(x.rank - len(axes), 0) :]
        if differing := [a + b for a, b in zip(own[::-1], axes[::-1], strict=False) if a and a != b]:
            raise MustBeFixed(differing[0])
        kept = self.call(aten.reshape.default, x, self.capacities.shape(own))
        return Padded(self.call(aten.expand.default, kept, self.capacities.shape(axes)), tuple(axes))


def padded(array: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    if tuple(shape) == array.shape:
        return array
    whole = np.zeros(shape, array.dtype)
    whole[tuple(map(slice, array.shape))] = array
    return whole


def _constant(value: Any, dtype: torch.dtype) -> torch.Tensor:
    return torch.full((), value, dtype=dtype)


def _scalar(value: Any) -> np.ndarray:
    return np.array(value, np.float32 if isinstance(value, float) else None)


def _positions(capacity: int, size: int, start: int, stop: int, step: int) -> np.ndarray:
    taken = range(size)[start:stop:step]
    positions = np.zeros(capacity, np.int64)
    positions[: len(taken)] = taken
    return positions


def _mask(capacities: Sequence[int], later_axes: int, *sizes: int) -> np.ndarray:
    mask = np.zeros(capacities, bool)
    mask[tuple(map(slice, sizes))] = True
    return mask.reshape(-1, *[1] * later_axes)
