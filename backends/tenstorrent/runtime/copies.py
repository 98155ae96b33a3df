"""Copies of ttnn tensors, for runs that must not change the caller's."""

import sys
from typing import Any


def copy_tensor(value: Any) -> Any:
    """None for any other value."""
    ttnn = sys.modules.get("ttnn")
    return ttnn.clone(value) if ttnn is not None and isinstance(value, ttnn.Tensor) and value.device() else None
