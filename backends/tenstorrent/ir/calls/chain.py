"""A chain: several SFPU operations as one call, which loads each vector once and keeps the rest in registers.

A call of the library spends four fifths of its time loading and storing DST. A chain's C++ is generated from its
text, such as "All; mul_unary_tile x0 0.5; add_binary_tile t0 x1": the lanes that it computes, and then a step for
each call that it stands for. `x0` is its first slot, `s0` its first scalar and `t0` the result of its first step.
An integer is written in hexadecimal.
"""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from tilelang.errors import CompileError

from . import choices, codecs, exponentials, sfpu, sfpu_steps
from . import instructions as do
from .chain_code import LANES, Loop, is_integer
from .instructions import Kind, Step, sequence
from .row import DeviceCall
from .sfpu_rows import CUSTOM_INIT
from .sfpu_steps import STEP_ROWS, float_format
from .table import CALLS, add_row

_LONG = 5  # instructions on bits, beside which a loop's own hardly count


def _function(row: DeviceCall, cpp: str, instructions: int, helper: str) -> dict[DeviceCall, Step]:
    """These are right for NaN, and so serve both of a function's calls."""
    right = sfpu.WITH_NAN.get(row, row)
    return dict.fromkeys((row, right), Step(cpp, instructions, 3, helper, False, right.meaning))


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
        sfpu_steps.THREEFRY: _on_bits("lane_threefry({0}, {1}, {2}, {3})", 134, 3, "lane_threefry"),
        sfpu_steps.NATURAL_TO_FLOAT: sequence((do.NATURAL_TO_FLOAT, "{0}"), uses_bits=True),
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


def _clamped_quintic(factors: Sequence[float], start: float, least: float) -> list[tuple[Step, str]]:
    return [
        (do.MULTIPLY, "{0} {0}"),
        (do.MULTIPLY_ADD, f"u0 {factors[2]} {factors[1]}"),
        (do.MULTIPLY_ADD, f"u1 u0 {factors[0]}"),
        (do.MULTIPLY_ADD, f"u2 {{0}} {start}"),
        (do.LESSER, "u3 1.0"),
        (do.GREATER, f"u4 {least}"),
    ]


_OPERATORS = {
    "add": do.ADD,
    "sub": do.SUBTRACT,
    "rsub": replace(do.SUBTRACT, cpp="{1} - {0}"),
    "mul": do.MULTIPLY,
    "max": do.GREATER,
    "min": do.LESSER,
}
STEPS = {
    **{
        rows[name]: step
        for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR)
        for name, step in _OPERATORS.items()
        if name in rows
    },
    sfpu.FILL: Step("{0}", 0),
    sfpu.SQUARE: Step("{0} * {0}", 2, kind=Kind.PRODUCT),
    sfpu.RELU: sequence((do.GREATER, "{0} 0.0")),
    sfpu.WITH_NAN[sfpu.RELU]: Step("lane_relu({0})", 7, 2, "lane_extremes"),
    **{
        sfpu.WITH_NAN[rows[name]]: Step(f"lane_{name}({{0}}, {{1}})", 6, 2, "lane_extremes")
        for rows in (sfpu.ON_TILES, sfpu.ON_SCALAR)
        for name in ("max", "min")
    },
    sfpu.FUNCTIONS["abs"]: do.MAGNITUDE,
    sfpu.FUNCTIONS["isnan"]: Step("lane_isnan({0})", 6, 2, "lane_isnan"),
    **dict.fromkeys((sfpu.WHERE, sfpu.SELECT), Step("lane_select({0}, {1}, {2})", 3, 0, "lane_select")),
    **{row: Step(*code, 2, "lane_choices") for row, code in choices.STEP_CODE.items()},
    sfpu.ROUND_TO["bfloat16"]: Step("lane_bfloat16({0})", 8, 1, "lane_bfloat16"),
    sfpu.WITH_NAN[sfpu.ROUND_TO["bfloat16"]]: Step("lane_bfloat16_with_nan({0})", 13, 2, "lane_bfloat16"),
    **_function(sfpu.RECIPROCAL, "lane_reciprocal({0})", 32, "lane_reciprocal"),
    **_function(sfpu.FUNCTIONS["rsqrt"], "lane_rsqrt({0})", 43, "lane_roots"),
    **_function(sfpu.FUNCTIONS["sqrt"], "lane_sqrt({0})", 53, "lane_roots"),
    sfpu_steps.DIVIDE_BY_NUMBER: sequence(  # the remainder corrects the last bit
        (do.MULTIPLY_ADD, "{0} {2} 0.0"),
        (do.MULTIPLY_ADD, "u0 {1} {0}"),
        (do.MULTIPLY_ADD, "u1 {2} u0"),
        (Step("if_finite({0}, {1})", 4, 1), "u2 u0"),
    ),
    sfpu_steps.ROUGH_ERF: sequence(*_clamped_quintic(sfpu_steps.ERF_FACTORS, 0.0, -1.0)),
    sfpu_steps.ROUGH_GELU: sequence(*_clamped_quintic(sfpu_steps.GELU_FACTORS, 0.5, 0.0), (do.MULTIPLY, "u5 {0}")),
    **exponentials.STEPS,
    **_steps_on_bits(),
    **codecs.STEPS,
}

Steps = Sequence[tuple[DeviceCall, Sequence[str]]]
_OPERAND = re.compile(r"[xst]\d+|0x[\da-f]+|-?(\d[\d.e+-]*|inf|nan)")


def chain_of(lanes: str, steps: Steps) -> DeviceCall:
    if lanes == "All" and not (loop := _loop(lanes, steps)).is_plain and loop.uses_bits:
        lanes = "Rolled" if sum(STEPS[row].instructions for row, _ in steps) >= _LONG else lanes
    return _variant("; ".join([lanes, *(" ".join([row.name, *operands]) for row, operands in steps)]))


def registers_needed(steps: Steps) -> int:
    return _loop("Rolled", steps).registers()


def _loop(lanes: str, steps: Steps) -> Loop:
    return Loop(lanes, [(STEPS[row], operands) for row, operands in steps])


def extended(row: DeviceCall | None, step: DeviceCall, inputs: int) -> DeviceCall | None:
    """A chain on whole tiles, with a last step on one more input and its result. None for any other call."""
    if row is None or row.name != CHAIN.name or not row.variant.startswith(("All", "Rolled")):
        return None
    return _variant(f"{row.variant}; {step.name} x{inputs} t{row.variant.count(';') - 1}")


def _parse(text: str) -> tuple[str, Steps]:
    lanes, *lines = text.split("; ")
    steps = [(CALLS.get(name) or STEP_ROWS.get(name), operands) for name, *operands in map(str.split, lines)]
    if lanes not in LANES or not all(row in STEPS and all(map(_OPERAND.fullmatch, given)) for row, given in steps):
        raise CompileError(f"malformed device program: {text!r} is no chain of SFPU steps")
    return lanes, [(row, operands) for row, operands in steps if row]


def _names(steps: Steps, prefix: str) -> list[str]:
    return list(dict.fromkeys(name for _, operands in steps for name in operands if name[0] == prefix))


def _constant(name: str, param: str) -> Any:
    """As a step's meaning takes it."""
    if not is_integer(name):
        return np.float32(name)
    return int(name, 16) if param == "bits" else np.array(int(name, 16), np.uint32).view(np.float32)


@cache
def _variant(text: str) -> DeviceCall:
    lanes, steps = _parse(text)
    loop = _loop(lanes, steps)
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
    if loop.uses_bits:
        helpers.insert(0, "lane_integers")
    return replace(
        CHAIN,
        params=params,
        cpp=f"{CHAIN.function}<{name}>({', '.join(f'{{{param}}}' for param in params)})",
        meaning=meaning,
        helpers=(*CHAIN.helpers, *helpers),
        variant=text,
        definition=loop.definition(name, params),
        instructions=loop.instructions,
        code_bytes=loop.code_bytes,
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
