"""Makes an integer gemm exact, as a sum of bfloat16 gemms on the digits of its factors.

The multiplier's first pass takes 7 bits of A and 5 of B, and the FPU adds products of up to 12 bits without loss.
So A is cut into digits of 7 bits and B into digits of 4, whatever the fidelity: int8 takes two gemms.

Needs tile IR, and leaves only gemms of floats.
"""

from collections.abc import Iterator

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Expr, Module, PrimFunc, Span
from tilelang.ir.numbers import integer_range

from ..common.element_loops import as_scalar_code, with_ops_rewritten
from ..common.kinds import launch_pass

_A_BITS, _B_BITS = 7, 4
_DEEPEST = 2**24 >> (_A_BITS + _B_BITS)  # the most products whose sum float32 holds exactly


@launch_pass
def split_integer_gemms(func: PrimFunc, _mod: Module) -> PrimFunc:
    def expand(op: tile.TileOp) -> list[tile.TileOp]:
        if not isinstance(op, tile.Gemm) or nodes.is_float(nodes.dtype_of(op.a)):
            return [op]
        if op.depth > _DEEPEST:
            return as_scalar_code(op, f"an integer gemm that is more than {_DEEPEST} deep")
        return list(_on_digits(op))

    return with_ops_rewritten(func, expand)


def _digits(value: Buffer, bits: int, span: Span | None) -> dict[int, tile.Map]:
    """By the place of its lowest bit. Only the top digit has a sign, which is not one of its `bits`."""
    dtype = nodes.dtype_of(value)
    places = range(0, integer_range(dtype)[1].bit_length(), bits)

    def digit(place: int) -> tile.Map:
        def element(*index: Expr) -> Expr:
            number = nodes.cast(nodes.load(value, index), "uint32" if dtype == "uint32" else "int32")
            number = number >> place if place else number
            return number if place == places[-1] else number & (2**bits - 1)

        return tile.Map.of(tile.like(value, "bfloat16", f"{value.name}_digit"), element, span)

    return {place: digit(place) for place in places}


def _on_digits(op: tile.Gemm) -> Iterator[tile.TileOp]:
    a_digits, b_digits = _digits(op.a, _A_BITS, op.span), _digits(op.b, _B_BITS, op.span)
    dtype, total = nodes.dtype_of(op.result), op.addend
    is_float = nodes.is_float(dtype)
    pairs = [(m, n) for n in b_digits for m in a_digits if is_float or m + n < 32]

    def with_part(total: Buffer | None, part: Buffer, place: int, result: Buffer) -> tile.Map:
        def element(*index: Expr) -> Expr:
            term = nodes.load(part, index)
            term = term * 2.0**place if is_float else nodes.cast(term, "int32") << place
            old = None if total is None else nodes.load(total, [*[0] * (len(total.shape) - 2), *index[-2:]])
            return term if old is None else nodes.cast(old, nodes.dtype_of(term)) + term

        return tile.Map.of(result, element, op.span)

    yield from a_digits.values()
    for m, n in pairs:
        if m == 0:
            yield b_digits[n]
        part = tile.like(op.result, "float32", f"{op.result.name}_part")
        yield tile.Gemm(part, a_digits[m].result, b_digits[n].result, None, op.transpose_a, op.transpose_b, op.span)
        result = op.result if (m, n) == pairs[-1] else tile.like(op.result, "float32" if is_float else "int32")
        yield with_part(total, part, m + n, result)
        total = result
