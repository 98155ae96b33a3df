"""A chain: several SFPU operations as one call, which loads each vector once and keeps the rest in registers.

A call of the library spends four fifths of its time loading and storing DST. A chain's C++ is generated from its
text, such as "All; mul_unary_tile x0 0.5; add_binary_tile t0 x1": the lanes that it computes, and then a step for
each call that it stands for. `x0` is its first slot, `s0` its first scalar and `t0` the result of its first step.
An integer is written in hexadecimal.
"""

import hashlib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from tilelang.errors import CompileError

from . import choices, codecs, exponentials, sfpu, sfpu_steps
from .row import DeviceCall
from .sfpu_meanings import Meaning
from .sfpu_rows import CUSTOM_INIT
from .sfpu_steps import STEP_ROWS, float_format
from .table import CALLS, add_row

# The part of a tile that a chain computes, and how many vectors hold it. It leaves junk in the rest.
LANES = {
    "All": (np.s_[:, :], 32),
    "Rolled": (np.s_[:, :], 32),  # by a loop that is slower and takes less code
    "FirstColumn": (np.s_[:, :1], 8),
    "FirstRow": (np.s_[:1, :], 4),
}
REGISTERS = 7  # of the SFPU's eight: its compiler cannot spill, so one is left over
_BUILT_IN = ("0.0", "1.0", "-1.0")  # numbers that have registers of their own
_PROGRAMMABLE = 3  # registers for constants, beside those. Any other call's init sets them again
_LONG = 5  # instructions on bits, beside which a loop's own hardly count


@dataclass(frozen=True)
class Step:
    """How a call is done on one vector: its C++, its instructions with their stalls, and its own registers.

    Unless `suits_whole_tiles`, the library's call is as fast there, and is used. `meaning` is for a step that
    treats NaN otherwise than its call does. One that `uses_bits` may take integers, as vectors or as constants.
    One that `stalls` keeps the reader of its result waiting for a cycle.
    """

    cpp: str
    instructions: int
    registers: int = 0
    helper: str | None = None
    suits_whole_tiles: bool = True
    meaning: Meaning | None = None
    uses_bits: bool = False
    stalls: bool = False


def _function(row: DeviceCall, cpp: str, instructions: int, helper: str) -> dict[DeviceCall, Step]:
    """These are right for NaN, and so serve both of a function's calls."""
    right = sfpu.WITH_NAN.get(row, row)
    return dict.fromkeys((row, right), Step(cpp, instructions, 3, helper, False, right.meaning))


_RELU = Step("sfpi::max({0}, 0.0f)", 1, 1)


def _arithmetic(cpp: str) -> Step:
    return Step(cpp, 2, stalls=True)


def _steps_of_exponentials() -> dict[DeviceCall, Step]:
    def convert(target: str, operand: str = "{0}") -> str:
        return f"sfpi::convert<sfpi::{target}>({operand}, sfpi::RoundMode::Nearest)"

    instructions = {
        exponentials.NEAREST_BYTE: convert("vUInt8"),
        exponentials.NEAREST_HALFWORD: convert("vUInt16"),
        exponentials.BYTE_TO_FLOAT: convert("vFloat", "sfpi::as<sfpi::vSMag>({0})"),
        exponentials.BYTE_AS_EXPONENT: "bits_of({0}) << 23",
        exponentials.HALFWORD_AS_EXPONENT: "bits_of({0}) << 15",
        exponentials.ROUGHLY_BFLOAT16: convert("vFloat16b"),
    }
    return {
        **{row: Step(f"sfpi::as<sfpi::vFloat>({cpp})", 1) for row, cpp in instructions.items()},
        exponentials.MULTIPLY_ADD: _arithmetic("{0} * {1} + {2}"),
        exponentials.AT_LEAST_ZERO: _RELU,
        exponentials.MEND_NAN: Step("with_nans_of({0}, {0})", 5, 2),
        **{row: Step("", 0) for row in exponentials.SEQUENCES},  # their lines take their place
    }


def _on_bits(cpp: str, instructions: int, registers: int = 0, helper: str | None = None) -> Step:
    return Step(cpp, instructions, registers, helper, uses_bits=True)


def _steps_on_bits() -> dict[DeviceCall, Step]:
    def operator(symbol: str, instructions: int) -> Step:
        return _on_bits(f"as_float(words_of({{0}}) {symbol} word_of({{1}}))", instructions, 1)

    operators = {"add": "+", "sub": "-", "and": "&", "or": "|", "xor": "^", "shl": "<<"}
    steps = {
        **{sfpu.ON_INTEGERS[name, "int32"]: operator(symbol, 1) for name, symbol in operators.items()},
        sfpu.ON_INTEGERS["shr", "uint32"]: operator(">>", 1),
        sfpu.ON_INTEGERS["shr", "int32"]: _on_bits("lane_signed_shift({0}, {1})", 8, 2),
        sfpu.MASK_BITS: operator("&", 1),
        sfpu_steps.ZERO_IF_LONG_SHIFT: _on_bits("lane_zero_if_long_shift({0}, {1})", 5, 2),
        sfpu_steps.SHORTENED_SHIFT: _on_bits("lane_shortened_shift(words_of({0}))", 6, 2),
        sfpu_steps.NATURAL_TO_FLOAT: _on_bits("lane_natural_to_float(words_of({0}))", 1),
        sfpu_steps.WHOLE_TO_INTEGER: _on_bits("lane_whole_to_integer({0})", 4, 1),
        sfpu_steps.TO_BITS["float32"]: _on_bits("{0}", 0),
        sfpu_steps.FROM_BITS["float32"]: _on_bits("as_float(words_of({0}))", 0),
        sfpu_steps.TO_BITS["bfloat16"]: _on_bits("as_float(word_of({0}) >> 16)", 1, 1),
        sfpu_steps.FROM_BITS["bfloat16"]: _on_bits("as_float(words_of({0}) << 16)", 1, 1),
    }
    for rows, call, instructions in (
        (sfpu_steps.ROUND_TO, "round({0})", 14),
        (sfpu_steps.TO_BITS, "encode({0})", 22),
        (sfpu_steps.FROM_BITS, "decode(words_of({0}))", 19),
    ):
        for dtype, row in rows.items():
            cpp = f"Lanewise<{float_format(dtype)}>::{call}"
            steps.setdefault(row, _on_bits(cpp, instructions, 4, "lane_small_floats"))
    return steps


_OPERATORS = {
    "add": _arithmetic("{0} + {1}"),
    "sub": _arithmetic("{0} - {1}"),
    "rsub": _arithmetic("{1} - {0}"),
    "mul": _arithmetic("{0} * {1}"),
    "max": Step("sfpi::max({0}, {1})", 2, 1),
    "min": Step("sfpi::min({0}, {1})", 2, 1),
}
STEPS = {
    **{
        rows[name]: step
        for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR)
        for name, step in _OPERATORS.items()
        if name in rows
    },
    sfpu.FILL: Step("{0}", 0),
    sfpu.SQUARE: _arithmetic("{0} * {0}"),
    sfpu.RELU: _RELU,
    sfpu.WITH_NAN[sfpu.RELU]: Step("lane_relu({0})", 7, 2, "lane_extremes"),
    **{
        sfpu.WITH_NAN[rows[name]]: Step(f"lane_{name}({{0}}, {{1}})", 6, 2, "lane_extremes")
        for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR)
        for name in ("max", "min")
    },
    sfpu.FUNCTIONS["abs"]: Step("sfpi::setsgn({0}, 0)", 1),
    sfpu.FUNCTIONS["isnan"]: Step("lane_isnan({0})", 6, 2, "lane_isnan"),
    **dict.fromkeys((sfpu.WHERE, sfpu.SELECT), Step("lane_select({0}, {1}, {2})", 3, 0, "lane_select")),
    **{row: Step(*code, 2, "lane_choices") for row, code in choices.STEP_CODE.items()},
    sfpu.ROUND_TO["bfloat16"]: Step("lane_bfloat16({0})", 8, 1, "lane_bfloat16"),
    sfpu.ROUND_TO["float16"]: Step("lane_float16({0})", 23, 2, "lane_float16"),
    sfpu.WITH_NAN[sfpu.ROUND_TO["bfloat16"]]: Step("lane_bfloat16_with_nan({0})", 13, 2, "lane_bfloat16"),
    sfpu.WITH_NAN[sfpu.ROUND_TO["float16"]]: Step("lane_float16_with_nan({0})", 29, 2, "lane_float16"),
    **_function(sfpu.RECIPROCAL, "lane_reciprocal({0})", 32, "lane_reciprocal"),
    **_function(sfpu.FUNCTIONS["rsqrt"], "lane_rsqrt({0})", 43, "lane_roots"),
    **_function(sfpu.FUNCTIONS["sqrt"], "lane_sqrt({0})", 53, "lane_roots"),
    **_function(sfpu.FUNCTIONS["exp2"], "lane_exp<Base2>({0})", 43, "lane_exp"),
    **_function(sfpu.FUNCTIONS["exp"], "lane_exp<BaseE>({0})", 49, "lane_exp"),
    **_steps_of_exponentials(),
    **_steps_on_bits(),
    **{row: _on_bits(*code, 3, "float_codes") for row, code in codecs.STEP_CODE.items()},
}

_PRODUCTS = {sfpu.ON_TILES["mul"], sfpu.ON_SCALAR["mul"], sfpu.SQUARE}
_SUMS = {rows[name] for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR) for name in ("add", "sub", "rsub") if name in rows}

Steps = Sequence[tuple[DeviceCall, Sequence[str]]]
_OPERAND = re.compile(r"[xst]\d+|0x[\da-f]+|-?(\d[\d.e+-]*|inf|nan)")


def chain_of(lanes: str, steps: Steps) -> DeviceCall:
    if lanes == "All" and _uses_bits(steps) and _work(_expanded(steps)) >= _LONG:
        lanes = "Rolled"
    return _variant("; ".join([lanes, *(" ".join([row.name, *operands]) for row, operands in steps)]))


def _parse(text: str) -> tuple[str, Steps]:
    lanes, *lines = text.split("; ")
    steps = [(CALLS.get(name) or STEP_ROWS.get(name), operands) for name, *operands in map(str.split, lines)]
    if lanes not in LANES or not all(row in STEPS and all(map(_OPERAND.fullmatch, given)) for row, given in steps):
        raise CompileError(f"malformed device program: {text!r} is no chain of SFPU steps")
    return lanes, _expanded([(row, operands) for row, operands in steps if row])


def _expanded(steps: Steps) -> Steps:
    """With the lines of each sequence in its place."""
    lines: list[tuple[DeviceCall, Sequence[str]]] = []
    names: dict[str, str] = {}
    for number, (row, operands) in enumerate(steps):
        given, first = [names.get(name, name) for name in operands], len(lines)
        for part, text in exponentials.SEQUENCES.get(row, ()):
            lines.append((part, [f"t{first + int(n[1:])}" if n[0] == "u" else n for n in text.format(*given).split()]))
        if row not in exponentials.SEQUENCES:
            lines.append((row, given))
        names[f"t{number}"] = f"t{len(lines) - 1}"
    return lines


def _names(steps: Steps, prefixes: str) -> list[str]:
    return list(dict.fromkeys(name for _, operands in steps for name in operands if name[0] in prefixes))


def _uses_bits(steps: Steps) -> bool:
    return any(STEPS[row].uses_bits for row, _ in steps)


def _is_integer(name: str) -> bool:
    return name.startswith("0x")


def _width(lanes: str, steps: Steps) -> int:
    """A sum or a product stalls its reader for a cycle, so two vectors take turns if there are registers for both."""
    is_arithmetic = all(STEPS[row].helper is None for row, _ in steps) and not _uses_bits(steps)
    return 2 if lanes == "All" and is_arithmetic and _registers(steps, 2, _constants(steps)) < REGISTERS else 1


def registers_needed(steps: Steps) -> int:
    return _registers(_expanded(steps), 1, ())


def _registers(steps: Steps, width: int, held: Sequence[str]) -> int:
    """A slot is loaded for its first use and kept until its last. A number that is not `held` is made for each use."""
    last_use = {name: number for number, (_, operands) in enumerate(steps) for name in operands}
    live: set[str] = set()
    most = 0
    for number, (row, operands) in enumerate(steps):
        made = {name for name in operands if name[0] not in "xt" and name not in (*_BUILT_IN, *held)}
        before = live | {name for name in operands if name[0] in "xt"}
        live = {name for name in before if last_use[name] > number} | {f"t{number}"}
        most = max(most, width * max(len(before), len(live)) + len(made) + STEPS[row].registers)
    return most


def _is_immediate(name: str) -> bool:
    """Whether a number fits the 16 bits that an instruction has for one."""
    if _is_integer(name):
        return not (int(name, 16) & 0xFFFF and 0xFFFF < int(name, 16) < 0xFFFF8000)
    return name[0] not in "xst" and not np.float32(name).view(np.uint32) & 0xFFFF


def _constants(steps: Steps) -> list[str]:
    """The scalars and the floats that no instruction has room for."""
    wanted = (
        name
        for row, operands in steps
        for name in operands
        if name[0] not in "xt" and not _is_integer(name) and name not in _BUILT_IN
        if row is exponentials.MULTIPLY_ADD or not _is_immediate(name)
    )
    return list(dict.fromkeys(wanted))


def _kept_in_registers(lanes: str, steps: Steps) -> tuple[list[str], list[str]]:
    """The constants that are loaded once, before the loop: to programmable registers, and to the ordinary ones."""
    wanted, width = _constants(steps), _width(lanes, steps)
    # Plain instructions are sure to leave the last register free.
    registers = REGISTERS + all(STEPS[row].helper is None and not STEPS[row].uses_bits for row, _ in steps)
    for count in range(len(wanted), 0, -1):
        spare = max(registers - _registers(steps, width, wanted[:count]), 0)
        if (extra := max(count - spare, 0)) <= _PROGRAMMABLE:
            return wanted[:extra], wanted[extra:count]
    return [], []


def _fused(steps: Steps) -> int:
    """How many products become one instruction with the sum that reads them."""
    reads = Counter(name for _, operands in steps for name in operands)
    products = {f"t{number}" for number, (row, _) in enumerate(steps) if row in _PRODUCTS and reads[f"t{number}"] == 1}
    return sum(row in _SUMS and not products.isdisjoint(operands) for row, operands in steps)


def _work(steps: Steps, width: int = 1) -> int:
    """The cycles of the steps themselves, for each vector."""
    hidden = sum(STEPS[row].stalls for row, _ in steps) - _fused(steps) if width > 1 else 0
    return sum(STEPS[row].instructions for row, _ in steps) - 2 * _fused(steps) - hidden


def _instructions(lanes: str, steps: Steps) -> int:
    """How many cycles of the SFPU one call of a chain takes, but for the start and end of any call."""
    (programmed, kept), width, vectors = _kept_in_registers(lanes, steps), _width(lanes, steps), LANES[lanes][1]
    held = (*programmed, *kept, *_BUILT_IN)
    numbers = [name for _, operands in steps for name in operands if name[0] not in "xt" and name not in held]
    loads = len(_names(steps, "x")) + 2 * sum(not _is_immediate(name) for name in numbers)
    loads += sum(_is_integer(name) and _is_immediate(name) for name in numbers)
    # A loop that is not unrolled waits for its branch, and one over part of a tile steps past the rest.
    loop = vectors // width if lanes == "All" else 2 * vectors + (0 if lanes == "Rolled" else 8)
    return vectors * (loads + _work(steps, width) + 1) + loop + 3 * len(programmed) + 2 * len(kept)


def _code_bytes(lanes: str, steps: Steps) -> int:
    """At most. The loop over a whole tile is unrolled four times, and the RISC-V makes each load's and store's word."""
    numbers = sum(name[0] not in "xt" for _, operands in steps for name in operands)
    work = sum(STEPS[step].instructions for step, _ in steps) + 2 * numbers + 2 * (len(_names(steps, "x")) + 1)
    copies = 4 * _width(lanes, steps) if lanes == "All" else 1
    return 4 * (copies * (work + 1) + 8 * (len(_names(steps, "xs")) + 1) + 32)


def _literal(name: str) -> str:
    if name[0] == "s":
        return f"scalar_{name[1:]}"
    return name.replace("inf", "__builtin_inff()").replace("nan", '__builtin_nanf("")') if "n" in name else f"{name}f"


def _statements(steps: Steps, constants: dict[str, str], suffix: str, offset: str) -> list[str]:
    """For one vector, whose names end in `suffix`."""
    spelled, lines = dict(constants), []
    # The SFPU may flush a subnormal float that it stores, and a small integer looks like one.
    load, store = ("as_float({})", "word_of({})") if _uses_bits(steps) else ("{}", "{}")
    for number, (row, operands) in enumerate(steps):
        for slot in dict.fromkeys(x for x in operands if x[0] == "x" and x not in spelled):
            vector = load.format(f"sfpi::dst_reg[dst_{slot[1:]} * tile_vectors{offset}]")
            lines.append(f"const sfpi::vFloat {slot}{suffix} = {vector};")
            spelled[slot] = slot + suffix
        given = [spelled.get(x) or (f"{x}u" if _is_integer(x) else f"sfpi::vFloat({_literal(x)})") for x in operands]
        spelled[f"t{number}"] = f"t{number}{suffix}"
        lines.append(f"const sfpi::vFloat t{number}{suffix} = {STEPS[row].cpp.format(*given)};")
    return [*lines, f"sfpi::dst_reg[dst_out * tile_vectors{offset}] = {store.format(f't{len(steps) - 1}{suffix}')};"]


def _constant(name: str, param: str) -> Any:
    """As a step's meaning takes it."""
    if not _is_integer(name):
        return np.float32(name)
    return int(name, 16) if param == "bits" else np.array(int(name, 16), np.uint32).view(np.float32)


def _definition(name: str, params: Sequence[str], lanes: str, steps: Steps) -> str:
    programmed, kept = _kept_in_registers(lanes, steps)
    before = [f"sfpi::vConstFloatPrgm{n} = {_literal(operand)};" for n, operand in enumerate(programmed)]
    before += [f"const sfpi::vFloat c{n} = {_literal(operand)};" for n, operand in enumerate(kept)]
    constants = {operand: f"sfpi::vFloat(sfpi::vConstFloatPrgm{n})" for n, operand in enumerate(programmed)}
    constants |= {operand: f"c{n}" for n, operand in enumerate(kept)}
    vectors = [("", ""), ("b", " + 1")][: _width(lanes, steps)]
    body = [line for turn in zip(*(_statements(steps, constants, *v) for v in vectors), strict=True) for line in turn]
    signature = ", ".join(f"{'uint32_t' if param.startswith('dst') else 'float'} {param}" for param in params)
    lines = [
        f"struct {name} {{",
        "#ifdef TRISC_MATH",
        f"    static inline void run({signature}) {{",
        *(f"        {line}" for line in before),
        f"        for_each_vector<Lanes::{lanes}, {len(vectors)}>([&]() __attribute__((always_inline)) {{",
        *(f"            {line}" for line in body),
        "        });",
        "    }",
        "#endif",
        "};",
    ]
    return "".join(f"{line}\n" for line in lines)


@cache
def _variant(text: str) -> DeviceCall:
    lanes, steps = _parse(text)
    inputs, scalars = ([f"{kind}{n}" for n in range(len(_names(steps, kind)))] for kind in "xs")

    def meaning(*given: Any) -> np.ndarray:
        values = dict(zip([*inputs, *scalars], given, strict=True))
        for number, (row, operands) in enumerate(steps):
            compute = STEPS[row].meaning or row.meaning
            assert compute is not None
            pairs = zip(operands, row.params, strict=False)
            result = compute(*(values[name] if name in values else _constant(name, param) for name, param in pairs))
            values[f"t{number}"] = np.asarray(result, np.float32)
        if lanes == "All" or not inputs:
            return values[f"t{len(steps) - 1}"]
        tile, part = np.full_like(given[0], np.nan), LANES[lanes][0]
        tile[part] = values[f"t{len(steps) - 1}"][part]
        return tile

    params = (*(f"dst_{name[1:]}" for name in inputs), "dst_out", *(f"scalar_{name[1:]}" for name in scalars))
    name = f"chain_{hashlib.sha256(text.encode()).hexdigest()[:8]}"
    helpers = [helper for row, _ in steps if (helper := STEPS[row].helper)]
    if "lane_small_floats" in helpers:
        helpers.insert(0, "small_floats")
    if _uses_bits(steps):
        helpers.insert(0, "lane_integers")
    return replace(
        CHAIN,
        params=params,
        cpp=f"{CHAIN.function}<{name}>({', '.join(f'{{{param}}}' for param in params)})",
        meaning=meaning,
        helpers=(*CHAIN.helpers, *helpers),
        variant=text,
        definition=_definition(name, params, lanes, steps),
        instructions=_instructions(lanes, steps),
        code_bytes=_code_bytes(lanes, steps),
    )


CHAIN: DeviceCall = add_row(
    "sfpu_chain",
    "",
    "compute/compute_kernel_api",
    {"math": "compute_in_dst"},
    init=CUSTOM_INIT,
    helpers=("custom_sfpu", "sfpu_chain"),
    yields="float32",
    variants=_variant,
)
