"""The errors that users see. Each shows the line of the kernel that caused it."""

import linecache
from pathlib import Path
from typing import Any

import tvm_ffi


def source_line(span: Any) -> tuple[str, int, str]:
    """The file, line number and text that a TVM span points at."""
    path = str(span.source_name.name)
    return path, span.line, linecache.getline(path, span.line).rstrip()


def located(message: str, span: Any, hint: str | None = None) -> str:
    """`message`, then the source line at `span` with a marker under it, then what to write instead."""
    lines = [message]
    if span is not None:
        path, number, text = source_line(span)
        lines.append(f"  at {path}:{number}")
        if text:
            indent = len(text) - len(text.lstrip())
            # Span columns count from 1.
            start = min(max(span.column - 1, indent), len(text) - 1)
            end = min(span.end_column - 1, len(text)) if span.end_line == span.line else len(text)
            lines += [f"    {text[indent:]}", "    " + " " * (start - indent) + "^" * max(end - start, 1)]
    if hint:
        lines.append(f"  hint: {hint}")
    return "\n".join(lines)


class CompileError(Exception):
    """A kernel, target or option that the compiler refuses."""

    def __init__(self, message: str, span: Any = None, hint: str | None = None) -> None:
        # Only the message survives a trip through a TVM pass, so it holds everything.
        super().__init__(located(message, span, hint))


class SimulationError(RuntimeError):
    """A run went wrong: the kernel overran a buffer or failed an assertion, or a device program broke a rule."""


class MismatchError(AssertionError):
    """`kernel.check` found a difference. `file` and `line` are those of the operation that it blames, if any."""

    def __init__(self, message: str, span: Any = None) -> None:
        super().__init__(message)
        self.file: str | None = None if span is None else source_line(span)[0]
        self.line: int | None = None if span is None else source_line(span)[1]


tvm_ffi.register_error("CompileError", CompileError)
# Otherwise Ctrl-C comes out of a pass as a RuntimeError, which a loop over kernels would catch and go on from.
tvm_ffi.register_error("KeyboardInterrupt", KeyboardInterrupt)


def file_and_line(span: Any) -> str:
    """As in "kernels.py:12"."""
    path, line, _ = source_line(span) if span else ("", 0, "")
    return f"{Path(path).name}:{line}"
