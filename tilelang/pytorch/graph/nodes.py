"""The graph of a model. A front end builds it, and lowering replaces its arithmetic with `Kernel` nodes."""

from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...ops.integer.compiled import CompiledLayer
from ...ops.integer.layer import IntegerLayer
from ...ops.matmul_op import RowScale
from ...ops.operands import Shape
from ...ops.operation import CompiledOp, Plan
from ...ops.window_op import Window
from ...targets.device import OnChip

Compiled = CompiledOp | CompiledLayer  # what a `Kernel` node runs


class Refused(Exception):
    """A node cannot be mapped. Its argument is the reason."""


@dataclass(frozen=True)
class Origin:
    """A node of the user's own graph."""

    name: str
    op: str
    module: str = ""
    source: str = ""


@dataclass(frozen=True)
class Ref:
    """Among an op's arguments, one of its node's inputs."""

    index: int


@dataclass(frozen=True)
class Input:
    position: int


@dataclass(frozen=True)
class State:
    """An input that kernels update in place, such as a KV cache. It stays on the device from call to call.

    One that `is_saved` is left there by a forward pass, and only read.
    """

    position: int
    is_saved: bool = False


@dataclass(frozen=True)
class Keep:
    """An output that is not downloaded. Its input is the next call's `State` at this position."""

    position: int


@dataclass(frozen=True)
class OnDevice:
    """What a program gives for a `Keep`, and takes back for a `State`."""

    tensor: Any


@dataclass(frozen=True, eq=False)
class Constant:
    """A device holds it in the format `storage`, if that is not empty."""

    array: np.ndarray
    storage: str = ""


class Move:
    """Only moves elements. It happens on the host if that holds its inputs, and else on the device."""


@dataclass(frozen=True)
class Reshape(Move):
    pass


@dataclass(frozen=True)
class Permute(Move):
    order: Shape


@dataclass(frozen=True)
class Slice(Move):
    axis: int
    start: int
    stop: int
    step: int


@dataclass(frozen=True)
class Expand(Move):
    pass


@dataclass(frozen=True)
class Concatenate(Move):
    axis: int


@dataclass(frozen=True)
class Written(Move):
    """Its first input, once the kernel that is its second has written to that. A kernel has only one result."""


@dataclass(frozen=True)
class Rearrange(Move):
    """Any other choice of one input's elements, made by a function of an array."""

    function: Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True, eq=False)
class Take(Rearrange):
    """The slices at constant `indices` along one axis."""

    axis: int
    indices: np.ndarray


@dataclass(frozen=True)
class OnHost:
    """Moves or converts bytes. `work` is its line in a report."""

    function: Callable[..., np.ndarray]
    work: str


@dataclass(frozen=True)
class InTorch:
    function: Callable[..., np.ndarray]


@dataclass(frozen=True)
class Pointwise:
    """`function` is a key of `formulas.FUNCTIONS`."""

    function: str
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Product:
    """Of the first two inputs. A third is a bias."""

    transpose_b: bool
    row_scale: RowScale | None = None


@dataclass(frozen=True)
class Convolution:
    """Of images and filters with their channels last. A third input is a bias.

    Filters with fewer channels than the images are for groups of them.
    """

    window: Window


@dataclass(frozen=True)
class Pool:
    """Each window's sum over `divisor`, or without one its maximum."""

    window: Window
    divisor: int | None


@dataclass(frozen=True)
class Library:
    """A kernel into which nothing is fused. `plan` is given an `Operand` for each `Ref` among `arguments`."""

    plan: Callable[..., Plan]
    arguments: tuple[Any, ...]


@dataclass(frozen=True)
class Kernel:
    """An integer layer has a `spec`, and takes that spec's operands. `is_fused` if it could be several kernels.

    Its result is in DRAM, unless it has a `placement`. It is compiled with its own `options` over the model's.
    """

    plan: Plan
    spec: IntegerLayer | None = None
    is_fused: bool = False
    placement: OnChip | None = None
    options: Mapping[str, Any] = field(default_factory=dict, compare=False)


@dataclass(frozen=True, eq=False, repr=False)
class Node:
    """`origins` are the user's nodes that it stands for. It computes the last of them, or a part of that."""

    op: Any
    inputs: tuple["Node", ...]
    shape: Shape
    dtype: str
    origins: tuple[Origin, ...]
    is_on_host: bool = field(init=False)

    def __post_init__(self) -> None:
        is_moved_there = isinstance(self.op, Move) and all(each.is_on_host for each in self.inputs)
        object.__setattr__(
            self, "is_on_host", is_moved_there or isinstance(self.op, Input | Constant | OnHost | InTorch)
        )

    @property
    def array(self) -> np.ndarray | None:
        return self.op.array if isinstance(self.op, Constant) else None


def constant(array: Any, origins: tuple[Origin, ...] = ()) -> Node:
    array = np.asarray(array)
    return Node(Constant(array), (), array.shape, array.dtype.name, origins)


def in_order(outputs: Iterable[Node], stop: Container[Node] = ()) -> list[Node]:
    """The nodes that `outputs` need, each after its inputs. Those in `stop` count as having none."""
    found: dict[Node, None] = {}
    for output in outputs:
        stack = [output]
        while stack:
            if stack[-1] not in stop and (waiting := [each for each in stack[-1].inputs if each not in found]):
                stack += reversed(waiting)
            else:
                found[stack.pop()] = None
    return list(found)


def users_of(outputs: Sequence[Node]) -> dict[Node, set[Node | None]]:
    """None stands for the caller, who uses the outputs."""
    users: dict[Node, set[Node | None]] = defaultdict(set, {output: {None} for output in outputs})
    for node in in_order(outputs):
        for each in node.inputs:
            users[each].add(node)
    return users


def origins_of(nodes: Iterable[Node]) -> tuple[Origin, ...]:
    return tuple(dict.fromkeys(origin for node in nodes for origin in node.origins))


def resolved(arguments: Any, values: Sequence[Any]) -> Any:
    """`arguments` with a value in the place of each `Ref`."""
    if isinstance(arguments, tuple):
        return tuple(resolved(each, values) for each in arguments)
    return values[arguments.index] if isinstance(arguments, Ref) else arguments
