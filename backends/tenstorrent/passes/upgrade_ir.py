"""Reads format 1 of saved IR, from after any pass. It kept in loose attributes what the types now say."""

from collections.abc import Mapping
from typing import Any

import tvm
from tvm import ir, tirx

from tilelang.ir import nodes, tile
from tilelang.ir.nodes import Buffer, Module, PrimFunc

from ..ir.calls import chain, sfpu
from ..ir.calls.row import PREFIX
from ..ir.calls.scalar import RUN_SUBROUTINE
from ..ir.calls.table import CALLS
from ..ir.formats import Format
from ..ir.queues import CircularBuffer, Queue
from ..ir.tensix import Tensix
from ..ir.tensors import Layout, Placement, TensorType, placed
from ..ir.types import Cores, KernelType, LaunchType, Pipe, ProgramType, Semaphore, SharedLoad
from ..ir.values import Home, Tolerance, with_types
from .common.sections import kernel_of
from .vectors.expr import VECTOR

_RUN_ROUTINE = "tt.run_routine"
# The exponentials' rougher fits, with the calls that are more exact and stand for them.
_EXACT_CALLS = {
    f"{function}_{grade}{part}": CALLS[function + part]
    for function, grade in (("exp_tile", "bfloat16"), ("exp2_tile", "bfloat16"), ("exp_tile", "approximate"))
    for part in ("", "_init")
}
_ROUNDING = sfpu.ROUND_TO["float16"]  # it was a call, and is a step of a chain
for _name in (_RUN_ROUTINE, *(PREFIX + name for name in (*_EXACT_CALLS, _ROUNDING.name))):
    nodes.register_op(_name)

# What stands today for a pass of that format. A pass that it lacked counts as run once the next one has.
_PASSES = {
    "FlagAssertions": ["InsertChecks", "FlagAssertions"],
    "LowerReducers": ["DropEdgeTests", "LowerReducers"],
    "StagePrints": ["RegridLaunches", "NoteFilledTensors", "ContainFaults", "StagePrints"],
    "DivertOps": ["MapIndices", "ScalarizeOps"],
    "SplitAtomics": [
        "SumDigitsInLoops",
        "ReuseFetches",
        "SimplifyMasks",
        "UnmaskRows",
        "TrimBlocks",
        "PrecomputeFactors",
        "FoldTensors",
        "StackRows",
        "ShareTrips",
        "ResizeBlocks",
        "SplitAtomics",
    ],
    "MergeTrips": ["ExpandMagnifiedGemms", "SplitPackedFactors", "SinkReductions", "MergeRescalings", "MergeTrips"],
    "FuseSharedMaps": ["TurnGemms", "SimplifyReductions", "CutLongAxes", "MaskAfterGemms", "FuseSharedMaps"],
    "ChooseTileAxes": ["WrapRows", "ChooseTileAxes"],
    "DivertTransfers": ["ScalarizeTransfers"],
    "DivertMaps": ["ScalarizeMaps"],
    "IsolateQueues": ["NarrowDst", "IsolateQueues"],
    "MeasureSlack": ["InferTolerance"],
    "HoistStatistics": ["MultiplyVectors", "HoistInvariants"],
    "ChooseUnits": [
        "ExpandExactGemms",
        "PlaceGuards",
        "ForwardGuardedCasts",
        "RelaxMaxima",
        "KeepBits",
        "EncodeTensors",
        "ChooseUnits",
    ],
    "ScheduleTiles": ["ChooseFormats", "KeepBitsOfTemporaries", "AdjoinRowReaders", "ScheduleTiles"],
    "DealBlocks": ["OverlapUnits", "DealBlocks"],
    "ShareFetches": ["StreamStores", "ShareFetches"],
    "LockRoutines": ["LockSubroutines"],
    "SpecializeCores": ["FitCode", "SpecializeCores"],
}
_SLACKS = (Tolerance.NONE, Tolerance.FLOAT32, Tolerance.SUMS, Tolerance.TF32, Tolerance.BFLOAT16)


def upgrade_ir(mod: Module, passes_run: list[str]) -> tuple[Module, list[str]]:
    old, own = nodes.functions_of(mod), nodes.plain(mod["main"].attrs)
    functions = {name: _with_todays_body(func, "ChooseUnits" in passes_run) for name, func in old.items()}
    functions["main"] = ProgramType(
        dst_is_32_bit=bool(mod.attrs.get("tt.dst_is_32_bit", True)),
        assertions=tuple(own.get("tt.assertions", ())),
        has_preconditions="tt.assertions" in own,
        has_prints="tt.prints" in own,
    ).attached_to(functions["main"])
    mod = tvm.IRModule({"main": functions["main"]}, attrs=ir.make_node("ir.DictAttrs", **_without_ours(mod.attrs)))
    for name, func in old.items():
        if "tt.launch" not in func.attrs:
            continue
        launch = f"launch_{func.attrs['tt.launch']}"
        if name == launch:
            typed = _with_value_types(functions[name], func.attrs, mod, "ScheduleTiles" in passes_run)
            functions[name] = _launch_type(func, old, mod).attached_to(typed)
            continue
        kind = func.attrs.get("tt.kernel") or old[str(func.attrs["tt.special"])].attrs["tt.kernel"]
        cores = tuple(func.attrs.get("tt.for_cores", ()))
        functions[name] = KernelType(launch, str(kind), cores).attached_to(functions[name])
        if launch not in functions:
            empty = _with_attributes(functions["main"], {"global_symbol": launch, nodes.FINISHED: True})
            functions[launch] = _launch_type(func, old, mod).attached_to(empty)
    done = [today for name in passes_run for today in _PASSES.get(name, [name])]
    return tvm.IRModule(functions, attrs=mod.attrs), done


def _without_ours(attributes: Any) -> dict[str, Any]:
    return {str(key): value for key, value in attributes.items() if not str(key).startswith("tt.")}


def _with_attributes(func: PrimFunc, attributes: Mapping[str, Any]) -> PrimFunc:
    return tirx.PrimFunc(func.params, func.body, span=func.span).with_attr(dict(attributes))


def _placement(name: str, attributes: Any) -> Placement:
    if name.startswith("sink "):
        return Placement.PRINTER
    return Placement.MAILBOX if name in attributes.get("tt.mailboxes", ()) else Placement.DRAM


def _with_todays_body(func: PrimFunc, has_chains: bool) -> PrimFunc:
    rounding = chain.chain_of("All", [(_ROUNDING, ["x0"])])

    def renamed(call: nodes.Call) -> nodes.Call:
        if nodes.op_name(call) == _RUN_ROUTINE:
            return RUN_SUBROUTINE.expr(*call.args)
        if exact := _EXACT_CALLS.get((nodes.op_name(call) or "").removeprefix(PREFIX)):
            return exact.expr(*call.args)
        if nodes.op_name(call) == PREFIX + _ROUNDING.name:
            return rounding.expr(*call.args, *call.args)
        if nodes.op_name(call) != VECTOR:
            return call
        marks = {str(key): value for key, value in call.attrs.items()}
        if exact := _EXACT_CALLS.get(str(marks["call"])):
            marks["call"] = exact.name
        if has_chains and marks["call"] == _ROUNDING.name:
            marks |= {"call": rounding.name, **rounding.attributes}
        if "slack" in marks:
            marks["tolerance"] = int(_SLACKS[marks.pop("slack")])
        return nodes.call(VECTOR, call.args, nodes.dtype_of(call), call.span, **marks)

    body = nodes.rewrite(func.body, nodes.Call, renamed)
    if "tt.views" not in func.attrs:
        tensors = (each for each in nodes.find(body, nodes.Var) if nodes.is_buffer(each))
        placements = {each: _placement(each.name, func.attrs) for each in tensors}
        body = nodes.substitute(body, {t: placed(t, own) for t, own in placements.items() if own is not Placement.DRAM})
    return _with_attributes(nodes.with_body(func, body), _without_ours(func.attrs))


def _with_value_types(func: PrimFunc, attributes: Any, mod: Module, is_scheduled: bool) -> PrimFunc:
    values = (each for each in nodes.find(func.body, nodes.Var) if nodes.is_buffer(each) and tile.is_tile(each))
    types: dict[Buffer, dict[str, Any]] = {value: {} for value in values}
    ops = list(filter(None, map(tile.parse, nodes.find(func.body, tirx.Evaluate))))
    for op in ops:
        if isinstance(op, tile.Reduce) and not attributes["tt.exact_float32"]:
            types[op.result]["tolerance"] = Tolerance.BFLOAT16
        elif isinstance(op, tile.Load) and (view := attributes.get("tt.views", {}).get(op.window.source.name)):
            types[op.result]["format"] = Format(view["storage"])
    if is_scheduled and not Tensix.of(mod).dst_is_32_bit:
        movers = [part for part in nodes.find(func.body, tirx.AttrStmt) if kernel_of(part) in ("reader", "writer")]
        moved = nodes.find(
            [*movers, *(op.to_stmt() for op in ops if isinstance(op, tile.Load | tile.Store))], nodes.Var
        )
        for value in types.keys() - set(moved):
            types[value]["format"] = Format.BFLOAT16
    for key, home in (("tt.held", Home.DST), ("tt.packed", Home.PACKER)):
        for value in types.keys() & set(attributes.get(key, ())):
            types[value]["home"] = home
    for value, need in attributes.get("tt.buffer_needs", ()):
        types.setdefault(value, {}).update(
            is_pinned=bool(need["pinned"]),
            kept_blocks=need["blocks"],
            wished_blocks=need["wished_blocks"],
            is_for_scalar_code=bool(need["through_scratch"]),
            **({"format": Format(need["storage"])} if need["storage"] else {}),
        )
    return with_types(func, types)


def _launch_type(func: PrimFunc, functions: Mapping[str, PrimFunc], mod: Module) -> LaunchType:
    own = nodes.plain(func.attrs)
    dtypes = {param.name: nodes.dtype_of(param) for param in mod["main"].params}
    tensors = {
        name: TensorType(
            view["tensor"],
            dtypes.get(view["tensor"], view["storage"]),
            Format(view["storage"]),
            Layout(tuple(view["axes"]), tuple(view["chunks"])),
            _placement(name, own),
            bool(view["reads"]),
            bool(view["writes"]),
            view["safe_value"],
        )
        for name, view in own.get("tt.views", {}).items()
    }
    grid = tuple(mod.attrs[nodes.TARGET]["grid"])
    parts = [each for each in functions.values() if each.attrs.get("tt.launch") == own["tt.launch"]]
    return LaunchType(
        own["tt.launch"],
        tuple(own.get("tt.authors_values", ())),
        tensors,
        own.get("tt.parts", 0),
        tuple(own.get("tt.routines", ())),
        Cores(own["tt.core"], own["tt.cores"], own["tt.blocks"], grid, tuple(own["tt.team"]))
        if "tt.core" in own
        else None,
        tuple(
            SharedLoad(row["name"], Pipe(row["along"], row["cores"]) if row["along"] else None, row["tiles_kept"])
            for row in own.get("tt.shared", ())
        ),
        tuple(Semaphore(**each) for each in own.get("tt.semaphores", ())),
        _queues(own.get("tt.circular_buffers", ()), parts),
    )


def _queues(buffers: list[dict[str, Any]], functions: list[PrimFunc]) -> tuple[Queue, ...]:
    variables = {}
    for func in functions:
        for stmt in nodes.statements(func.body):
            if not (
                isinstance(stmt, tirx.Bind) and stmt.var.name.startswith("cb_") and nodes.as_int(stmt.value) is not None
            ):
                break
            variables[int(stmt.value)] = stmt.var
    queues, address = [], 0
    for old in buffers:
        place = address, Format(old["storage"]), old["pages"], old["page_bytes"]
        buffer = CircularBuffer(old["name"], *place, old["source"], bool(old["kept"]))
        address += buffer.bytes
        for view in old["indices"]:
            variable = variables.get(view["index"], nodes.var("unused"))
            queues.append(Queue(view["index"], variable, buffer, bool(view["unpack_to_dst"])))
    return tuple(queues)
