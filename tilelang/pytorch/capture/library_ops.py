"""Looks inside the operators that are made with `torch.library`, for those that wrap a kernel."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from traceback import walk_tb
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.utils import _pytree as pytree
from torch.utils._python_dispatch import TorchDispatchMode

from .user_kernels import STILL_TRACES, blank, recorded, unwatched

_KEYS = "CPU", "CompositeExplicitAutograd"


class _Launches(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        self.count += op is torch.ops.tilelang.launch.default or body_of(op, args, kwargs or {}) is not None
        return op(*args, **(kwargs or {}))


def body_of(op: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Callable[..., Any] | None:
    """The Python function behind an operator, if that launches a kernel when it is given such arguments."""
    if (body := _python_body(op)) is None:
        return None
    tests = STILL_TRACES.set(None)
    try:
        with unwatched(), torch._functorch.config.patch(fake_tensor_allow_unsafe_data_ptr_access=False):
            blanks = pytree.tree_map(blank, (tuple(args), dict(kwargs)))
            with FakeTensorMode(allow_non_fake_inputs=True), _Launches() as launches, torch.no_grad():
                own = pytree.tree_map_only(torch.Tensor, lambda x: torch.empty(x.shape, dtype=x.dtype), blanks)
                body(*own[0], **own[1])
    except Exception as error:
        # A kernel's own error comes again when the body is traced. Any other body needs its tensors' contents.
        return body if any(frame.f_code is recorded.__code__ for frame, _ in walk_tb(error.__traceback__)) else None
    finally:
        STILL_TRACES.reset(tests)
    return body if launches.count else None


def _python_body(op: Any) -> Callable[..., Any] | None:
    if isinstance(op, torch._ops.OpOverloadPacket) and op.overloads() == ["default"]:
        op = op.default
    if not isinstance(op, torch._ops.OpOverload) or op.namespace in ("aten", "prims", "tilelang"):
        return None
    if definition := torch._library.custom_ops._maybe_get_opdef(op):
        return definition._backend_fns.get("cpu") or definition._backend_fns.get(None)
    if not any(f"{op.name().replace('::', '/')}/{key}" in torch.library._impls for key in _KEYS):
        return None
    return partial(torch.library.get_kernel(op, "CPU").call_boxed, torch._C.DispatchKeySet(torch._C.DispatchKey.CPU))
