"""CUDA graphs. A capture notes each operation and kernel, and a replay makes them again on the same memory.

A GPU runs nothing while it captures. Here the work must run, to give tensors their shapes, so its writes are undone.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from ...host.kernel import JITKernel


class _Capture(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.steps: list[Callable[[], None]] = []
        self.overwritten: list[tuple[torch.Tensor, torch.Tensor]] = []
        self.is_paused = False

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # importing it takes seconds

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs, parameters = kwargs or {}, func._schema.arguments
        if self.is_paused or func.is_view or torch.Tag.inplace_view in func.tags:
            return func(*args, **kwargs)
        if func is torch.ops.aten._local_scalar_dense.default:
            raise RuntimeError("a tensor's value cannot be read while a CUDA graph is being captured")
        given = {**{parameter.name: arg for parameter, arg in zip(parameters, args, strict=False)}, **kwargs}
        written = [given.get(each.name) for each in parameters if each.alias_info and each.alias_info.is_write]
        return self.note(func, args, kwargs, written, partial(func, *args, **kwargs))

    def note(self, func: Any, args: Any, kwargs: Any, written: list[Any], call: Callable[[], Any]) -> Any:
        self.is_paused = True
        try:
            with torch._C.DisableTorchFunction():
                self.overwritten += [(tensor, tensor.clone()) for tensor in _tensors(_aliases(written))]
                result = call()
                self.steps.append(partial(_repeat, func, *_aliases((args, kwargs, result))))
        finally:
            self.is_paused = False
        return result


def _tensors(values: Any) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _aliases(values: Any) -> Any:
    """They keep to the same memory and shape, whatever becomes of the program's tensors, and autograd ignores them."""
    return tree_map_only(torch.Tensor, lambda tensor: tensor.data, values)


def _repeat(func: Any, args: Any, kwargs: Any, first_result: Any) -> None:
    for first, fresh in zip(_tensors(first_result), _tensors(func(*args, **kwargs)), strict=True):
        if first.data_ptr() != fresh.data_ptr():
            first.copy_(fresh)


_open: list[_Capture] = []


def is_capturing() -> bool:
    return bool(_open)


def note_kernel(kernel: JITKernel, inputs: Sequence[Any], call: Callable[[], list[Any]]) -> list[Any]:
    if not _open or _open[-1].is_paused:
        return call()
    pairs = zip(kernel.signature.inputs, inputs, strict=False)
    written = [value for param, value in pairs if param.name in kernel.signature.written]
    return _open[-1].note(kernel, tuple(inputs), {}, written, call)


class CUDAGraph:
    def __init__(self, keep_graph: bool = False) -> None:
        self._steps: list[Callable[[], None]] | None = None

    def capture_begin(self, *_: Any, **_options: Any) -> None:
        _open.append(_Capture().__enter__())

    def capture_end(self) -> None:
        capture = _open.pop()
        capture.__exit__(None, None, None)
        with torch.inference_mode():  # in which any tensor may be written
            for tensor, before in reversed(capture.overwritten):
                tensor.copy_(before)
        self._steps = capture.steps

    def replay(self) -> None:
        if self._steps is None:
            raise RuntimeError("this CUDA graph has captured nothing to replay")
        with torch.inference_mode(), torch.autocast("cpu", enabled=False), torch._C.DisableTorchFunction():
            for step in self._steps:
                step()

    def reset(self) -> None:
        self._steps = None

    def pool(self) -> None:
        pass

    def instantiate(self) -> None:
        pass

    def register_generator_state(self, generator: Any) -> None:
        pass


@contextmanager
def graph(cuda_graph: CUDAGraph, *_: Any, **_options: Any) -> Iterator[None]:
    cuda_graph.capture_begin()
    try:
        yield
    finally:
        cuda_graph.capture_end()
