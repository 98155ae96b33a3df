"""The one way in which a pass learns a fact about the target, or the value of an option."""

from collections.abc import Mapping
from typing import Any

import tvm

from ..errors import CompileError

_TARGET = "tl.target"
_OPTIONS = "options"


def attach(mod: tvm.IRModule, description: Mapping[str, Any], options: Mapping[str, Any]) -> tvm.IRModule:
    return mod.with_attr(_TARGET, {**description, _OPTIONS: dict(options)})


def query(mod: tvm.IRModule, *path: str) -> Any:
    """The entry at a key path, such as `("l1", "bytes")` or `("options", "math_fidelity")`."""
    entry = mod.attrs.get(_TARGET) if mod.attrs else None
    for key in path:
        if not isinstance(entry, Mapping) or key not in entry:
            raise CompileError(f"the module's target description has no entry {'.'.join(path)!r}")
        entry = entry[key]
    return entry
