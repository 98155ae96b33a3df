"""What programs ask of a GPU's driver. The cores are the default target's, and the rest is of a nominal GPU."""

import math
import os
from types import SimpleNamespace

from ...targets.resolve import resolve_target

__all__ = [
    "get_cuda_device_properties",
    "get_device_name",
    "get_max_dynamic_shared_size_bytes",
    "get_num_sms",
    "get_registers_per_block",
    "get_shared_memory_per_block",
]

# The last generation without TMA, so that a program which asks takes its portable path.
CAPABILITY = 8, 0
_UNITS = {"bytes": 1, "kb": 2**10, "mb": 2**20}


def get_num_sms(device_id: int = 0) -> int:
    """How many blocks the default target runs at once: its cores."""
    target = resolve_target()
    if target.backend.kind == "cpu":
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(math.prod(target.description.get("grid", ())))


def get_device_name(device_id: int = 0) -> str:
    return resolve_target().backend.kind


def get_shared_memory_per_block(device_id: int = 0, format: str = "bytes") -> int:
    return 48 * 2**10 // _UNITS[format]


def get_max_dynamic_shared_size_bytes(device_id: int = 0, format: str = "bytes") -> int:
    return 163 * 2**10 // _UNITS[format]


def get_registers_per_block(device_id: int = 0) -> int:
    return 2**16


def get_cuda_device_properties(device_id: int = 0) -> SimpleNamespace:
    """By torch's names."""
    return SimpleNamespace(
        name=get_device_name(),
        major=CAPABILITY[0],
        minor=CAPABILITY[1],
        multi_processor_count=get_num_sms(),
        warp_size=32,
        max_threads_per_block=1024,
        max_threads_per_multi_processor=2048,
        regs_per_multiprocessor=get_registers_per_block(),
        shared_memory_per_block=get_shared_memory_per_block(),
        shared_memory_per_block_optin=get_max_dynamic_shared_size_bytes(),
        shared_memory_per_multiprocessor=get_max_dynamic_shared_size_bytes(),
        L2_cache_size=40 * 2**20,
    )
