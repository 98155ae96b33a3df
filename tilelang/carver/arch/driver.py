"""What persistent kernels ask of a GPU's driver, answered for the default target."""

import math
import os

from ...targets.resolve import resolve_target

__all__ = ["get_num_sms"]


def get_num_sms(device_id: int = 0) -> int:
    """How many blocks the default target runs at once: its cores."""
    target = resolve_target()
    if target.backend.kind == "cpu":
        return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return int(math.prod(target.description.get("grid", ())))
