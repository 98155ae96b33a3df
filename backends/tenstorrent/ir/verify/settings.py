"""The compute kernel starts up once, each call finds its init and its formats in force, and nothing is left on."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from ..calls import fpu, queues, registers
from ..calls.pack_sfpu import RECLAIM
from ..calls.row import UNITS, DeviceCall
from ..formats import BYTES, Format
from ..queues import PRODUCER, Queue
from .state import UNKNOWN, Rule, State
from .steps import Call

_STARTED, _SOURCES, _PACKER, _OWED = "started", "source formats", "pack format", "owed uninit"
_FORWARDS = "operands of a start-up without SrcOrder::Reverse"  # until the first call that unpacks
_LENT = "the pack thread may be using the SFPU"
_SWITCHES = (registers.SET_PACK_ADDS, registers.SET_PACK_RELU)
_ON, _ENDS_ON = "on", "on in a loop's last trip"


def rules(call: Call, dst_is_32_bit: bool) -> Iterator[Rule]:
    row, args = call.row, call.args
    if row.uses_sfpu:
        yield partial(_use_sfpu, call)
    if row.borrows_sfpu:
        yield partial(_borrow_sfpu, call)
    elif row is RECLAIM:
        yield partial(_set, call, {_LENT: None})
    elif row in (registers.STARTUP, registers.MATMUL_STARTUP):
        yield partial(_start, call)
    elif row is registers.SET_SOURCE_FORMATS:
        yield partial(_set, call, {_SOURCES: _formats(args["cb_a"], args["cb_b"]), _FORWARDS: None})
    elif row is registers.SET_PACK_FORMAT:
        yield partial(_set, call, {_PACKER: call.queue.buffer.format})
    elif row in _SWITCHES:
        is_on = args["is_on"]
        value = (_ON if is_on else None) if isinstance(is_on, int) else _ENDS_ON if call.on_last_trip else UNKNOWN
        yield partial(_set, call, {row: value})
    elif row.actions.get("math") == "init":
        yield partial(_init, call, _init_of(row, args))
    elif row.actions.get("math") == "uninit":
        yield partial(_set, call, dict.fromkeys((*UNITS, _OWED)))
    elif row in registers.PACKS:
        format, keeps_bits = call.queue.buffer.format, row in registers.KEEPING_BITS.values()
        if dst_is_32_bit and keeps_bits and format not in (Format.BFLOAT16, Format.FLOAT16):
            call.refuse(f"packs 16 bits of each number, and {call.queue} holds 32")
        if (format in BYTES) != (row in registers.OF_PAIRS.values()):
            call.refuse(f"is not the pack for {call.queue}, which holds {format}: only bytes go in pairs")
        if format is Format.FLOAT16 and not keeps_bits:
            call.refuse(f"rounds what it packs, and {call.queue} holds the bits of {format}")
        yield partial(_pack, call)
    elif row is queues.PUSH:
        yield partial(_push, call)
    if row.formats:
        src_a, src_b = (args[name] for name in row.formats)
        _check_operands(call, src_a, src_b, dst_is_32_bit)
        yield partial(_unpack, call, _formats(src_a, src_b))
    if row.init:
        yield partial(_compute, call, row.init, _init_of(row.init, args))


def finish(state: State, last: Call) -> None:
    if owed := state.known(_OWED):
        last.refuse(f"ends the kernel, and {owed.function} is missing")
    for row in filter(state.known, _SWITCHES):
        last.refuse(f"ends the kernel with {row.function} left on")


def _formats(*operands: Queue) -> tuple[str, ...]:
    return tuple(f"{q.buffer.format} straight to DST" if q.unpacks_to_dst else q.buffer.format for q in operands)


def _init_of(row: DeviceCall, args: dict[str, Any]) -> Any:
    given = tuple(args[name] for name in row.params)
    if not all(isinstance(value, int | Queue) for value in given):
        return UNKNOWN
    return row, _formats(*given) if row.goes_by_formats else given


def _check_operands(call: Call, src_a: Queue, src_b: Queue, dst_is_32_bit: bool) -> None:
    for queue in (src_a, src_b):
        if queue.unpacks_to_dst and not call.row.unpacks_to_dst:
            call.refuse(f"reads {queue}, which unpacks to DST and cannot feed the FPU")
        if queue.buffer.format in BYTES and call.row not in fpu.KEEPING_BITS.values():
            call.refuse(f"reads {queue}, whose bytes only the SFPU can decode")
    if dst_is_32_bit and call.row is fpu.SPREAD_ROW and src_a.buffer.format.is_narrow:
        call.refuse(f"cannot spread a bfloat16 row of {src_a} into a 32-bit DST")
    if (src_a.buffer.format.stored is Format.FLOAT16) != (src_b.buffer.format.stored is Format.FLOAT16):
        call.refuse(f"reads {src_a} and {src_b} in one format, and only one of them is float16")
    # Between two values, that loss is a choice of precision. A scaler is the compiler's own, so it never is.
    is_scaler = src_a is call.args.get("cb_scaler")
    if dst_is_32_bit and is_scaler and (src_a.buffer.format, src_b.buffer.format) == (Format.BFLOAT16, Format.FLOAT32):
        call.refuse(f"would cut {src_b} to bfloat16, as the FPU reads both operands in the format of SrcA, {src_a}")


def _require_startup(call: Call, state: State) -> None:
    if state.differs(_STARTED, True):
        call.refuse("comes before compute_kernel_hw_startup")


def _start(call: Call, state: State) -> None:
    if state.known(_STARTED):
        call.refuse("is called a second time")
    operands = call.args["cb_a"], call.args["cb_b"]
    is_reversed = call.row is registers.MATMUL_STARTUP
    state.set(_STARTED, True)
    state.set(_SOURCES, _formats(*operands)[:: -1 if is_reversed else 1])
    state.set(_FORWARDS, None if is_reversed else operands)
    state.set(_PACKER, call.args["cb_out"].buffer.format)


def _set(call: Call, facts: dict[Any, Any], state: State) -> None:
    _require_startup(call, state)
    for key, value in facts.items():
        state.set(key, value)


def _init(call: Call, init: Any, state: State) -> None:
    if owed := state.known(_OWED):
        call.refuse(f"comes too soon: {owed.function} is missing")
    _set(call, dict.fromkeys(call.row.units, init), state)


def _borrow_sfpu(call: Call, state: State) -> None:
    """An init that both units share has set up nothing of the SFPU's own, so it stays in force."""
    _set(call, {_LENT: True}, state)
    if (init := state.known("sfpu")) and init[0].uses_sfpu:
        state.set("sfpu", None)


def _use_sfpu(call: Call, state: State) -> None:
    if state.known(_LENT):
        call.refuse(f"comes while {_LENT}: {RECLAIM.function} is missing")


def _compute(call: Call, row: DeviceCall, init: Any, state: State) -> None:
    for unit in row.units:
        if init is not UNKNOWN and state.differs(unit, init):
            last = f"the last init was {found[0].function}" if (found := state.known(unit)) else "none is in force"
            call.refuse(f"needs {row.function} with the same arguments, and {last}")
    state.set(_OWED, call.row.uninit)


def _unpack(call: Call, formats: tuple[str, ...], state: State) -> None:
    _require_startup(call, state)
    a, b = call.args.get("cb_a"), call.args.get("cb_b")
    if call.row in fpu.MATMULS and a is not b and state.known(_FORWARDS) == (a, b):
        call.refuse("comes first, so the start-up needs SrcOrder::Reverse")
    state.set(_FORWARDS, None)
    if state.differs(_SOURCES, formats):
        wanted, found = (" and ".join(each) for each in (formats, state.known(_SOURCES)))
        call.refuse(f"reads {wanted}, and SrcA and SrcB are set up for {found}: reconfig_data_format is missing")


def _pack(call: Call, state: State) -> None:
    _require_startup(call, state)
    queue = call.queue
    if state.differs(_PACKER, queue.buffer.format):
        call.refuse(f"packs {state.known(_PACKER)} into {queue}: pack_reconfig_data_format is missing")
    if state.known(registers.SET_PACK_ADDS) is _ON and not state.most((queue.buffer, _PACKER)):
        call.refuse(f"adds to tiles of {queue} that hold nothing yet: pack_reconfig_l1_acc is left on")
    state.bound((queue.buffer, _PACKER), 1)  # something may have been packed there since the last push


def _push(call: Call, state: State) -> None:
    if not state.most((call.queue, PRODUCER)):
        state.bound((call.queue.buffer, _PACKER), 0)
