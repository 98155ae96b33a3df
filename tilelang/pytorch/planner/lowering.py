"""From a model's graph to compiled kernels, or else to every reason why there is none."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

from ...errors import CompileError
from ...host.options import effective_options
from ...targets.device import Memory
from ...targets.resolve import Target
from ..graph.nodes import Compiled, Kernel, Node, Origin
from .check_room import check_room
from .choose_forms import for_floats, for_integers
from .deal_by_columns import batches_by_columns, deal_by_columns
from .drop_moves import drop_moves
from .flatten_rows import flatten_rows
from .float_layers import lower_floats
from .fold_norms import fold_norms
from .fold_windows import fold_windows
from .fuse_attention import fuse_attention
from .fuse_moves import fuse_moves, join_moves
from .fuse_rows import fuse_rows
from .integer_layers import IntegerLowering
from .integer_sums import Overflow
from .interleave_images import interleave_images
from .kernels import compile_kernel, compile_kernels
from .merge_products import merge_products
from .own_targets import own_targets
from .pack_weights import pack_weights
from .place_tensors import place_tensors
from .plan_downloads import plan_downloads
from .rewriting import Fusing
from .share_weights import share_weights
from .slice_early import slice_early
from .store_weights import WeightFormats
from .tie_weights import tie_weights
from .view_heads import view_heads
from .wide_integers import int64_limit

_LAYOUTS = (drop_moves, interleave_images)
_FUSIONS = (
    fuse_attention,
    slice_early,
    flatten_rows,
    merge_products,
    fuse_rows,
    fold_norms,
    fuse_moves,
    drop_moves,
    view_heads,
    join_moves,
)


@dataclass(frozen=True)
class Refusal:
    """A node of the model's graph that cannot be mapped. `source` is a file and a line, if torch recorded one."""

    node: str
    op: str
    reason: str
    module: str
    source: str

    def __str__(self) -> str:
        module = f" in {self.module}" if self.module else ""
        source = f"\n    at {self.source}" if self.source else ""
        return f"{self.node} ({self.op}{module}): {self.reason}{source}"


class UnsupportedModel(CompileError):
    def __init__(self, model: str, target: str, refusals: Sequence[Refusal]) -> None:
        self.refusals, self._arguments = tuple(refusals), (model, target, refusals)
        count = "1 node" if len(refusals) == 1 else f"{len(refusals)} nodes"
        lines = [f"{count} of {model} cannot be mapped to {target}:", *(f"  {each}" for each in refusals)]
        super().__init__("\n".join(lines), hint="pass fallback=True to run such nodes in torch")

    def __reduce__(self) -> tuple[Any, ...]:
        return UnsupportedModel, self._arguments


@dataclass(frozen=True)
class Settings:
    name: str
    target: Target
    options: Any
    execution_backend: str | None
    fallback: bool
    quantize: bool
    saturate: bool

    @property
    def is_integer(self) -> bool:
        return self.quantize or self.saturate or not self.target.backend.has_floats

    @property
    def is_finite(self) -> bool:
        """Whether the user has said that no number is NaN or infinite."""
        return bool(effective_options(self.target.backend, self.options).get("assume_finite"))


class Graph(Protocol):
    """`outputs` has a node for each tensor that the model returns. `order` has the user's own nodes.

    `elsewhere` names the model's weights that it does not read.
    """

    outputs: list[Any]
    order: list[Origin]
    split: int  # so many of the outputs are of a program that runs before that of the others
    elsewhere: list[str]


@dataclass(frozen=True)
class Lowered:
    """`results` is what the model returns, with one of `outputs` in the place of each tensor."""

    results: Sequence[Any]
    outputs: Sequence[Node]
    kernels: Mapping[Node, Compiled]
    memory: Memory
    int64_limit: int
    in_torch: Mapping[str, str]


def lower(
    read: Callable[[dict[Origin, str]], Graph],
    settings: Settings,
    scales: Mapping[str, float] | None,
    compiles: bool = True,
) -> Lowered:
    """`read` gives the graph, with the refused nodes left to torch, and adds those that it refuses itself.

    Each round puts what the last one refused into torch, and so finds out about the nodes after it.
    """
    backend = settings.target.backend
    memory = (
        Memory() if settings.is_integer else backend.memory(settings.execution_backend, settings.target.description)
    )
    timed = backend.timed_memory(settings.target.description) if memory.is_on_device and backend.timed_memory else None
    refusals: dict[Origin, str] = {}
    apart: set[str] = set()
    formats = WeightFormats(settings.target, settings.options)
    overflow: Overflow = "saturate" if settings.saturate else "widen"
    while True:
        graph = read(refusals)
        tensors = [each for each in graph.outputs if isinstance(each, Node)]
        limit, overflowing = int64_limit(tensors)
        if settings.is_integer:
            lowering = IntegerLowering(for_integers(tensors), settings.name, scales, overflow)
            outputs, refused = lowering.outputs, lowering.refusals
        else:
            tensors = fold_windows(for_floats(tensors), settings.target.tile, settings.is_finite)
            fusing = Fusing(
                settings.target.tile if backend.timed_memory else 1, apart, formats.storage_of, settings.is_finite
            )
            for fuse in (tie_weights, *_LAYOUTS, *_FUSIONS):
                tensors = fuse(tensors, fusing)
            batches = batches_by_columns(tensors, timed, fusing.tile) if timed else set()
            outputs, refused = lower_floats(tensors, fusing.tile, apart, batches)
            if timed and batches and not refused:
                outputs = deal_by_columns(outputs, batches, timed, settings.options)
            outputs = outputs if refused else pack_weights(formats.stored(outputs), settings.target)
            programs = outputs[: graph.split], outputs[graph.split :]
            outputs = outputs if refused else [x for each in programs for x in plan_downloads(each, fusing)]
            outputs = outputs if refused else own_targets(outputs, fusing.tile)
            refused |= dict.fromkeys(
                overflowing, "it may overflow the device's 32-bit integers; convert to int32 or to a float"
            )
        outputs = outputs if refused else share_weights(outputs)
        kernels: dict[Node, Compiled] = {}
        if compiles and not refused:
            if timed:
                check_room(settings.name, outputs, timed, settings.target)
            kernels, refused = compile_kernels(outputs, settings.target, settings.options, settings.execution_backend)
        if not refused:
            break
        if overflow == "widen" and any(isinstance(x.op, Kernel) and x.op.spec and x.op.spec.is_wide for x in refused):
            overflow = "raise"  # int8 layers still serve every call that stays within int8
            continue
        for node, reason in refused.items():
            if getattr(node.op, "is_fused", False):
                apart.update(each.name for each in node.origins)
            else:
                refusals.update(dict.fromkeys(node.origins, reason))
    if refusals and not settings.fallback:
        found = [Refusal(x.name, x.op, refusals[x], x.module, x.source) for x in graph.order if x in refusals]
        raise UnsupportedModel(settings.name, backend.kind, found)
    formats.require_matches(outputs, graph.elsewhere)
    if kernels and timed:
        outputs, kernels = place_tensors(outputs, kernels, timed, partial(_recompiled, settings))
    made = iter(outputs)
    results = [next(made) if isinstance(each, Node) else each for each in graph.outputs]
    in_torch = {origin.name: reason for origin, reason in refusals.items()}
    return Lowered(results, outputs, kernels, memory, limit, in_torch)


def _recompiled(settings: Settings, node: Node, options: Mapping[str, Any]) -> Compiled:
    return compile_kernel(node, settings.target, {**settings.options, **options}, settings.execution_backend)
