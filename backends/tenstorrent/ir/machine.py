"""The one source of costs: what a chip takes for a call, a packet or a launch, and where each figure is from.

Passes, the timing model and the report all ask `machine_of`. A target's entry `cost_model` selects the description.
"card" is the default, and has published measurements of silicon wherever there are any. "wolfpine" follows the
simulator of that name, so that tests and benchmarks can check the timing model against it.

Sources: [soc] the SoC descriptors of TT-Metal 0.81.1. [isa] Tenstorrent's tt-isa-documentation. [npe] the device
models of tt-npe. [ttl] TT-Lang's microbenchmark results and its table of Blackhole's costs. [dram] TT-Metal's report
on saturating DRAM. [wolfpine] the cost tables of wolfpine 2.2. [calls] benchmarks/tenstorrent_calls.py.
[gemm] benchmarks/tenstorrent_silicon.py. [dispatch] tt-metal's issue 15336, which measured Blackhole.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tilelang.ir.nodes import Module
from tilelang.targets.description import query

from .calls.pack_sfpu import on_math_thread
from .calls.row import DeviceCall
from .costs import THREADS, Cost, Setting, timed_cost
from .formats import FIDELITIES, Format

COST_MODEL = "cost_model"  # the target's entry
CARD, WOLFPINE = "card", "wolfpine"

_PASS_CYCLES = 16  # of the multiplier, over a product of two tiles [isa]
_BORROWING_CYCLES = 11  # that an SFPU call takes longer on the pack thread, where it has its own init [calls --machine]
_TWO_SHARD_AXES, _FURTHER_SHARD_AXIS = 27, 88  # on wolfpine's Wormhole, with no size a power of two

Place = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Machine:
    """Times are in cycles, and bandwidths in bytes a cycle."""

    arch: str
    cost_model: str
    noc_grid: Place  # [soc]
    worker_columns: Sequence[int]  # [soc], for a chip that has none of its cores disabled
    worker_rows: Sequence[int]
    banks: Sequence[tuple[Place, Place]]  # where each is, on NoC 0 and on NoC 1 [soc]
    flit_bytes: int  # [isa]
    packet_bytes: int  # [isa]
    link_bandwidth: float
    bank_bandwidth: float
    peak_dram_bandwidth: float  # of all the banks together, by the data sheet. No program reaches it
    read_latency: int  # of a bank
    write_latency: int
    packer_pace: Mapping[str, float]  # the unit's own time for a tile, by format [calls --machine]
    starts: Sequence[int]  # how long after the first each thread is in its kernel [calls --machine]
    firmware: int  # the rest of a launch, before the first kernel and after the last [calls --machine]
    host_bytes_a_us: float  # to or from the host. Assumed: half of the peak of the card's 16 lanes of PCIe
    dispatch_us: float = 8  # from the end of one launch of a trace to the start of the next [dispatch]
    buffer_setup: int = 17  # for each circular buffer, on each thread but math [calls --machine]
    hop: int = 9  # [isa]
    endpoints: int = 10  # into the first router and out of the last [isa]
    l1_latency: int = 0  # for a core's L1 to answer a read or a write
    router_bytes: int | None = None  # how much of a stalled packet a router holds. wolfpine's never stall
    goes_up_first: bool = False  # on NoC 1; the chip does [isa], and wolfpine goes left first
    flush_waits: bool = False  # wolfpine takes a write's data at once
    product_stall: float = 0  # added to each product of two tiles
    least_unpack: float = 0
    least_multiply: Sequence[float] = (0, 0, 0, 0)  # of two tiles, elementwise, by fidelity

    def place_of(self, x: int, y: int) -> Place:
        return self.worker_columns[x], self.worker_rows[y]

    # Calls

    def cost(
        self, row: DeviceCall, setting: Setting, formats: tuple[str, ...] = (), shape: tuple[int, int] = (1, 1)
    ) -> Cost:
        """`formats` are those of the tiles that the call unpacks or packs. `shape` is a matmul's rows and columns."""
        if row.borrows_sfpu:
            chain = timed_cost(self.arch, on_math_thread(row), setting, (), shape)
            return Cost(pack=chain.math + _BORROWING_CYCLES, lag=chain.lag)
        found = timed_cost(self.arch, row, setting, formats, shape)
        if row.actions.get("math") == "multiply":
            return found._replace(math=found.math + self.product_stall * shape[0] * shape[1])
        if "unpack" in row.actions and row.meaning:
            least = self.least_unpack
            if row.name.startswith("mul_"):
                least = max(least, self.least_multiply[FIDELITIES.index(setting.fidelity)])
            return found._replace(math=max(found.math, least))
        return found

    def pack_cycles(self, format: str) -> float:
        """The packer's own time for a tile. The pack thread may issue its calls faster than that."""
        return self.packer_pace["bfloat16" if Format.priced_as(format) == Format.BFLOAT16 else "float32"]

    def cycles(
        self,
        row: DeviceCall,
        setting: Setting,
        formats: tuple[str, ...] = (),
        shape: tuple[int, int] = (1, 1),
        count: int = 1,
    ) -> dict[str, float]:
        """Of a call in a long run of them, by thread. Threads overlap, so a loop takes about the largest sum."""
        found = self.cost(row, setting, formats, shape)
        cycles = dict.fromkeys(THREADS, 0.0)
        for thread in THREADS:
            if found.on(thread):
                cycles[thread] = found.on(thread) + found.each * (count - 1)
        if row.actions.get("pack") in ("pack_tile", "pack_block"):
            cycles["pack"] = max(cycles["pack"], count * self.pack_cycles(formats[0] if formats else Format.BFLOAT16))
        return cycles

    def peak_product_cycles(self, fidelity: str) -> int:
        """The multiplier's own time for a product of two tiles, which no call beats."""
        return _PASS_CYCLES * (FIDELITIES.index(fidelity) + 1)

    # Transfers and launches

    @property
    def dram_bandwidth(self) -> float:
        return len(self.banks) * self.bank_bandwidth

    def read_cycles(self, size: int) -> float:
        """From asking a bank for `size` bytes to having them, on a quiet chip.

        Packets travel one way round a torus, so a request and its reply together go round once along each axis.
        """
        flight = 2 * self.endpoints + self.hop * sum(self.noc_grid)
        return flight + self.read_latency + size / min(self.bank_bandwidth, self.link_bandwidth)

    def shard_cycles(self, rank: int) -> float:
        """What a data mover takes longer to find a page, where its tensor's shards have so many axes."""
        return 0 if rank < 2 else _TWO_SHARD_AXES + _FURTHER_SHARD_AXIS * (rank - 2)

    def thread_starts(self, queues: int) -> list[int]:
        """When each thread enters its kernel, in a launch with this many circular buffers."""
        setups = [0 if thread == "math" else self.buffer_setup * queues for thread in THREADS]
        return [start + setup for start, setup in zip(self.starts, setups, strict=True)]


_WORMHOLE_BANKS = [(0, 11), (0, 1), (0, 5), (0, 7), (5, 1), (5, 11), (5, 2), (5, 9), (5, 8), (5, 3), (5, 5), (5, 7)]
_WOLFPINE_WORMHOLE = Machine(
    arch="wormhole",
    cost_model=WOLFPINE,
    noc_grid=(10, 12),
    worker_columns=(1, 2, 3, 4, 6, 7, 8, 9),
    worker_rows=(1, 2, 3, 4, 5, 7, 8, 9, 10, 11),
    banks=[(place, place) for place in _WORMHOLE_BANKS],
    flit_bytes=32,
    packet_bytes=8192,
    link_bandwidth=32,  # [isa]
    bank_bandwidth=24,  # [isa]
    peak_dram_bandwidth=288,  # [isa]
    read_latency=99,  # [wolfpine]
    write_latency=99,
    packer_pace={"bfloat16": 8, "float32": 8},
    starts=(160, 45, 0, 45, 160),
    firmware=270,
    host_bytes_a_us=16_000,
)
_BLACKHOLE_BANKS = [
    (0, 11, 1), (0, 2, 10), (0, 9, 4), (0, 5, 7), (9, 11, 1), (9, 3, 10), (9, 8, 4), (9, 6, 7),
]  # fmt: skip
_WOLFPINE_BLACKHOLE = Machine(
    arch="blackhole",
    cost_model=WOLFPINE,
    noc_grid=(17, 12),
    worker_columns=(*range(1, 8), *range(10, 17)),
    worker_rows=range(2, 12),
    banks=[((x, on_first), (x, on_second)) for x, on_first, on_second in _BLACKHOLE_BANKS],
    flit_bytes=64,
    packet_bytes=16384,
    link_bandwidth=64,  # [isa]
    bank_bandwidth=47.08,  # [wolfpine]
    peak_dram_bandwidth=512 / 1.35,  # GB/s over GHz [dram]
    read_latency=126,  # [wolfpine]
    write_latency=22,
    packer_pace={"bfloat16": 26, "float32": 26},
    starts=(50, 35, 0, 45, 140),
    firmware=226,
    host_bytes_a_us=32_000,
)

_ON_EVERY_CARD: dict[str, Any] = {
    "cost_model": CARD,
    "goes_up_first": True,
    "flush_waits": True,
    "router_bytes": 512,  # assumed
    "product_stall": 7.0,  # fitted on Wormhole [gemm]
    # Blackhole's, for want of Wormhole's [ttl].
    "least_unpack": 37,
    "least_multiply": (19, 36, 60, 84),
}
_WORMHOLE = replace(
    _WOLFPINE_WORMHOLE,
    **_ON_EVERY_CARD,
    link_bandwidth=30,  # [npe]
    l1_latency=50,  # a read of a core's own L1, less the endpoints [npe]
    bank_bandwidth=22.2,  # [isa]
    packer_pace={"bfloat16": 65, "float32": 96},  # [ttl]; float32 takes longer in Blackhole's ratio
)
_BLACKHOLE = replace(
    _WOLFPINE_BLACKHOLE,
    **_ON_EVERY_CARD,
    link_bandwidth=60,  # [npe]
    l1_latency=45,  # [npe]
    bank_bandwidth=46.3,  # an eighth of 500 GB/s [dram]
    packer_pace={"bfloat16": 30, "float32": 44},  # [ttl]
)
_MACHINES = {(m.arch, m.cost_model): m for m in (_WORMHOLE, _BLACKHOLE, _WOLFPINE_WORMHOLE, _WOLFPINE_BLACKHOLE)}


def machine_of(target: Module | Mapping[str, Any]) -> Machine:
    """For a module, or for a target's description. One that names no cost model is a card."""
    description = target if isinstance(target, Mapping) else query(target)
    return _MACHINES[str(description["arch"]), str(description.get(COST_MODEL, CARD))]
