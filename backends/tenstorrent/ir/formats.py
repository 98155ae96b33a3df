"""The formats in which L1 and DRAM hold tiles."""

from tilelang.ir.nodes import is_float
from tilelang.ir.numbers import numpy_dtype

from .attributes import Keyword

FIDELITIES = ("LoFi", "HiFi2", "HiFi3", "HiFi4")
SIGNIFICANDS = {"bfloat16": 8, "float16": 11}  # bits, with the leading one
SHARING_AN_EXPONENT = 16  # neighbours in a row of a block float. A tile starts with a byte for each such group

# bfloat16 holds every value of these, and scalar code rounds to them.
SMALL_FLOATS = tuple(f"float8_{kind}" for kind in ("e4m3fn", "e5m2", "e4m3fnuz", "e5m2fnuz", "e8m0fnu"))
# No tile holds these. Only scalar code touches them, and in DRAM each element is two of int32.
WIDE = ("int64", "uint64", "float64")


class Format(Keyword):
    """Each has ttnn's name, or its dtype's if it is encoded."""

    BFLOAT16 = "bfloat16"
    FLOAT32 = "float32"
    INT32 = "int32"
    UINT32 = "uint32"
    BFLOAT8 = "bfloat8_b"
    BFLOAT4 = "bfloat4_b"
    FLOAT16 = "float16"
    PACKED_FLOAT16 = "packed_float16"  # the packer makes it from DST, and cuts off its last bits and its subnormals
    FLOAT8_E4M3 = "float8_e4m3fn"
    FLOAT8_E5M2 = "float8_e5m2"
    INT8 = "int8"
    UINT8 = "uint8"

    @staticmethod
    def holding(dtype: str) -> "Format":
        """The format that a tensor or a value starts in: the narrowest that holds all of its dtype's values."""
        return Format.INT32 if dtype in WIDE else _HOLDING[dtype]

    @staticmethod
    def encoding(dtype: str) -> "Format | None":
        """The format that has a dtype's own bits, if that is narrower than the one holding it."""
        return Format(dtype) if dtype in ENCODED else None

    @property
    def is_float(self) -> bool:
        return "float" in self.value

    @property
    def stored(self) -> "Format":
        """The format that its tiles have in L1, whoever has made them."""
        return Format.FLOAT16 if self is Format.PACKED_FLOAT16 else self

    @property
    def is_narrow(self) -> bool:
        """Whether its numbers have no more bits than bfloat16's, so that nothing is lost on their way to the FPU."""
        return self is Format.BFLOAT16 or self in BLOCK_FLOATS

    @property
    def kind(self) -> str:
        """How DST holds it: as a "float", an "int32" or a "uint32"."""
        return "float" if self.is_float else Format.holding(self.value).value

    def page_bytes(self, side: int) -> int:
        """Of one tile."""
        if self in BLOCK_FLOATS:
            return side * side // SHARING_AN_EXPONENT + side * side * BLOCK_FLOATS[self] // 8
        return numpy_dtype(self.stored.value).itemsize * side * side

    @staticmethod
    def priced_as(name: str) -> str:
        """The format on which calls cost what they do on this one."""
        return Format.BFLOAT16.value if name in (*BLOCK_FLOATS, *ENCODED, Format.PACKED_FLOAT16) else name


# With the bits of each element, its sign included. Neighbours share an exponent, so none can be moved by itself.
# They are only loaded, and only where an option asks.
BLOCK_FLOATS = {Format.BFLOAT8: 8, Format.BFLOAT4: 4}
# Only what is loaded or stored is *encoded*. The SFPU decodes it for computing, and encodes what is to be stored.
# Each has TT-Metal's name for what the unpacker is to take it for. Int8 is a sign and a magnitude.
ENCODED = {
    Format.FLOAT16: "Float16",
    Format.FLOAT8_E4M3: "Int8",
    Format.FLOAT8_E5M2: "Int8",
    Format.INT8: "UInt8",
    Format.UINT8: "UInt8",
}
# The packer writes these in *pairs*: each element of a tile's top half, and then the one 16 rows below it.
BYTES: tuple[Format, ...] = tuple(format for format in ENCODED if format is not Format.FLOAT16)

# The packer cannot make every float16, and a bool is 0.0 or 1.0.
_HOLDING = {
    "bfloat16": Format.BFLOAT16,
    "float16": Format.FLOAT32,
    "float32": Format.FLOAT32,
    "bool": Format.BFLOAT16,
    "uint32": Format.UINT32,
    **dict.fromkeys(("int8", "uint8", "int16", "uint16", "int32"), Format.INT32),
    **dict.fromkeys(SMALL_FLOATS, Format.BFLOAT16),
}
TILE_DTYPES = tuple(_HOLDING)  # those that tiles can hold


def option_for(block_float: str) -> str:
    """The option that names the tensors to hold in it."""
    return f"{block_float.removesuffix('_b')}_weights"


def is_narrow_float(dtype: str) -> bool:
    """Whether scalar code computes it as a float32, and rounds each result."""
    return is_float(dtype) and numpy_dtype(dtype).itemsize < 4


def kind_of(dtype: str) -> str:
    """How DST holds a dtype, whatever format it came in."""
    return _HOLDING[dtype].kind
