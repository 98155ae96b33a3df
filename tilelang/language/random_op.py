"""Random numbers. Each thread has a stream, whose bits are the same on every target."""

import math
from typing import Any

from tvm import tirx

from ..ir import nodes
from . import arithmetic, draws, math_op
from .buffers import offset_of
from .scalar import Scalar
from .statements.builder import current, refusal, warn
from .thread_op import get_block_bindings, get_block_extents, get_thread_extents, open_launch, thread_index

_GPU_GENERATORS = ("curandStatePhilox4_32_10_t", "curandStateMRG32k3a_t", "curandStateXORWOW_t")


def rng_init(seed: Any, seq: Any = None, off: Any = 0, generator: str | None = None) -> None:
    """Starts this thread's stream `seq` of `seed` at the place `off`, for the rest of the enclosing body.

    By default, each thread of the grid has a stream of its own.
    """
    builder, launch = current("`T.rng_init`"), open_launch("`T.rng_init`")
    if generator not in (None, *_GPU_GENERATORS):
        raise refusal(f"there is no generator {generator!r}", "leave `generator` out")
    if generator is not None:
        warn(f"the numbers come from Threefry, and not from {generator}", "leave `generator` out")
    if seq is None:
        block = Scalar(offset_of(get_block_bindings()[::-1], get_block_extents()[::-1]))
        seq = block * math.prod(get_thread_extents()) + thread_index()
    operands = {"seed": seed, "seq": seq, "off": off}
    for name, value in operands.items():
        if nodes.is_float(dtype := nodes.dtype_of(arithmetic.expression(value))):
            raise refusal(f"`{name}` must be an integer, not {dtype}")
    builder.emit(nodes.call_stmt(draws.START, map(arithmetic.expression, operands.values()), builder.span))
    launch.stream = builder.blocks[-1]


def rng_rand() -> Scalar:
    """A random uint32."""
    return _draw("`T.rng_rand`")


def rng_rand_float(bit: int = 32, dist: str = "uniform") -> Scalar:
    """A random float of 32 or 64 bits: "uniform" above 0 and up to 1, or "normal" with a deviation of 1."""
    if bit not in (32, 64) or dist not in ("uniform", "normal"):
        raise refusal(f'`bit` must be 32 or 64 and `dist` "uniform" or "normal", not {bit!r} and {dist!r}')
    if dist == "uniform":
        return _fraction(bit)
    # Box and Muller's transform.
    radius, turns = _fraction(bit), _fraction(bit)
    return math_op.sqrt(math_op.max(math_op.log(radius) * -2, 0)) * math_op.cos(turns * turns.dtype(2 * math.pi))


def _fraction(bit: int) -> Scalar:
    """It takes as many high bits as the float holds, and so is exact."""
    word = _draw("`T.rng_rand_float`")
    if bit == 32:
        return ((word >> 8).astype("float32") + 1) * 2.0**-24
    number = word.astype("int64") << 21 | (_draw("`T.rng_rand_float`") >> 11).astype("int64")
    return (number.astype("float64") + 1) * 2.0**-53


def _draw(what: str) -> Scalar:
    builder, stream = current(what), open_launch(what).stream
    if stream is None:
        raise refusal(f"{what} needs a stream", "call `T.rng_init(seed)` first, in the same launch")
    if not stream.is_open:
        message = f"the stream of `T.rng_init` ended with the {stream.kind.value} at line {stream.span.line}"
        raise refusal(message, "start it before that, or start another here")
    word = nodes.var("random", "uint32")
    builder.append_ahead(what, tirx.Bind(word, nodes.call(draws.DRAW, [], "uint32"), builder.span))
    builder.blocks[-1].variables.append(word)
    return Scalar(word)
