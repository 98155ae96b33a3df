"""What the mapper is asked for, and what it decides."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

# The loops of a launch, outermost first: blocks of rows, groups of column tiles, chunks of K, the steps of a
# chunk, and the tiles of a group. A tile has T columns and a step has T terms.
BLOCK, GROUP, CHUNK, STEP, TILE = LOOPS = ("block", "group", "chunk", "step", "tile")
# The steps of any product but the first, and the two digits of a read-out pass's number.
TERM, BAND, BIT = "term", "band", "bit"


class Refusal(Exception):
    """Why a candidate is no program. The report counts candidates by this text."""


class Operand(NamedTuple):
    """int8 data for one side of the array: `steps` tiles along K, for each block or column that it has."""

    store: Literal["vr", "spad"]
    steps: int
    by_row: bool
    by_column: bool


class Product(NamedTuple):
    """Adds activations times weights, given by their numbers, to an accumulator register."""

    activations: int
    weights: int
    register: int


class VectorOp(NamedTuple):
    name: str
    target: int
    sources: tuple[int, ...]


class Run(NamedTuple):
    times: int
    ops: tuple[VectorOp, ...]


class Recipe(NamedTuple):
    """How one tile of a result is made: all the products, then the runs of vector ops, then the stores.

    The first product is the longest, and the one that is scheduled. One pass is the clamping store. More
    passes each store the sign of register `result` and then double it, which reads it out from the top bit.
    """

    operands: tuple[Operand, ...]
    products: tuple[Product, ...]
    runs: tuple[Run, ...]
    result: int
    passes: int
    store: str = "mvout"

    @property
    def registers(self) -> int:
        targets = (op.target for run in self.runs for op in run.ops)
        return 1 + max(self.result, *(product.register for product in self.products), *targets)

    @property
    def steps(self) -> int:
        return self.operands[self.products[0].weights].steps

    @staticmethod
    def from_lists(lists: Sequence[Any]) -> "Recipe":
        operands, products, runs, *rest = lists
        return Recipe(
            tuple(Operand(*operand) for operand in operands),
            tuple(Product(*product) for product in products),
            tuple(Run(n, tuple(VectorOp(op, d, tuple(s)) for op, d, s in ops)) for n, ops in runs),
            *rest,
        )


class Task(NamedTuple):
    """One launch's work: a recipe, over `rows` rows and `tiles` column tiles."""

    recipe: Recipe
    rows: int
    tiles: int


class Mapping(NamedTuple):
    """A point of the search space. A level is the number of `LOOPS` that stand around an operand's loads."""

    rows: int
    """Rows in a block, and so in each `mm` and each store."""
    group: int
    """Column tiles that are accumulated together."""
    chunk: int
    """Steps in a chunk."""
    activation_level: int
    weight_level: int
    weight_rows: tuple[str, ...] = (CHUNK, STEP)
    """The loops along which weight tiles lie below each other in DRAM, and not side by side."""
    keeps_activations: bool = False
    """Loads activations during the first group only, and keeps them for the others."""
    weights_first: bool = False
    delays_stores: bool = False
    """Stores a group once the next has begun, from accumulator rows of its own."""
    rounds_passes: bool = False
    """Fills up the last band of a read-out with idle passes, to spare the instructions of a shorter loop."""
    unroll: tuple[tuple[str, int], ...] = ()
    """The factor for each label of a loop."""

    def trips(self, task: Task) -> dict[str, int]:
        blocks, chunks = -(-task.rows // self.rows), -(-task.recipe.steps // self.chunk)
        return {
            BLOCK: blocks,
            GROUP: task.tiles // self.group,
            CHUNK: chunks,
            STEP: self.chunk,
            TILE: self.group,
        }

    @staticmethod
    def from_lists(lists: Sequence[Any]) -> "Mapping":
        mapping = Mapping(*lists)
        return mapping._replace(weight_rows=tuple(mapping.weight_rows), unroll=tuple(dict(mapping.unroll).items()))

    def __str__(self) -> str:
        def place(level: int) -> str:
            return f"for each {LOOPS[level - 1]}" if level else "at the start"

        parts = [
            f"blocks of {self.rows} rows, groups of {self.group} tiles, chunks of {self.chunk} steps",
            f"activations loaded {place(self.activation_level)}"
            + (" of the first group" if self.keeps_activations else ""),
            f"weights loaded {place(self.weight_level)}",
            *(["stores delayed"] if self.delays_stores else []),
            *(["passes rounded up to whole bands"] if self.rounds_passes else []),
            *(f"{label} unrolled by {factor}" for label, factor in self.unroll if factor > 1),
        ]
        return "; ".join(parts)
