"""Finds the names that a model's code uses, line by line as it runs."""

import dis
import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import CodeType, FrameType
from typing import Any

# What torch's tracing itself runs. The model's own use of these is judged by what it reaches, in guards.py.
_LIBRARIES = sys.stdlib_module_names | {"mpmath", "numpy", "optree", "sympy", "torch", "typing_extensions"}
_OURS = tuple(f"tilelang.{each}" for each in ("autotuner", "host", "ops", "pytorch"))
AUTOGRAD_FUNCTIONS = "torch.autograd.function"
# What these call is the application's: an imported module's body, a log handler, a hook that shows warnings.
_SERVICES = ("importlib", "logging", "warnings")


@dataclass(frozen=True)
class Line:
    """`variables` are looked up in `scope`, its globals. `names` are all that may name an attribute."""

    scope: dict[str, Any]
    variables: frozenset[str]
    names: frozenset[str]
    imports: frozenset[str]

    @property
    def module(self) -> str:
        return self.scope.get("__name__") or ""


def is_library(module: str) -> bool:
    return module.partition(".")[0] in _LIBRARIES


def is_layer(module: str) -> bool:
    return module.startswith("torch.nn.modules.")


@contextmanager
def watching_lines(before: Callable[[Line], None]) -> Iterator[None]:
    """Calls `before` ahead of the first run of each line of the model, of torch's layers, and of `Function.apply`."""
    waiting: dict[tuple[CodeType, int], dict[int, Line]] = {}

    def on_call(frame: FrameType, _event: str, _argument: Any) -> Any:
        module = frame.f_globals.get("__name__") or ""
        is_watched = is_layer(module) or module == AUTOGRAD_FUNCTIONS
        if not is_watched and (is_library(module) or module.startswith(_OURS)):
            return None
        if (key := (frame.f_code, id(frame.f_globals))) not in waiting:
            if _is_called_by_a_service(frame):
                return None
            waiting[key] = _lines(frame.f_code, frame.f_globals)
        return on_line if waiting[key] else None

    def on_line(frame: FrameType, event: str, _argument: Any) -> Any:
        if event == "line" and (line := waiting[frame.f_code, id(frame.f_globals)].pop(frame.f_lineno, None)):
            before(line)
        return on_line

    previous, was_collecting = sys.gettrace(), gc.isenabled()
    # A collection runs finalisers and callbacks from all over the process, which would pass for the model's code.
    gc.disable()
    sys.settrace(on_call)
    try:
        yield
    finally:
        sys.settrace(previous)
        if was_collecting:
            gc.enable()


@contextmanager
def without_watching_lines() -> Iterator[None]:
    tracer = sys.gettrace()
    sys.settrace(None)
    try:
        yield
    finally:
        sys.settrace(tracer)


def _is_called_by_a_service(frame: FrameType | None) -> bool:
    """Whether one of `_SERVICES` lies between the start of the model's call and this frame."""
    while frame and frame.f_globals.get("__package__") != __package__:
        if str(frame.f_globals.get("__name__")).partition(".")[0] in _SERVICES:
            return True
        frame = frame.f_back
    return False


def _lines(code: CodeType, scope: dict[str, Any]) -> dict[int, Line]:
    starts, number = dict(dis.findlinestarts(code)), code.co_firstlineno
    by_line: dict[int, list[dis.Instruction]] = {}
    for instruction in dis.get_instructions(code):
        number = starts.get(instruction.offset) or number
        by_line.setdefault(number, []).append(instruction)
    return {number: _line(code, scope, instructions) for number, instructions in by_line.items()}


def _line(code: CodeType, scope: dict[str, Any], instructions: list[dis.Instruction]) -> Line:
    def arguments(*endings: str) -> frozenset[str]:
        return frozenset(x.argval for x in instructions if x.opname.endswith(endings) and isinstance(x.argval, str))

    names = arguments("_ATTR", "_METHOD", "_CONST", "IMPORT_FROM") | {code.co_name}
    variables = arguments("_GLOBAL", "LOAD_NAME")
    # A relative import names a module within one of the packages round this one.
    parts = (scope.get("__package__") or "").split(".")
    packages = [parts[:depth] for depth in range(len(parts) + 1)]
    imports = {".".join([*package, name]).strip(".") for name in arguments("IMPORT_NAME") for package in packages}
    return Line(scope, variables, names, frozenset(imports | {name.partition(".")[0] for name in imports}))
