"""Each of torch's names for CUDA, and what the program finds there."""

import os
import threading
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import partial, wraps
from types import SimpleNamespace
from typing import Any

import torch

from ...carver.arch import driver
from ...host import hooks
from . import graphs, timers
from .disguise import is_gpu, off_gpu, show_program
from .tensors import OnCpu, from_numpy, seen_device

_TENSOR_TYPES = ("BFloat16", "Bool", "Byte", "Char", "Double", "Float", "Half", "Int", "Long", "Short")
_NO_EFFECT = (
    "_sleep", "empty_cache", "graph_pool_handle", "init", "ipc_collect", "reset_accumulated_memory_stats",
    "reset_max_memory_allocated", "reset_max_memory_cached", "reset_peak_memory_stats", "set_device",
    "set_per_process_memory_fraction", "set_sync_debug_mode", "synchronize",
)  # fmt: skip
_NOT_COUNTED = ("max_memory_allocated", "max_memory_reserved", "memory_allocated", "memory_reserved")


def install() -> None:
    _enter_everywhere()
    hooks.CALLS += [graphs.note_kernel, _unwatched, timers.CLOCK]
    # A checkpoint that was saved on a GPU, or is loaded to one. torch's own rule for CUDA is number 20.
    torch.serialization.register_package(19, lambda _: None, lambda data, place: data if is_gpu(place) else None)
    autocasting: dict[str, Any] = {
        "autocast": _Autocast,
        "GradScaler": _GradScaler,
        "custom_fwd": _with_device_type(torch.amp.custom_fwd),
        "custom_bwd": _with_device_type(torch.amp.custom_bwd),
    }
    show_program(torch.amp, autocasting)
    old_spellings: dict[str, Any] = {
        name: partial(autocasting[name], device_type="cuda") for name in ("custom_fwd", "custom_bwd")
    }
    old_spellings |= {"autocast": _old_autocast, "GradScaler": partial(_GradScaler, "cuda")}
    show_program(torch.cuda.amp, old_spellings)
    show_program(torch, {"autocast": _Autocast, "GradScaler": _GradScaler, **_in_torch()})
    show_program(torch.cuda, in_cuda := {**_device(), **_random_numbers(), **_streams()})
    for part in torch.cuda.graphs, torch.cuda.memory, torch.cuda.random, torch.cuda.streams:
        show_program(part, {name: each for name, each in in_cuda.items() if name in vars(part)})
    show_program(torch.version, {"cuda": "12.0", "hip": None})
    marks = ("mark", "range_end", "range_pop", "range_push", "range_start")
    show_program(torch.cuda.nvtx, {**dict.fromkeys(marks, _always(0)), "range": _Scope})
    show_program(torch.cuda.profiler, {"start": _always(None), "stop": _always(None), "profile": _Scope})
    on_cpu = torch.profiler.ProfilerActivity.CPU
    show_program(torch.profiler, {"ProfilerActivity": SimpleNamespace(CPU=on_cpu, CUDA=on_cpu)})
    if hasattr(torch, "accelerator"):
        shared = {name: each for name, each in in_cuda.items() if name in vars(torch.accelerator)}
        own = {"current_accelerator": _always(torch.device("cuda")), "current_device_index": _always(0)}
        show_program(torch.accelerator, {**shared, **own, "set_device_index": _always(None)})


def _enter_everywhere() -> None:
    """A mode belongs to one thread, and torch leaves it for the whole of a backward pass."""

    def inside(function: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(function)
        def run(*args: Any, **kwargs: Any) -> Any:
            with OnCpu():
                return function(*args, **kwargs)

        return run

    def start(thread: Any, start: Callable[[Any], None] = threading.Thread.start) -> None:
        thread.run = inside(thread.run)
        start(thread)

    OnCpu().__enter__()
    threading.Thread.start = start  # type: ignore[assignment]
    torch.autograd._engine_run_backward = inside(torch.autograd._engine_run_backward)


def _unwatched(_kernel: Any, _inputs: Sequence[Any], call: Callable[[], list[Any]]) -> list[Any]:
    """A call asks its tensors many questions, and the mode would add its own time to each."""
    with torch._C.DisableTorchFunction():
        return call()


def _always(value: Any) -> Callable[..., Any]:
    return lambda *_args, **_kwargs: value


class _Scope(nullcontext[None]):
    """A `with` statement, or a decorator, that changes nothing."""

    def __init__(self, *_args: Any, **_kwargs: Any) -> None:
        super().__init__()

    def __call__(self, function: Any) -> Any:
        return function


def _device() -> dict[str, Any]:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")

    def properties(device: Any = None) -> SimpleNamespace:
        return SimpleNamespace(**vars(driver.get_cuda_device_properties()), total_memory=memory)

    return {
        **dict.fromkeys(_NO_EFFECT, _always(None)),
        **dict.fromkeys(("current_device", *_NOT_COUNTED), _always(0)),
        **dict.fromkeys(("is_available", "is_initialized", "is_bf16_supported", "is_tf32_supported"), _always(True)),
        **{f"{name}Tensor": getattr(torch, f"{name}Tensor") for name in _TENSOR_TYPES},
        "device": _Scope,
        "device_of": _Scope,
        "device_count": _always(1),
        "get_arch_list": _always(["sm_{}{}".format(*driver.CAPABILITY)]),
        "get_device_capability": _always(driver.CAPABILITY),
        "get_device_name": lambda device=None: properties().name,
        "get_device_properties": properties,
        "mem_get_info": _always((memory, memory)),
        "memory_stats": lambda device=None: defaultdict(int),
        "memory_summary": _always("CUDA tensors are CPU tensors, and their memory is not counted"),
    }


def _random_numbers() -> dict[str, Any]:
    generator = torch.default_generator
    return {
        **dict.fromkeys(("manual_seed", "manual_seed_all"), lambda seed: generator.manual_seed(int(seed))),
        **dict.fromkeys(("seed", "seed_all"), generator.seed),
        "default_generators": (generator,),
        "initial_seed": generator.initial_seed,
        "get_rng_state": lambda device=None: generator.get_state(),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state": lambda new_state, device=None: generator.set_state(new_state),
        "set_rng_state_all": lambda new_states: generator.set_state(new_states[0]),
    }


def _streams() -> dict[str, Any]:
    return {
        "CUDAGraph": graphs.CUDAGraph,
        "graph": graphs.graph,
        "is_current_stream_capturing": graphs.is_capturing,
        "Event": timers.Event,
        "Stream": timers.Stream,
        "current_stream": lambda device=None: timers.STREAMS[-1],
        "default_stream": _always(timers.DEFAULT_STREAM),
        "set_stream": partial(timers.STREAMS.__setitem__, -1),
        "stream": lambda stream: stream or _Scope(),
    }


def _in_torch() -> dict[str, Any]:
    return {
        "Generator": _Generator,
        "from_numpy": from_numpy,
        "get_default_device": lambda: seen_device(torch.empty(0)),
        "is_autocast_enabled": lambda device_type="cuda": torch.is_autocast_enabled(off_gpu(device_type)),
        "get_autocast_dtype": lambda device_type: torch.get_autocast_dtype(off_gpu(device_type)),
        "get_autocast_gpu_dtype": lambda: torch.get_autocast_dtype("cpu"),
    }


class _LikeGenerator(type(torch.Generator)):  # type: ignore[misc]
    def __call__(cls, device: Any = "cpu") -> Any:
        return torch.Generator(off_gpu(device))

    def __instancecheck__(cls, value: Any) -> bool:
        return isinstance(value, torch.Generator)


class _Generator(metaclass=_LikeGenerator):
    pass


class _Autocast(torch.autocast):
    def __init__(self, device_type: str, dtype: Any = None, *args: Any, **kwargs: Any) -> None:
        if dtype is None and is_gpu(device_type):
            dtype = torch.get_autocast_dtype("cpu" if torch.is_autocast_enabled("cpu") else "cuda")
        super().__init__(off_gpu(device_type), dtype, *args, **kwargs)


def _old_autocast(enabled: bool = True, dtype: Any = torch.float16, cache_enabled: bool = True) -> _Autocast:
    return _Autocast("cuda", dtype, enabled, cache_enabled)


class _GradScaler(torch.amp.GradScaler):
    def __init__(self, device: str = "cuda", *args: Any, **kwargs: Any) -> None:
        super().__init__(off_gpu(device), *args, **kwargs)


def _with_device_type(decorator: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *args, device_type, **kwargs: decorator(*args, device_type=off_gpu(device_type), **kwargs)
