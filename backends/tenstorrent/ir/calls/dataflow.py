"""The data movers' calls."""

from functools import partial

from ..formats import BYTES, Format
from .row import DATA_MOVERS, DeviceCall
from .table import add_control, add_row

_mover = partial(add_control, header="dataflow/dataflow_api", threads=DATA_MOVERS)
WRITE_POINTER = _mover("get_write_ptr", "cb", returns="int32")
READ_POINTER = _mover("get_read_ptr", "cb", returns="int32")
READ_PAGE = _mover("noc_async_read_page", "page tensor address")
WRITE_PAGE = _mover("noc_async_write_page", "page tensor address")
READ_BARRIER = _mover("noc_async_read_barrier", "")
WRITE_BARRIER = _mover("noc_async_write_barrier", "")
WRITE_LANE_NUMBERS = _mover("write_lane_numbers", "address", helpers=("tile_element", "write_lane_numbers"))

WRITES_FLUSHED = _mover("noc_async_writes_flushed", "")  # they have left L1, and may not have arrived
SET_READ_ID = _mover("noc_async_read_set_trid", "id")
READ_BARRIER_OF = _mover("noc_async_read_barrier_with_trid", "id")

# Under `dynamic_noc`, a data mover may name either NoC.
NOCS = (0, 1)
READ_PAGE_ON = add_row(
    "noc_async_read_page_on",
    "page tensor address noc",
    None,
    READ_PAGE.actions,
    "noc_async_read_page({page}, {tensor}, {address}, 0, {noc})",
)
WRITE_PAGE_ON = add_row(
    "noc_async_write_page_on",
    "page tensor address noc",
    None,
    WRITE_PAGE.actions,
    "noc_async_write_page({page}, {tensor}, {address}, 0, 0, {noc})",
)
READ_BARRIER_ON, WRITE_BARRIER_ON, WRITES_FLUSHED_ON = (
    add_row(f"{row.name}_on", "noc", None, row.actions, row.function)
    for row in (READ_BARRIER, WRITE_BARRIER, WRITES_FLUSHED)
)


def _by_format(name: str, params: str) -> dict[Format, DeviceCall]:
    """A helper that works on elements in L1 has a row for each width."""
    actions, helpers = dict.fromkeys(DATA_MOVERS, name), ("tile_element", name)
    narrow, wide = (
        add_row(f"{name}_{n}", params, None, actions, f"{name}<uint{n}_t>", helpers=helpers) for n in (16, 32)
    )
    return {Format.BFLOAT16: narrow, Format.FLOAT32: wide, Format.INT32: wide, Format.UINT32: wide}


WRITE_SCALER = _by_format("write_scaler", "address")
WRITE_SCALER[Format.FLOAT16] = add_row(
    "write_scaler_float16",
    "address",
    None,
    WRITE_SCALER[Format.BFLOAT16].actions,
    "write_scaler<uint16_t, 0x3c00>",
    helpers=WRITE_SCALER[Format.BFLOAT16].helpers,
)
FILL_OUTSIDE = _by_format("fill_outside", "address kept_rows kept_columns rows columns value")


def _zeros_outside(suffix: str, function: str, first: str = "{address}") -> DeviceCall:
    like = FILL_OUTSIDE[Format.FLOAT32]
    cpp = f"{function}({first}, {{kept_rows}}, {{kept_columns}}, {{rows}}, {{columns}}, {{value}})"
    helpers = ("tile_element", function.split("<")[0])
    return add_row(f"fill_outside_{suffix}", " ".join(like.params), None, like.actions, cpp, helpers=helpers)


# These formats are only filled with zeros. A block float's are 0 whatever their exponent, of which a tile has 64 first.
FILL_OUTSIDE[Format.FLOAT16] = FILL_OUTSIDE[Format.BFLOAT16]
FILL_OUTSIDE.update(dict.fromkeys(BYTES, _zeros_outside("bytes", "fill_outside<uint8_t>")))
FILL_OUTSIDE[Format.BFLOAT8] = _zeros_outside("8", "fill_outside<uint8_t>", "{address} + 64")
FILL_OUTSIDE[Format.BFLOAT4] = _zeros_outside("4", "clear_nibbles", "{address} + 64")

# A guard's last step. One of `rows` and `columns` is at most 1.
TEST_SQUARES = _mover("test_squares", "address rows columns value", helpers=("tile_element", "test_squares"))
ALARM_ARGUMENTS = 2  # the first of a data mover's common arguments, in a launch that has guards
