"""A thread's prints, as TT-Metal's print server shows them."""

import os
import re
import sys
from functools import lru_cache
from typing import Any

import numpy as np

from ..ir.calls.row import DeviceCall
from ..ir.queues import Fault, Wait
from .core import Core

VARIABLE = "TT_METAL_DPRINT_CORES"

_RISCS = {"writer": "BR", "reader": "NC", "unpack": "TR0", "math": "TR1", "pack": "TR2"}
_CORE = r"\(\d+,\d+\)"
_L1_WORD = 16  # bytes; a compute thread counts its queues in these


def is_printing() -> bool:
    return bool(os.environ.get(VARIABLE))


@lru_cache
def selected_cores(setting: str) -> tuple[tuple[range, range], ...]:
    """The rectangles of cores that a value of the variable selects."""
    text = re.sub(r"\s", "", setting)
    numbers = [int(number) for number in re.findall(r"\d+", text)]
    if text.lower() in ("all", "worker"):
        return ((range(sys.maxsize), range(sys.maxsize)),)
    if re.fullmatch(f"{_CORE}-{_CORE}", text):
        return ((range(numbers[0], numbers[2] + 1), range(numbers[1], numbers[3] + 1)),)
    if text.lower() in ("", "dispatch") or re.fullmatch(rf"\d+,\d+|{_CORE}(,{_CORE})*", text):
        return tuple((range(x, x + 1), range(y, y + 1)) for x, y in zip(numbers[::2], numbers[1::2], strict=True))
    raise ValueError(f"cannot read {VARIABLE}={setting}; write x,y or (x,y),(x,y) or (x,y)-(x,y) or all")


def _text(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(value if isinstance(value, int) else np.float32(value)).removesuffix(".0")


class Printing:
    """The part of a thread that prints. A line comes out when it is complete."""

    core: Core
    name: str
    _line = ""

    def _write(self, text: str) -> None:
        self.core.recorder.look()
        x, y = self.core.position
        if any(x in xs and y in ys for xs, ys in selected_cores(os.environ.get(VARIABLE, ""))):
            *lines, self._line = (self._line + text).split("\n")
            sys.stdout.writelines(f"0:{x}-{y}:{_RISCS[self.name]}: {line}\n" for line in lines)

    def end_line(self) -> None:
        if self._line:
            self._write("\n")

    def dprint(self, _call: DeviceCall, message: tuple[Any, ...]) -> None:
        self._write(message[0].format(*map(_text, message[1:])))

    def stop(self, _call: DeviceCall, message: tuple[Any, ...]) -> None:
        # The last line names the source, as the scheduler is about to.
        raise Fault(message[0].format().rstrip("\n").rpartition("\n")[0])

    def print_cb_details(self, _call: DeviceCall, cb: int) -> None:
        queue = self.core.queues[cb]
        start, page = queue.address(0) // _L1_WORD, queue.page_bytes // _L1_WORD
        is_packer = self.name == "pack"
        details = {
            "size": queue.capacity * page,
            "limit": start + queue.capacity * page,
            "page_size": page,
            "num_pages": queue.capacity if is_packer else 0,
            "rd_ptr": 0 if is_packer else start + queue.front * page,
            "wr_ptr": start + queue.back * page if is_packer else 0,
            "wr_tile_ptr": 0,
        }
        self._write(f"cb_id {cb}: {{ {', '.join(f'{name}: {value}' for name, value in details.items())} }}\n")

    def _printed(self, cb: int, count: int, number: int, row: int, column: int) -> np.float32:
        queue = self.core.queues[cb]
        if self.name == "pack":
            tile = queue.storage.first + (queue.back - count) % queue.capacity + number
        else:
            (tile,) = queue.readable(number)
        return np.float32(self.core.recorder.look().tiles[tile, row, column])

    printed_bfloat16 = printed_float32 = _printed

    def printed_int32(self, *place: int) -> int:
        return int(self._printed(*place).view(np.int32))

    def printed_uint32(self, *place: int) -> int:
        return int(self._printed(*place).view(np.uint32))

    def show_slot(self, _call: DeviceCall, cb: int, number: int) -> None:
        queue = self.core.queues[cb]
        tile = self.core.recorder.look().tiles[queue.readable(number)[0]].copy()
        self.core.operands.append(tile if queue.format.is_float else tile.view(queue.format.value))
        self.core.events += 1

    def print_slot(self, _call: DeviceCall, _cb: int, _number: int) -> Wait:
        if not self.core.operands:
            return lambda: "the unpack thread to show it a tile to print"
        self.core.events += 1
        for number, row in enumerate(self.core.operands.popleft().tolist()):
            self._write(f"{number}: {' '.join(map(_text, row))}\n")
        return None
