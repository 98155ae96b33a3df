"""What the model knows of each chip beyond the cost of its calls, and where each figure is from.

There are two sets of figures. One follows the wolfpine simulator, against which any kernel can be checked. The other
puts published measurements of silicon in their place, where there are any, and gives a prediction.

Sources: [soc] the SoC descriptors of TT-Metal 0.81.1. [isa] Tenstorrent's tt-isa-documentation. [npe] the device
models of tt-npe. [ttl] TT-Lang's microbenchmark results and its table of Blackhole's costs. [wolfpine] the cost
tables of wolfpine 2.2. [calls] benchmarks/tenstorrent_calls.py. [gemm] benchmarks/tenstorrent_silicon.py.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from ..ir.calls.row import DeviceCall
from ..ir.costs import Cost, Setting, cost
from ..ir.formats import FIDELITIES

Place = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Machine:
    """Times are in cycles, and bandwidths in bytes a cycle."""

    noc_grid: Place  # [soc]
    worker_columns: Sequence[int]  # [soc], for a chip that has none of its cores disabled
    worker_rows: Sequence[int]
    banks: Sequence[tuple[Place, Place]]  # where each is, on NoC 0 and on NoC 1 [soc]
    flit_bytes: int  # [isa]
    packet_bytes: int  # [isa]
    link_bandwidth: float
    multicast_bandwidth: float
    bank_bandwidth: float
    read_latency: int  # of a bank
    write_latency: int
    packer_pace: Mapping[str, float]  # the unit's own time for a tile, by format [calls --machine]
    starts: Sequence[int]  # how long after the first each thread is in its kernel [calls --machine]
    firmware: int  # the rest of a launch, before the first kernel and after the last [calls --machine]
    buffer_setup: int = 17  # for each circular buffer, on each thread but math [calls --machine]
    hop: int = 9  # [isa]
    endpoints: int = 10  # into the first router and out of the last [isa]
    goes_up_first: bool = False  # on NoC 1; the chip does [isa], and wolfpine goes left first
    flush_waits: bool = False  # wolfpine takes a write's data at once
    product_stall: float = 0  # added to each product of two tiles
    least_unpack: float = 0
    least_multiply: Sequence[float] = (0, 0, 0, 0)  # of two tiles, elementwise, by fidelity

    def place_of(self, x: int, y: int) -> Place:
        return self.worker_columns[x], self.worker_rows[y]

    def cost(self, row: DeviceCall, setting: Setting, formats: tuple[str, ...], shape: tuple[int, int]) -> Cost:
        found = cost(row, setting, formats, shape)
        if row.actions.get("math") == "multiply":
            return found._replace(math=found.math + self.product_stall * shape[0] * shape[1])
        if "unpack" in row.actions and row.meaning:
            multiply = self.least_multiply[FIDELITIES.index(setting.fidelity)] * row.name.startswith("mul_")
            return found._replace(math=max(found.math, self.least_unpack, multiply))
        return found


_WORMHOLE_BANKS = [(0, 11), (0, 1), (0, 5), (0, 7), (5, 1), (5, 11), (5, 2), (5, 9), (5, 8), (5, 3), (5, 5), (5, 7)]
_WORMHOLE = Machine(
    noc_grid=(10, 12),
    worker_columns=(1, 2, 3, 4, 6, 7, 8, 9),
    worker_rows=(1, 2, 3, 4, 5, 7, 8, 9, 10, 11),
    banks=[(place, place) for place in _WORMHOLE_BANKS],
    flit_bytes=32,
    packet_bytes=8192,
    link_bandwidth=32,  # [isa]
    multicast_bandwidth=32,
    bank_bandwidth=24,  # [isa]
    read_latency=99,  # [wolfpine]
    write_latency=99,
    packer_pace={"bfloat16": 8, "float32": 8},
    starts=(160, 45, 0, 45, 160),
    firmware=270,
)
_BLACKHOLE_BANKS = [
    (0, 11, 1), (0, 2, 10), (0, 9, 4), (0, 5, 7), (9, 11, 1), (9, 3, 10), (9, 8, 4), (9, 6, 7),
]  # fmt: skip
_BLACKHOLE = Machine(
    noc_grid=(17, 12),
    worker_columns=(*range(1, 8), *range(10, 17)),
    worker_rows=range(2, 12),
    banks=[((x, on_first), (x, on_second)) for x, on_first, on_second in _BLACKHOLE_BANKS],
    flit_bytes=64,
    packet_bytes=16384,
    link_bandwidth=64,  # [isa]
    multicast_bandwidth=64,
    bank_bandwidth=47.08,  # [wolfpine]
    read_latency=126,  # [wolfpine]
    write_latency=22,
    packer_pace={"bfloat16": 26, "float32": 26},
    starts=(50, 35, 0, 45, 140),
    firmware=226,
)


def _on_silicon(simulated: Machine, link_bandwidth: float, bank_bandwidth: float, **figures: object) -> Machine:
    return replace(
        simulated,
        link_bandwidth=link_bandwidth,
        multicast_bandwidth=link_bandwidth,
        bank_bandwidth=bank_bandwidth,
        goes_up_first=True,
        flush_waits=True,
        # Blackhole's, for want of Wormhole's [ttl].
        least_unpack=37,
        least_multiply=(19, 36, 60, 84),
        **figures,  # type: ignore[arg-type]
    )


_STALL = 9.2  # fitted on Wormhole [gemm]
SIMULATOR = {"wormhole": _WORMHOLE, "blackhole": _BLACKHOLE}
SILICON = {
    # The link is [npe] and the bank [isa]. A bfloat16 pack is [ttl], and float32 takes longer as on Blackhole.
    "wormhole": _on_silicon(_WORMHOLE, 30, 22.2, packer_pace={"bfloat16": 65, "float32": 96}, product_stall=_STALL),
    # The bank is an eighth of 500 GB/s, from TT-Metal's report on saturating DRAM. The stall is Wormhole's.
    "blackhole": _on_silicon(_BLACKHOLE, 60, 46.3, packer_pace={"bfloat16": 30, "float32": 44}, product_stall=_STALL),
}
