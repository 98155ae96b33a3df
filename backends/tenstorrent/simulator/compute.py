"""The compute kernel's threads: unpack feeds math through the source registers, and math feeds pack through DST."""

import itertools
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numpy as np

from ..ir import numerics
from ..ir.calls import fpu, registers, sfpu
from ..ir.calls.row import SPARE, DeviceCall
from ..ir.formats import ENCODED, Format
from ..ir.queues import Fault, Wait
from ..runtime.tensors import TILE
from .core import SOURCE_BANKS, Core
from .instructions import ADD, AS_BFLOAT16, AS_IT_IS, AS_TF32, ROUNDED_TO_BFLOAT16
from .memory import TileQueue
from .multiplier import Multiplier
from .recording import JUNK, SCRATCH, Patch, Recorder, tile_at
from .thread import ComputeThread


def _free_source_registers() -> str:
    return "the math thread to take its last operands"


def _operands() -> str:
    return "operands from the unpack thread"


def _as_factor(recorder: Recorder, target: int, source: int, format_of_a: Format) -> Patch:
    """The FPU reads both of its registers in the format of SrcA, so a bfloat16 there cuts SrcB short too."""
    if format_of_a.stored is Format.FLOAT16:
        recorder.apply(numerics.float16_on_fpu, target, source)
    else:
        recorder.convert(target, source, AS_BFLOAT16 if format_of_a.is_narrow else AS_TF32)
    return tile_at(target)


class Unpacker(ComputeThread):
    _sent = 0

    def configure(self, src_a: TileQueue, src_b: TileQueue, output: TileQueue) -> None:
        self.sources = (src_a, src_b)
        self.started_with: tuple[TileQueue, TileQueue] | None = self.sources  # until something is unpacked

    def reconfig_data_format(self, call: DeviceCall, cb_a: int, cb_b: int) -> None:
        self.require_startup(call)
        self.sources = (self.queues[cb_a], self.queues[cb_b])

    def _is_ready(self, call: DeviceCall, **queues: TileQueue) -> bool:
        self.require_startup(call)
        assert call.formats is not None
        for register, name, source in zip("AB", call.formats, self.sources, strict=True):
            queue = queues[name]
            if (queue.format, queue.unpacks_to_dst) != (source.format, source.unpacks_to_dst):
                raise Fault(
                    f"{call.function} reads {queue.label} through Src{register}, which is set up for the format "
                    f"of {source.label}: reconfig_data_format is missing, or the operands' order is wrong"
                )
            if queue.unpacks_to_dst and not call.unpacks_to_dst:
                raise Fault(f"{call.function} reads {queue.label}, which unpacks to DST and cannot feed the FPU")
        return len(self.core.operands) < SOURCE_BANKS

    def _send(self, operands: Any) -> None:
        self.started_with = None
        self.core.operands.append(operands)
        self.core.events += 1
        self._sent += 1

    def _factors(self, tiles: Sequence[int], format_of_a: Format) -> list[Patch]:
        """A call with more than a bank holds has too many results for DST as well, and the math thread says so."""
        first = self.core.banks[self._sent % SOURCE_BANKS]
        places = zip(range(first, first + self.core.tensix.dst_tiles + 1), tiles, strict=False)
        return [_as_factor(self.recorder, target, source, format_of_a) for target, source in places]

    def unpack_tile(self, call: DeviceCall, cb: int, tile: int, _dst: int) -> Wait:
        queue = self.queues[cb]
        if not self._is_ready(call, cb=queue):
            return _free_source_registers
        if call is fpu.SPREAD_ROW and self.core.tensix.dst_is_32_bit and queue.format.is_narrow:
            raise Fault(f"{call.function} cannot spread a bfloat16 row of {queue.label} into a 32-bit DST")
        (page,), bank = queue.readable(tile), self.core.banks[self._sent % SOURCE_BANKS]
        if queue.format in ENCODED and call in fpu.KEEPING_BITS.values():
            self.recorder.apply(partial(numerics.fields_of, format=queue.format), bank, page)
            page = bank
        elif queue.format.stored is Format.FLOAT16:
            self.recorder.apply(numerics.float16_on_fpu, bank, page)
            page = bank
        self.recorder.convert(bank, page, AS_IT_IS if queue.unpacks_to_dst else AS_TF32)
        self._send(bank)
        return None

    def unpack_pair(self, call: DeviceCall, cb_a: int, cb_b: int, tile_a: int, tile_b: int, _dst: int) -> Wait:
        a, b = self.queues[cb_a], self.queues[cb_b]
        if not self._is_ready(call, cb_a=a, cb_b=b):
            return _free_source_registers
        self._send(self._factors([*a.readable(tile_a), *b.readable(tile_b)], a.format))
        return None

    def unpack_with_scaler(self, call: DeviceCall, cb: int, cb_scaler: int, _cb_out: int, tile: int, _dst: int) -> Wait:
        queue, scaler = self.queues[cb], self.queues[cb_scaler]
        if not self._is_ready(call, cb=queue, cb_scaler=scaler):
            return _free_source_registers
        page, factor = self._factors([*queue.readable(tile), *scaler.readable(0)], self.sources[0].format)
        self._send((page, factor[:1, :1]))
        return None

    def unpack_factors(
        self,
        call: DeviceCall,
        cb_a: int,
        cb_b: int,
        tile_a: int,
        tile_b: int,
        _dst: int,
        _transpose: int,
        columns: int = 1,
        rows: int = 1,
        depth: int = 1,
    ) -> Wait:
        a, b = self.queues[cb_a], self.queues[cb_b]
        if not self._is_ready(call, cb_a=a, cb_b=b):
            return _free_source_registers
        if a is not b and self.sources is self.started_with and self.sources == (a, b):
            raise Fault(f"a matmul of {a.label} and {b.label} comes first, so the start-up needs SrcOrder::Reverse")
        self._send(self._factors([*b.readable(tile_b, columns), *a.readable(tile_a, rows, depth)], b.format))
        return None


class _Section:
    """One half of DST, or all of it, as the tiles from `first` on. A slot that has not been written is undefined.

    The passes compute no tile that is not needed, so one that is lost unread means that a call has a wrong slot.
    """

    def __init__(self, first: int, capacity: int) -> None:
        self.first, self.capacity = first, capacity
        self.written: set[int] = set()
        self.unread: dict[int, str] = {}  # the call that wrote each
        self.pooled: set[int] = set()  # the slots whose maxima are not in a column yet
        self.sfpu_thread: str | None = None  # the one that has used the SFPU since the section was committed

    def check(self, slot: int, subject: str) -> int:
        if not 0 <= slot < self.capacity:
            raise Fault(f"{subject} uses DST slot {slot}, and a section has {self.capacity}")
        return slot

    def read(self, slot: int, subject: str) -> int:
        """Gives its tile."""
        if self.so_far(slot, subject) is None:
            raise Fault(f"{subject} reads DST slot {slot}, which nothing has written in this section")
        if slot in self.pooled:
            raise Fault(f"{subject} reads DST slot {slot} straight after pool_rows: reduce_tile is missing")
        return self.first + slot

    def so_far(self, slot: int, subject: str) -> Patch | None:
        """What a call that accumulates starts from; None in a clean slot."""
        self.unread.pop(slot, None)
        return tile_at(self.first + slot) if self.check(slot, subject) in self.written else None

    def write(self, slot: int, subject: str) -> int:
        """Gives its tile, which the caller is to write."""
        if slot in self.unread:
            raise Fault(f"{subject} overwrites DST slot {slot} before anything reads the result of {self.unread[slot]}")
        self.written.add(self.check(slot, subject))
        self.unread[slot] = subject
        self.pooled.discard(slot)
        return self.first + slot

    def spoil(self, slot: int, subject: str) -> int:
        tile = self.write(slot, subject)
        del self.unread[slot]
        return tile

    def share_sfpu(self, thread: str, subject: str) -> None:
        if self.sfpu_thread not in (None, thread):
            raise Fault(f"{subject} may use the SFPU while the {self.sfpu_thread} thread does: reclaim_sfpu is missing")
        self.sfpu_thread = thread

    def release(self) -> None:
        for slot, writer in self.unread.items():
            raise Fault(f"releases DST slot {slot} before anything reads or packs the result of {writer}")


class _Holder(ComputeThread):
    """A thread that holds a section of DST, and can run the SFPU on it."""

    def __init__(self, core: Core, name: str) -> None:
        super().__init__(core, name)
        self.section: _Section | None = None

    def _run_sfpu(self, call: Any, args: tuple[Any, ...], section: _Section, subject: str) -> None:
        named = dict(zip(call.params, args, strict=True))
        output = section.check(named.pop("dst_out", args[0]), subject)
        if SPARE in named:
            self.recorder.fill(tile_at(section.spoil(named.pop(SPARE), subject)), JUNK)
        tiles = [section.read(value, subject) for name, value in named.items() if name.startswith("dst")]
        scalars = [
            None if name.startswith("dst") else value if name == "bits" else np.float32(value)
            for name, value in named.items()
        ]
        function = partial(_on_sfpu, call, self.core.tensix.dst_is_32_bit, scalars)
        target = section.write(output, subject)
        if not tiles and (constant := function()).size == 1:
            self.recorder.fill(tile_at(target), constant.view(np.int32).item())
        else:
            self.recorder.apply(function, target, *tiles)


def _on_sfpu(call: Any, dst_is_32_bit: bool, scalars: Sequence[Any], *tiles: np.ndarray) -> np.ndarray:
    """`scalars` has None in the place of each tile."""
    each_tile = iter(tiles)
    result = np.asarray(call.meaning(*[next(each_tile) if x is None else x for x in scalars]), np.float32)
    if dst_is_32_bit:
        return result
    result = numerics.truncate(np.atleast_1d(result), 7)
    if call in (sfpu.SELECT_BITS, sfpu.TRANSPOSE_IN_DST):
        return result
    return np.asarray(np.copysign(numerics.flushed(result), result))  # as the SFPU stores a bfloat16


@cache
def _places_of_init(call: DeviceCall) -> list[int]:
    """Which of a call's arguments its init must have had."""
    assert call.init is not None
    return [call.params.index(name) for name in call.init.params]


class Math(_Holder):
    def __init__(self, core: Core, name: str) -> None:
        super().__init__(core, name)
        self.inits: dict[str, tuple[DeviceCall, tuple[Any, ...]]] = {}  # by the unit that each has set up
        self.owed_uninit: DeviceCall | None = None
        self.multiplier = Multiplier(core.tensix, core.recorder)
        self.acquired = 0  # sections
        self.last_buffer = ""  # to say, in a fault, whose data DST holds

    def init(self, call: DeviceCall, *args: int) -> None:
        self.require_startup(call)
        self.finish()
        self.inits |= dict.fromkeys(call.units, self._setup(call, args))
        self._share_sfpu(call)

    def _setup(self, init: DeviceCall, args: tuple[int, ...]) -> tuple[DeviceCall, tuple[Any, ...]]:
        if init.goes_by_formats:
            return init, tuple((self.queues[cb].format, self.queues[cb].unpacks_to_dst) for cb in args)
        return init, args

    def _share_sfpu(self, call: DeviceCall) -> None:
        for section in self.core.sections if call.uses_sfpu else ():
            section.share_sfpu(self.name, call.function)

    def reclaim_sfpu(self, _call: DeviceCall) -> Wait:
        return (lambda: "the pack thread to release DST") if self.core.sections else None

    def uninit(self, _call: DeviceCall, _cb: int) -> None:
        self.inits, self.owed_uninit = {}, None

    def tile_regs_acquire(self, _call: DeviceCall) -> Wait:
        if self.section is not None:
            raise Fault("acquires DST twice: tile_regs_commit is missing")
        if len(self.core.sections) == self.core.tensix.dst_sections:
            return lambda: "the pack thread to release DST"
        self.section = _Section(self.core.dst[self.acquired % len(self.core.dst)], self.core.tensix.dst_tiles)
        self.acquired += 1
        return None

    def tile_regs_commit(self, _call: DeviceCall) -> None:
        if self.section is None:
            raise Fault("commits DST without holding it: tile_regs_acquire is missing")
        self.core.sections.append(self.section)
        self.section = None
        self.core.events += 1

    def _begin(self, call: DeviceCall, args: tuple[Any, ...]) -> tuple[_Section, str]:
        """Checks that a call may run now. Gives the section, and the call as a fault would name it."""
        assert call.init is not None
        if call.formats:
            self.last_buffer = f" on {self.queues[args[0]].label}"
        subject = call.function + self.last_buffer
        wanted = self._setup(call.init, tuple([args[place] for place in _places_of_init(call)]))
        for unit in call.init.units:
            if (current := self.inits.get(unit)) != wanted:
                last = f"the last init was {current[0].function}" if current else "none is in force"
                raise Fault(f"{subject} needs {call.init.function} with the same arguments, and {last}")
        if self.section is None:
            raise Fault(f"{subject} comes before tile_regs_acquire")
        self.owed_uninit = call.uninit
        return self.section, subject

    def _take(self) -> Any:
        self.core.events += 1
        return self.core.operands.popleft()

    def _on_fpu(self, call: Any, operands: Sequence[Patch], held: Patch | None, target: int) -> None:
        self.multiplier.slot = target
        call.meaning(*operands, self.multiplier, held)
        self.recorder.convert(target, target, AS_IT_IS if self.core.tensix.dst_is_32_bit else ROUNDED_TO_BFLOAT16)

    def move_to_dst(self, call: Any, *args: int) -> Wait:
        if not self.core.operands:
            return _operands
        section, subject = self._begin(call, args)
        source, target, is_32_bit = self._take(), section.write(args[-1], subject), self.core.tensix.dst_is_32_bit
        conversion = AS_IT_IS if is_32_bit else AS_BFLOAT16
        if not self.queues[args[0]].unpacks_to_dst and call not in fpu.KEEPING_BITS.values():
            if is_32_bit or call in (fpu.SPREAD_COLUMN, fpu.SPREAD_SCALAR):
                conversion = conversion._replace(drops_nan=True, flushes=True)
            elif call.init is not fpu.COPY.init:
                conversion = conversion._replace(flushes=True)
        if not (part := call.meaning(tile_at(source))).is_tile:
            self.recorder.move(tile_at(source := target), part)
        self.recorder.convert(target, source, conversion)
        return None

    move_through_fpu = move_to_dst

    def combine_pair(self, call: Any, *args: int) -> Wait:
        if not self.core.operands:
            return _operands
        section, subject = self._begin(call, args)
        held = section.so_far(args[-1], subject) if call.accumulates else None
        self._on_fpu(call, self._take(), held, section.write(args[-1], subject))
        return None

    def combine_with_dst(self, call: Any, cb: int, tile: int, dst: int) -> Wait:
        if not self.core.operands:
            return _operands
        section, subject = self._begin(call, (cb, tile, dst))
        format, held, bank = self.queues[cb].format, section.read(dst, subject), self._take()
        operands = _as_factor(self.recorder, SCRATCH[2], held, format), _as_factor(self.recorder, bank, bank, format)
        self._on_fpu(call, operands, None, section.write(dst, subject))
        return None

    def multiply(self, call: Any, *args: int) -> Wait:
        if not self.core.operands:
            return _operands
        section, subject = self._begin(call, args)
        dst, transpose, columns, rows = (*args[4:], 1, 1)[:4]
        section.check(dst, subject)
        section.check(dst + rows * columns - 1, subject)
        factors, multiplier = self._take(), self.multiplier
        for slot, (left, right) in enumerate(itertools.product(factors[columns:], factors[:columns]), dst):
            held, multiplier.slot = section.so_far(slot, subject), section.write(slot, subject)
            call.meaning(multiplier, left, right, transpose, held)
        return None

    def reduce(self, call: Any, *args: int) -> Wait:
        if not self.core.operands:
            return _operands
        section, subject = self._begin(call, args)
        (tile, scaler), slot = self._take(), args[-1]
        held, self.multiplier.slot = section.so_far(slot, subject), section.write(slot, subject)
        lanes, whole = call.meaning(self.multiplier, tile, scaler, held), tile_at(self.multiplier.slot)
        self.recorder.fill(whole[1:] if lanes.rows == 1 else whole[:, 1:], JUNK)
        if call is fpu.POOL_ROWS:
            section.pooled.add(slot)
        return None

    pool = reduce

    def compute_in_dst(self, call: Any, *args: Any) -> None:
        section, subject = self._begin(call, args)
        self._share_sfpu(call)
        self._run_sfpu(call, args, section, subject)

    def finish(self) -> None:
        if self.owed_uninit is not None:
            raise Fault(f"{self.owed_uninit.function} is missing after the last call{self.last_buffer}")


class Packer(_Holder):
    def __init__(self, core: Core, name: str) -> None:
        super().__init__(core, name)
        self.adds = self.clamps = False
        self.next_tile: dict[int, int] = {}  # where `pack_block` goes on, in each circular buffer

    def configure(self, src_a: TileQueue, src_b: TileQueue, output: TileQueue) -> None:
        self.output = output

    def pack_reconfig_l1_acc(self, _call: DeviceCall, is_on: int) -> None:
        self.adds = bool(is_on)

    def pack_relu_config(self, _call: DeviceCall, is_on: int) -> None:
        self.clamps = bool(is_on)

    def cb_push_back(self, call: DeviceCall, cb: int, count: int) -> None:
        super().cb_push_back(call, cb, count)
        self.next_tile.pop(cb, None)

    def finish(self) -> None:
        if self.adds or self.clamps:
            raise Fault(f"{'pack_reconfig_l1_acc' if self.adds else 'pack_relu_config'} is left on for the next kernel")

    def pack_reconfig_data_format(self, call: DeviceCall, cb: int) -> None:
        self.require_startup(call)
        self.output = self.queues[cb]

    def tile_regs_wait(self, _call: DeviceCall) -> Wait:
        if not self.core.sections:
            return lambda: "the math thread to commit DST"
        if self.section is not None:
            raise Fault("waits for DST twice: tile_regs_release is missing")
        self.section = self.core.sections[0]
        return None

    def tile_regs_release(self, _call: DeviceCall) -> None:
        if self.section is None:
            raise Fault("releases DST without holding it: tile_regs_wait is missing")
        self.section.release()
        self.section = None
        self.core.sections.popleft()
        self.core.events += 1

    def compute_in_dst(self, call: DeviceCall, *args: Any) -> None:
        if self.section is None:
            raise Fault(f"{call.function} comes before tile_regs_wait")
        self.section.share_sfpu(self.name, call.function)
        self._run_sfpu(call, args, self.section, call.function)

    def pack_block(self, call: DeviceCall, dst: int, cb: int, count: int) -> None:
        first = self.next_tile.get(cb, 0)
        for step in range(count):
            self.pack_tile(call, dst + step, cb, first + step)
        self.next_tile[cb] = first + count

    def pack_tile(self, call: DeviceCall, dst: int, cb: int, tile: int) -> None:
        self.require_startup(call)
        queue = self.queues[cb]
        if self.section is None:
            raise Fault(f"packs into {queue.label} without holding DST: tile_regs_wait is missing")
        if queue.format != self.output.format:
            raise Fault(
                f"packs into {queue.label} in the format of {self.output.label}: pack_reconfig_data_format is missing"
            )
        source, page = self.section.read(dst, f"packing into {queue.label}"), queue.writable(tile)
        queue.storage.packed.add(queue.back + tile)
        recorder, conversion = self.recorder, AS_IT_IS
        if encode := _encoder(call, queue.format):
            recorder.apply(encode, SCRATCH[0], source)
            source = SCRATCH[0]
        elif call in registers.KEEPING_BITS.values():
            conversion = AS_BFLOAT16
        elif queue.format is Format.BFLOAT16 or not self.core.tensix.dst_is_32_bit:
            conversion = ROUNDED_TO_BFLOAT16
        conversion = conversion._replace(clamps=True) if self.clamps else conversion
        if not self.adds:
            recorder.convert(page, source, conversion)
            return
        if conversion != AS_IT_IS:
            recorder.convert(SCRATCH[0], source, conversion)
            source = SCRATCH[0]
        recorder.emit(ADD, page * TILE**2, source * TILE**2, 0, 0, 0, 0, 0)
        recorder.convert(page, page, ROUNDED_TO_BFLOAT16 if queue.format is Format.BFLOAT16 else AS_IT_IS)


@cache
def _encoder(call: DeviceCall, format: Format) -> Callable[[np.ndarray], np.ndarray] | None:
    """What gives the numbers of a page in this format, unless a `Conversion` does."""
    if format not in ENCODED:
        return numerics.packed_as_float16 if format is Format.PACKED_FLOAT16 else None
    if call in registers.OF_PAIRS.values():
        return lambda tile: numerics.numbers_of(numerics.unpaired(tile.view(np.uint32)), format)
    return lambda tile: numerics.numbers_of(tile.view(np.uint32) >> 16, format)
