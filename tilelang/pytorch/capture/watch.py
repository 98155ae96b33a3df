"""Watches a model while `torch.export` runs it, for all that its graph leaves out."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import wraps
from typing import Any
from unittest.mock import patch

import torch
from torch._subclasses.fake_tensor import is_fake
from torch.overrides import TorchFunctionMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import _disable_current_modes

from .guards import Guards
from .library_ops import body_of
from .random_state import RandomState
from .reads import AUTOGRAD_FUNCTIONS, Line, is_layer, watching_lines, without_watching_lines
from .snapshots import Snapshot, snapshot_of
from .user_kernels import STILL_TRACES

_READING_VALUES = {"__array__", "__bool__", "__float__", "__index__", "__int__", "equal", "item", "numpy", "tolist"}
_READING_AUTOGRAD = {"grad_fn", "is_grad_enabled", "is_inference_mode_enabled", "requires_grad"}
_STEERING_AUTOGRAD = {
    "_get_backward_hooks",
    "_get_backward_pre_hooks",
    "register_hook",
    "requires_grad_",
    "retain_grad",
}
_GLOBAL_HOOKS = [
    getattr(torch.nn.modules.module, f"_global_{kind}_hooks")
    for kind in ("forward", "forward_pre", "backward", "backward_pre")
]


@contextmanager
def _with_global_hooks(contents: Sequence[Mapping[int, Any]]) -> Iterator[None]:
    with ExitStack() as stack:
        for hooks, own in zip(_GLOBAL_HOOKS, contents, strict=True):
            stack.enter_context(patch.dict(hooks, own, clear=True))
        yield


def _has_tensors(value: Any) -> bool:
    return any(isinstance(each, torch.Tensor) for each in pytree.tree_leaves(value))


class Watch(TorchFunctionMode):
    """Export `module`, whose child `model` is the model, within `exporting()`. Then the attributes say what it did.

    `tensors` are the real ones that it used. It `reads_autograd` if it asks what needs gradients, and `steers_autograd`
    if it turns that off for a tensor that needs it, or has a backward function or hook. It `has_side_effects` if it
    changes Python state; those changes have been undone. `random_state` has Python's and NumPy's generators as they
    were before it ran.
    It `reads_values` if it takes a Python value out of a tensor. `written` are the real tensors that it changed, which
    have been put back too.
    """

    def __init__(self, model: Callable[..., Any], is_from_dynamo: bool) -> None:
        super().__init__()
        self.lines: list[Line] = []
        self.tensors: dict[int, torch.Tensor] = {}
        self.reads_autograd = self.steers_autograd = self.has_side_effects = False
        self.random_state = RandomState(())
        self.reads_values, self.written = False, list[torch.Tensor]()
        self._snapshots: list[Snapshot] = []
        self.still_traces: list[Callable[[], bool]] = []
        self._was_in_inference_mode = self._had_gradients = False
        # Following each line makes export several times slower. In dynamo's graph it could only find gradients' code.
        self._is_from_dynamo = is_from_dynamo
        self._follows_lines = not is_from_dynamo or torch.is_grad_enabled()
        hooks = list(map(dict, _GLOBAL_HOOKS))

        def forward(*args: Any, **kwargs: Any) -> Any:
            with _with_global_hooks(hooks), self._watching(Guards(None if is_from_dynamo else model)):
                if not is_from_dynamo:
                    return model(*args, **kwargs)
                with torch.fx.traceback.preserve_node_meta():  # the user's modules and lines
                    return torch.fx.Interpreter(model).run(*args)

        # The graph's inputs take the names of the parameters, where there are any.
        function = model.forward if isinstance(model, torch.nn.Module) else model
        is_named = inspect.isfunction(function) or inspect.ismethod(function)
        self.module = torch.nn.Module()
        self.module.model, self.module.forward = model, wraps(function)(forward) if is_named else forward

    @contextmanager
    def exporting(self) -> Iterator[None]:
        """Export leaves copies in the place of the modules' lists and dicts, which their user may hold too."""
        saved = [(vars(each), dict(vars(each))) for each in self.module.modules()]
        try:
            with _with_global_hooks([{}] * len(_GLOBAL_HOOKS)):  # they are not for the modules that wrap the model
                yield
        finally:
            for attributes, before in saved:
                attributes.update(before)
            for snapshot in self._snapshots:
                if snapshot.restore():
                    self.written.append(snapshot.tensor())

    @contextmanager
    def _watching(self, guards: Guards) -> Iterator[None]:
        def before(line: Line) -> None:
            # torch's layers ask only to choose between equal paths.
            self.reads_autograd |= not is_layer(line.module) and bool(line.names & _READING_AUTOGRAD)
            self.steers_autograd |= line.module == AUTOGRAD_FUNCTIONS or bool(line.names & _STEERING_AUTOGRAD)
            self.lines.append(line)
            if not self._is_from_dynamo:  # its graph has no Python state, but the libraries that interpret it do
                guards.add(line)

        self.random_state = guards.random_state
        self._was_in_inference_mode, self._had_gradients = torch.is_inference_mode_enabled(), torch.is_grad_enabled()
        outer = STILL_TRACES.set(self.still_traces)
        try:
            with self, watching_lines(before) if self._follows_lines else nullcontext():
                yield
        finally:
            STILL_TRACES.reset(outer)
            if not guards.hold():
                self.has_side_effects = True
                guards.restore()

    def __torch_function__(
        self, function: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        for each in pytree.tree_leaves((args, kwargs)):
            if isinstance(each, torch.Tensor) and not is_fake(each) and id(each) not in self.tensors:
                self.tensors[id(each)] = each
                with _disable_current_modes(), torch._C.DisableTorchFunction():
                    self._snapshots.append(snapshot_of(each))
        self.reads_values |= getattr(function, "__name__", "") in _READING_VALUES
        self.steers_autograd |= (
            function is torch.ops.higher_order.autograd_function_apply
            or torch.is_inference_mode_enabled() != self._was_in_inference_mode
        )
        if body := body_of(function, args, kwargs or {}):
            result = body(*args, **(kwargs or {}))
            # An operator that changes nothing stays in the graph, for its gradient. Its body has shown what it reads.
            if getattr(function, "default", function)._schema.is_mutable:
                return result
            with without_watching_lines():
                return function(*args, **(kwargs or {}))
        result = function(*args, **(kwargs or {}))
        if function is torch._C._set_grad_enabled:
            self.steers_autograd |= not self._had_gradients  # then nothing shows what the block would cut off
        elif self._had_gradients and not torch.is_grad_enabled() and _has_tensors(result):
            self.steers_autograd |= any(getattr(x, "requires_grad", False) for x in pytree.tree_leaves((args, kwargs)))
        return result
