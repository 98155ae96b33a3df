"""What each function of a module is: the kernel's signature, a launch, or one of a launch's three kernels.

Passes fill these types in as they decide things. `program.py` reads a finished module through them.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import tvm

from tilelang.ir.nodes import Analyzer, Expr, Var

from .attributes import FunctionType
from .numbering import core_position
from .queues import Queue
from .tensors import Fold, IndexMap, TensorType

# The tensor in which a failed assertion leaves its mark. A wider dtype would change how exactly the kernel computes.
FLAGS, FLAG_DTYPE = "failed assertions", "bfloat16"


@dataclass(frozen=True)
class ProgramType(FunctionType):
    """Of "main", which keeps the kernel's parameters."""

    KEY = "tt.program"

    dst_is_32_bit: bool = True  # the compiler's choice, where the option leaves it one
    assertions: tuple[str, ...] = ()  # the error for each element of `FLAGS`
    has_preconditions: bool = False  # assertions that the host checks
    has_prints: bool = False
    has_gemm: bool = False  # of floats
    is_exact: bool = False  # the form that is right for any numbers, and so has no guards
    temporaries: tuple[str, ...] = ()  # the compiler's own tensors, each of which one launch fills for a later one
    unscanned: tuple[str, ...] = ()  # the tensors that the host cannot look at, as they are on the device
    wide: tuple[str, ...] = ()  # the tensors that this form must not encode
    is_on_device: bool = False  # the form for ttnn tensors, which the host does not lay out
    tiled: tuple[str, ...] = ()  # ttnn tensors that this form is to use as they lie, where that pays
    row_major: tuple[str, ...] = ()  # likewise


@dataclass(frozen=True, eq=False)
class Cores:
    """The cores of a launch. They form *subgrids*, rectangles of one size, and are numbered subgrid by subgrid.

    The core's `number` stays a symbol, so that the code does not grow with the grid. The host starts `count` cores,
    which share the launch's `blocks`.
    """

    number: Var
    count: Expr
    blocks: Expr
    grid: tuple[int, ...]
    subgrid: tuple[int, ...] = (1, 1)

    @property
    def subgrid_size(self) -> int:
        return self.subgrid[0] * self.subgrid[1]

    def position(self, number: Any) -> tuple[Any, Any]:
        """The logical x and y of a core."""
        return core_position(number, self.grid, self.subgrid)

    def own_position(self, subgrids_further: Expr | int = 0) -> tuple[Expr, Expr]:
        """Of the core that runs the code, or of the one in its place in another subgrid."""
        x, y = map(self.simplified, self.position(self.number + subgrids_further * self.subgrid_size))
        return x, y

    def simplified(self, expr: Expr) -> Expr:
        analyzer = Analyzer()
        analyzer.update(self.number, tvm.sym.ConstIntBound(0, self.grid[0] * self.grid[1] - 1))
        return analyzer.simplify(expr)


@dataclass(frozen=True)
class Semaphore:
    """A word at one address on all of a launch's cores, which starts at 0. Its place in the launch is its number."""

    name: str
    source: str = ""


@dataclass(frozen=True)
class Pipe:
    """The first of `cores` cores `along` a subgrid's "row" or "column" reads a value, and multicasts it.

    If it `is_segmented`, so does each core whose block has fetched other keys than the one before.
    """

    along: str
    cores: int
    is_segmented: bool = False


@dataclass(frozen=True)
class SharedLoad:
    """A load that saves reads of DRAM: it goes through a pipe, or some tiles of it stay in L1, or both."""

    value: str
    pipe: Pipe | None = None
    kept_tiles: int = 0


@dataclass(frozen=True, eq=False)
class Edge:
    """Along this axis of a value, nothing from `limit` on reaches a result."""

    axis: int
    limit: Expr


@dataclass(frozen=True, eq=False)
class LaunchType(FunctionType):
    """One TT-Metal program. Its function holds the launch's work until that is split into kernels."""

    KEY = "tt.launch"

    number: int
    authors_values: tuple[str, ...] = ()  # their names, under the options that treat them apart
    tensors: Mapping[str, TensorType] = field(default_factory=dict)  # by the name of the view
    parts: int = 0  # how many cores combine each result of its tile atomics, gathers or shared trips, if any
    subroutines: tuple[str, ...] = ()  # their names in the module
    cores: Cores | None = None
    shared_loads: tuple[SharedLoad, ...] = ()
    semaphores: tuple[Semaphore, ...] = ()
    queues: tuple[Queue, ...] = ()  # by index
    edges: tuple[tuple[Edge, ...], ...] = ()  # of the values that have some, until the guards are placed
    scanned: tuple[str, ...] = ()  # the parameters that the host must find moderate
    has_guards: bool = False  # it sounds the alarm if a number that it tests is not moderate
    is_steered_by_results: bool = False  # so a wrong number may make it store elsewhere
    index_maps: Mapping[str, IndexMap] = field(default_factory=dict)  # by the name of the tensor that each defines
    uses_both_nocs: bool = False  # each data mover does, for the tiles that it moves to and from DRAM
    folds: Mapping[str, Fold] = field(default_factory=dict)  # by tensor. Its views are of the folded one
    shares_blocks: bool = False  # its `parts` cores each take a stretch of a block's long axis
    shares_trips: bool = False  # they each take a run of a loop's trips

    @property
    def dealt_to(self) -> Cores:
        """`cores`, for a pass that comes after they are chosen."""
        assert self.cores is not None
        return self.cores


@dataclass(frozen=True, eq=False)
class KernelType(FunctionType):
    """The reader, the compute kernel or the writer, by `kind`, of the function that is named `launch`.

    Its parameters are its run-time arguments: the core's number, tensors' addresses, and then scalars.
    """

    KEY = "tt.kernel"

    launch: str
    kind: str
    only_for: tuple[int, ...] = ()  # the cores that run this in place of the launch's general kernel of its kind
    code_bytes: Mapping[str, int] = field(default_factory=dict)  # the estimate, by thread
    is_on_other_processor: bool = False  # the reader is on the BRISC, or the writer on the NCRISC
    shared_calls: tuple[str, ...] | None = None  # the keys of the calls that are functions, where room is short
