"""Python imports this as it starts. It activates the runner once the program has imported torch or tilelang.

So a process that needs neither pays nothing, and a script may still set environment variables ahead of its imports.
"""

import importlib
import importlib.util
import json
import os
import sys
from typing import Any

# These import each other, so only the end of the outermost import finds them all whole.
_AWAITED = ("tilelang", "torch", "tvm", "tvm_ffi")


class _Waiter:
    def __init__(self) -> None:
        self._is_importing = False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _AWAITED or self._is_importing:
            return None
        finders = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in finders)), None)
        if spec is not None and spec.loader is not None:
            spec.loader = _Loader(spec.loader, self)
        return spec

    def execute(self, loader: Any, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = loader
        self._is_importing = True
        try:
            loader.exec_module(module)
            if self in sys.meta_path:
                importlib.import_module("tilelang.runner.activate").activate()
                sys.meta_path.remove(self)
        finally:
            self._is_importing = False


class _Loader:
    def __init__(self, loader: Any, waiter: _Waiter) -> None:
        self._loader, self._waiter = loader, waiter

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        self._waiter.execute(self._loader, module)


def _start() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if json.loads(os.environ.get("TILELANG_RUN", "{}")).get("prefix") == sys.prefix:
        sys.meta_path.insert(0, _Waiter())
    # This file hides the installation's own.
    own = sys.modules.pop(__name__)
    if importlib.util.find_spec(__name__):
        importlib.import_module(__name__)
    sys.modules.setdefault(__name__, own)


if __name__ == "sitecustomize":
    _start()
