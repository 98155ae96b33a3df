"""Printing and asserting while a kernel runs."""

import builtins
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from tvm import tirx

from ..ir import nodes, ops
from ..ir.nodes import Expr
from ..ir.ops.printing import PRINT_THREADS, Form
from . import arithmetic, tile_op
from .buffers import Buffer, Slice, as_slice
from .loops import each_index
from .scalar import is_run_time
from .statements.builder import Kind, current, refusal
from .thread_op import get_block_bindings, get_thread_bindings, open_launch


@dataclass(frozen=True, eq=False)
class Text:
    """An f-string that holds run-time values."""

    parts: tuple[Any, ...]

    def __str__(self) -> str:
        return "".join(map(str, self.parts))


@dataclass(frozen=True)
class _Options:
    """The keywords that only a device understands."""

    thread: str | None = None
    num_pages: int | None = None
    _dump_dst_registers: bool = False
    label: str | None = None

    def check(self, values: Iterable[Any]) -> None:
        tensors = [value for value in values if _is_tensor(value)]
        if self.thread not in (None, *PRINT_THREADS):
            raise refusal(f"there is no thread {self.thread!r}", f"use one of {', '.join(PRINT_THREADS)}")
        if self.num_pages is not None and (type(self.num_pages) is not int or self.num_pages < 1):
            raise refusal(f"`num_pages` must be a compile-time integer of at least 1, not {self.num_pages!r}")
        if self.num_pages is not None and not tensors:
            raise refusal("`num_pages` needs a whole tensor to print", "leave it out for a scalar, buffer or slice")
        if tensors and self.thread is not None:
            raise refusal("a tensor's pages are printed by a data-movement core", "leave `thread` out")
        if self.label is not None and not (self._dump_dst_registers and isinstance(self.label, str)):
            raise refusal("`label` is a string that heads a dump", "pass it with `_dump_dst_registers=True`")


def builtin_print(
    *values: Any, sep: Any = None, end: Any = None, file: Any = None, flush: Any = 0, **more: Any
) -> None:
    """What Python's `print` does in a kernel. Inside a launch, it prints when the kernel runs.

    It stays Python's own with `file=`, and for what only Python can show, such as a list, beside no run-time value.
    """
    builder = current("`print`")
    if unknown := sorted(set(more) - set(vars(_Options()))):
        raise refusal(f"`print` has no keyword `{unknown[0]}`", f"its own are {', '.join(vars(_Options()))}")
    others = [value for value in values if not _is_printable(value)]
    is_python = bool(others) and not any(is_run_time(v) or isinstance(v, Text | Buffer | Slice) for v in values)
    if not more and (is_python or file is not None or not builder.inside(Kind.LAUNCH)):
        builtins.print(*values, sep=sep, end=end, file=file, flush=flush)
        return
    builder.require_launch("a device's `print`")
    if more and (others or file is not None):
        problem = arithmetic.describe(others[0]) if others else "to a `file`"
        raise refusal(f"a device cannot print {problem}", "print strings, scalars, buffers, slices and tensors")
    options = _Options(**more)
    options.check(values)
    items: list[Any] = []
    for position, value in enumerate(values):
        if isinstance(value, Buffer | Slice):
            _print_shaped([*items, "\n"] if items else [], value, "tile", options)
            items = []
        else:
            items += [" " if sep is None else sep] if items and position else []
            items += value.parts if isinstance(value, Text) else [value]
    if items or not (values or options._dump_dst_registers):
        _emit([*items, "\n" if end is None else end], thread=options.thread)
    if options._dump_dst_registers:
        builder.require_whole_block("a dump of the DST registers")
        _emit([], form="dst", label=options.label or "", thread=options.thread)


def print(
    obj: Any = None,
    msg: str = "",
    warp_group_id: int = 0,
    warp_id: int = 0,
    *,
    thread: str | None = None,
    num_pages: int | None = None,
    _dump_dst_registers: bool = False,
    label: str | None = None,
) -> None:
    """Prints a scalar, each element of a buffer, or just `msg`, with the indices of the block and the thread.

    What is the same for all threads is printed once for each block, so the choice of a warp has no effect.
    """
    builder, options = current("`T.print`"), _Options(thread, num_pages, _dump_dst_registers, label)
    launch = open_launch("`T.print`")
    options.check([obj])
    if isinstance(obj, str):
        obj, msg = None, f"{obj} {msg}" if msg else obj
    if obj is not None and not _is_printable(obj):
        raise refusal(f"`T.print` cannot print {arithmetic.describe(obj)}", "print a scalar, a buffer or a slice")
    is_shaped = isinstance(obj, Buffer | Slice)
    is_per_thread = launch.thread_var is not None and not builder.inside(Kind.PARALLEL)
    is_per_thread &= not is_shaped or as_slice(obj, "").buffer.scope() in nodes.PER_THREAD
    threads = get_thread_bindings() if is_per_thread else [0, 0, 0]
    start = [f"msg='{msg}' BlockIdx=", *_triple(get_block_bindings()), ", ThreadIdx=", *_triple(threads)]
    if is_shaped:
        _print_shaped([*start, ": "], obj, "elements", options)
    elif obj is not None:
        value = arithmetic.expression(obj)
        _emit([*start, f": dtype={nodes.dtype_of(value)} value=", value, "\n"], thread=thread)
    elif msg or not _dump_dst_registers:
        _emit([*start, "\n"], thread=thread)
    if _dump_dst_registers:
        builtin_print(_dump_dst_registers=True, label=label, thread=thread)


def device_assert(condition: Any, msg: str = "", no_stack_info: bool = False) -> None:
    """Stops the kernel, with `msg` and this line, if it gets here and `condition` does not hold."""
    builder = current("`T.device_assert`")
    test = arithmetic.condition(condition)
    if not nodes.as_int(test):
        builder.emit(nodes.assertion(test, str(msg), builder.span))


def _triple(indices: Any) -> list[Any]:
    return ["(", indices[0], ", ", indices[1], ", ", indices[2], ")"]


def _is_printable(value: Any) -> bool:
    return isinstance(value, str | Text | Buffer | Slice) or arithmetic.as_operand(value) is not None


def _is_tensor(value: Any) -> bool:
    return isinstance(value, Buffer) and value.scope() == nodes.GLOBAL


def _print_shaped(start: list[Any], value: Buffer | Slice, form: Form, options: _Options) -> None:
    builder, part = current("a print"), as_slice(value, "what is printed")
    name = part.buffer.use().name
    if part.buffer.scope() in nodes.PER_THREAD or (builder.inside(Kind.PARALLEL) and not _is_tensor(value)):
        with each_index(tirx.ForKind.SERIAL, part.long_extents) as at:
            index: Any = 0
            for offset, extent in zip(at, part.long_extents, strict=True):
                index = arithmetic.binary("+", arithmetic.binary("*", index, extent), offset)
            about = [f"buffer={name}, index=", index, f", dtype={part.dtype}, value="]
            _emit([*start, *about, part.element(at), "\n"], thread=options.thread)
        return
    builder.require_whole_block("a print of a tensor")
    if _is_tensor(value) and (form == "tile" or options.num_pages is not None):
        whole = nodes.whole(part.buffer.storage.use())
        start = [*start, "\n"] if form == "elements" else start
        _emit(start, form="pages", region=whole, name=name, num_pages=options.num_pages or 1)
        return
    if options.thread == "math":
        raise refusal("the math thread cannot read a buffer, so it cannot print one", 'use "pack" or "unpack"')
    on_chip = tile_op.on_chip(part)
    is_whole = form == "tile" and isinstance(value, Buffer) and on_chip is part
    _emit(start, form=form, region=on_chip.region(), name=name, queue=is_whole, thread=options.thread)


def _emit(values: Iterable[Any], **fields: Any) -> None:
    items: list[str | Expr] = []
    for value in values:
        if is_run_time(value):
            items.append(arithmetic.expression(value))
            continue
        constant = arithmetic.as_operand(value)
        text = str(value if constant is None else arithmetic.number_in(constant))
        items += [items.pop() + text if items and isinstance(items[-1], str) else text]
    builder = current("a print")
    builder.emit(ops.Print(tuple(items), builder.span, **fields).to_stmt())
