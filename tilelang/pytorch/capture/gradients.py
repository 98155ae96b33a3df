"""Gives a compiled model's results their places in autograd's graph."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.utils import _pytree as pytree

from .captured import Captured
from .random_state import RandomState

# From the graph's arguments, the gradients of some outputs and what was saved: the gradients, or None if torch must.
OnDevice = Callable[[list[Any], dict[int, torch.Tensor], list[Any]], list[Any] | None]


def needs_gradients(captured: Captured, leaves: Sequence[Any]) -> bool:
    return torch.is_grad_enabled() and any(getattr(x, "requires_grad", False) for x in captured.originals(leaves))


def has_tangents(captured: Captured, leaves: Sequence[Any]) -> bool:
    """Whether forward-mode differentiation is under way."""
    return forward_ad._current_level >= 0 and any(map(_has_tangent, captured.originals(leaves)))


def _has_tangent(value: Any) -> bool:
    return isinstance(value, torch.Tensor) and forward_ad.unpack_dual(value).tangent is not None


def with_gradients_of(own: Any, results: Sequence[Any]) -> list[Any]:
    """The values of `results`, in the places in autograd's graph of the model's `own` results."""
    return [
        _Revalued.apply(place, lambda result=result: result)
        if getattr(place, "requires_grad", False) or _has_tangent(place)
        else result
        for place, result in zip(pytree.tree_leaves(own), results, strict=True)
    ]


def gradient_places(captured: Captured, leaves: Sequence[Any]) -> list[int]:
    """Of the graph's arguments that need gradients."""
    return [at for at, x in enumerate(captured.originals(leaves)) if getattr(x, "requires_grad", False)]


def copied_arguments(captured: Captured, leaves: Sequence[Any], trained: Collection[int] = ()) -> list[Any]:
    """The graph's arguments as they are now, which no later change reaches."""
    constants = captured.constants(trained)
    return [
        constants[at] if at in constants else x.detach().clone() if isinstance(x, torch.Tensor) else x
        for at, x in enumerate(captured.originals(leaves))
    ]


def outlines(captured: Captured, leaves: Sequence[Any]) -> list[Any]:
    """The graph's arguments, with tensors that have no contents."""
    return [
        torch.empty_like(x, device="meta") if isinstance(x, torch.Tensor) else x for x in captured.originals(leaves)
    ]


def on_backward(results: Sequence[Any], note: Callable[[], Any]) -> None:
    """Calls `note` whenever a backward pass reaches one of `results`."""
    for each in results:
        if getattr(each, "grad_fn", None):
            each.register_hook(torch.compiler.disable(lambda _: note() and None))


def with_backward(
    captured: Captured,
    leaves: Sequence[Any],
    values: list[Any],
    results: Sequence[Any],
    random_state: RandomState,
    on_device: OnDevice,
    saved: list[Any],
) -> list[Any]:
    """`results`, which the graph gave for the arguments `values`. `saved` is freed as torch frees saved tensors."""
    originals, places = captured.originals(leaves), gradient_places(captured, leaves)
    outputs = [at for at, sources in enumerate(captured.gradient_sources) if not sources.isdisjoint(places)]
    if not outputs:
        return list(results)
    # A change in place gives a tensor that is no leaf another place in autograd's graph. Its clone keeps this one.
    sources = [x if x.is_leaf else x.clone() for x in map(originals.__getitem__, places)]
    backward = _Backward(captured, places, outputs, sources, random_state, on_device, saved)
    made = dict(zip(outputs, _Compiled.apply(backward, values, results, *sources), strict=True))
    return [made.get(at, each) for at, each in enumerate(results)]


@dataclass(frozen=True)
class _Backward:
    """`sources` need gradients, and have these `places` among the graph's arguments. `outputs` depend on them."""

    captured: Captured
    places: Sequence[int]
    outputs: Sequence[int]
    sources: Sequence[torch.Tensor]
    random_state: RandomState
    on_device: OnDevice
    saved: list[Any]

    @torch.compiler.disable
    def __call__(self, values: list[Any], gradients: Sequence[torch.Tensor | None]) -> Sequence[torch.Tensor | None]:
        given = {at: each for at, each in zip(self.outputs, gradients, strict=True) if each is not None}
        if not given:
            return [None] * len(self.places)
        # Only torch records what a second derivative needs, and takes a batch of gradients or a sparse one.
        is_plain = not torch.is_grad_enabled() and all(map(_is_plain, given.values()))
        found = self.on_device(values, given, self.saved) if is_plain else None
        if not torch._C._autograd._get_current_graph_task_keep_graph():
            self.saved.clear()
        return self._in_torch(values, gradients) if found is None else found

    def _in_torch(self, values: list[Any], gradients: Sequence[torch.Tensor | None]) -> Sequence[torch.Tensor | None]:
        is_differentiated_again = torch.is_grad_enabled()
        with torch.enable_grad(), self.random_state.replayed():
            for at, source in zip(self.places, self.sources, strict=True):
                if is_differentiated_again and source.requires_grad:
                    values[at] = _Revalued.apply(source, values[at].detach)
                else:
                    values[at] = values[at].detach().requires_grad_()
            results = self.captured.run(values)
        pairs = zip(map(results.__getitem__, self.outputs), gradients, strict=True)
        given = [(result, gradient) for result, gradient in pairs if gradient is not None and result.requires_grad]
        return torch.autograd.grad(
            [result for result, _ in given],
            [values[at] for at in self.places],
            [gradient for _, gradient in given],
            create_graph=is_differentiated_again,
            allow_unused=True,
        )


def _is_plain(gradient: torch.Tensor) -> bool:
    functorch = torch._C._functorch
    is_batched = functorch.is_legacy_batchedtensor(gradient) or functorch.is_functorch_wrapped_tensor(gradient)
    return gradient.layout == torch.strided and not is_batched


class _Compiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, backward: _Backward, values: list[Any], results: Sequence[Any], *_: Any) -> Any:
        context.set_materialize_grads(False)
        context.run_backward = backward
        context.numbers = [None if isinstance(x, torch.Tensor) else x for x in values]
        context.save_for_backward(*(x if isinstance(x, torch.Tensor) else None for x in values))
        return tuple(results[at] for at in backward.outputs)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor | None) -> Any:
        values = [number if x is None else x for x, number in zip(context.saved_tensors, context.numbers, strict=True)]
        return None, None, None, *context.run_backward(values, gradients)


class _Revalued(torch.autograd.Function):
    """A tensor with another value. A function gives that, as torch would make a view of an argument."""

    @staticmethod
    def forward(context: Any, tensor: torch.Tensor, value: Callable[[], torch.Tensor]) -> torch.Tensor:
        return value()

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> Any:
        return gradient, None

    @staticmethod
    def jvp(context: Any, tangent: torch.Tensor, _: None) -> torch.Tensor:
        return tangent
