"""The environment variables that show, or stop, the compiler's work. They are read each time that they matter."""

import os
from pathlib import Path

from ..errors import CompileError

_PREFIX = "TILELANG_"
_OFF = ("", "0", "false", "no", "off")
_ON = ("1", "true", "yes", "on")


def _text(name: str) -> str:
    return os.environ.get(_PREFIX + name, "").strip()


def _is_on(name: str) -> bool:
    text = _text(name).lower()
    if text not in _OFF + _ON:
        raise CompileError(f"{_PREFIX}{name} must be 0 or 1, not {_text(name)!r}")
    return text in _ON


def _path(name: str) -> Path | None:
    return Path(text).expanduser() if (text := _text(name)) else None


def compile_only() -> bool:
    return _is_on("COMPILE_ONLY")


def initial_ir() -> Path | None:
    return _path("INITIAL_IR")


def final_ir() -> Path | None:
    return _path("FINAL_IR")


def verbose_passes() -> bool:
    return _text("VERBOSE_PASSES").lower() not in _OFF


def debug_locations() -> bool:
    return _is_on("DEBUG_LOCATIONS")


def verbose_errors() -> bool:
    return _is_on("VERBOSE_ERRORS")


def cache_folder() -> Path | None:
    return _path("CACHE_DIR")


def cache_disabled() -> bool:
    return _is_on("DISABLE_CACHE")


def watches_passes() -> bool:
    """Whether the user asked to see the passes run, so that no cache may stand in for them."""
    return bool(initial_ir() or final_ir() or verbose_passes())
