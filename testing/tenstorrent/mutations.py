"""Breaks generated programs in every small way, and finds out what objects."""

import os
from dataclasses import dataclass
from unittest import mock

import numpy as np
import tvm
from tvm import tirx

import tilelang
from tilelang.ir import nodes
from tilelang_backends.tenstorrent.executable import TenstorrentExecutable
from tilelang_backends.tenstorrent.ir.calls import dataflow, noc, queues, registers, table
from tilelang_backends.tenstorrent.ir.types import KernelType
from tilelang_backends.tenstorrent.passes.programs.verify import verify_kernels, verify_pipes
from tilelang_backends.tenstorrent.simulator.launch import SEED
from tilelang_backends.tenstorrent.simulator.thread import Thread

from .cases import CASES

KERNELS = (
    "gemm_ragged",
    "gemm_held_in_dst",
    "gemm_by_tile_in_whole_dst",
    "gemm_multicast",
    "gemm_split_k",
    "read_ahead",
    "softmax",
    "layer_norm",
    "attention_causal",
    "dynamic",
)
OUTCOMES = ("verifiers", "simulator", "check", "same result", "unnoticed")
VERIFIERS, SIMULATOR, CHECK, UNCHANGED, UNNOTICED = OUTCOMES

_DROPPED = {
    "queue call": (queues.RESERVE, queues.PUSH, queues.WAIT, queues.POP),
    "DST call": (registers.ACQUIRE, registers.COMMIT, registers.AWAIT_DST, registers.RELEASE),
    "init or uninit": (registers.STARTUP, registers.MATMUL_STARTUP),
    "format change": (registers.SET_SOURCE_FORMATS, registers.SET_PACK_FORMAT),
    "barrier": (
        *(dataflow.READ_BARRIER, dataflow.READ_BARRIER_OF, dataflow.WRITE_BARRIER, dataflow.WRITES_FLUSHED),
        noc.ATOMIC_BARRIER,
    ),
}
_SWITCHES = (registers.SET_PACK_ADDS, registers.SET_PACK_RELU)
_SMALLEST_TILE = 2048  # bytes
_MOST_EVENTS = 10_000  # on a core, which no specimen comes near
# By how a parameter's name starts: what it is, and what is added to it.
_SHIFTED = {
    "count": ("count", (1, -1)),
    "dst": ("slot", (1,)),
    "tile": ("tile or address", (1,)),
    "address": ("tile or address", (_SMALLEST_TILE,)),
}


@dataclass(frozen=True, eq=False)
class Mutant:
    kind: str
    function: object
    old: object
    new: object

    @property
    def may_be_legal(self):
        """A call that reads another tile of a block is a program for another kernel, as only its result can show."""
        return self.kind == "change a tile or address" and bool(table.device_call(self.old).formats)

    def allows(self, outcome):
        return outcome != UNNOTICED and (outcome != CHECK or self.may_be_legal)

    def __str__(self):
        return f"{self.kind} in {self.function.name_hint}: {str(self.old).strip().splitlines()[-1]}"


def _changes(stmt):
    row, args, nothing = table.device_call(stmt), list(stmt.value.args), nodes.seq([])
    if row.actions.get("math") in ("init", "uninit"):
        yield "drop an init or uninit", nothing
    for subject in (subject for subject, rows in _DROPPED.items() if row in rows):
        yield f"drop {'an' if subject.startswith('i') else 'a'} {subject}", nothing
    if row in _SWITCHES and nodes.as_int(args[0]) == 0:
        yield "leave a packer mode on", nothing
    for place, name in enumerate(row.params):
        subject, steps = _SHIFTED.get(name.split("_")[0], ("", ()))
        for step in steps:
            changed = [*args[:place], args[place] + step, *args[place + 1 :]]
            yield f"change a {subject}", row.stmt(*changed, span=stmt.span)


class _Endless(Exception):
    """A wrong number has steered a loop."""


def _bounded_push(thread, *args, push=Thread.cb_push_back):
    if thread.core.events > _MOST_EVENTS:
        raise _Endless
    push(thread, *args)


class Specimen:
    """One of `CASES`, compiled."""

    def __init__(self, name):
        case = CASES[name]
        # A guard would hand a mutant's huge numbers to the exact form, and so hide them.
        options = case.options | {"assume_finite": True}
        self.kernel = tilelang.compile(
            case.build(), list(case.out_idx), target=case.target("wormhole"), options=options
        )
        self.mod, self.inputs = self.kernel._lowered, case.arguments()
        self.expected = self._results(self.mod, "")

    def mutants(self):
        functions = sorted(self.mod.functions.items(), key=lambda item: item[0].name_hint)
        return [
            Mutant(kind, name, stmt, new)
            for name, func in functions
            if KernelType.find(func)
            for stmt in dict.fromkeys(nodes.find(func.body, tirx.Evaluate))
            if table.device_call(stmt)
            for kind, new in _changes(stmt)
        ]

    def mutated(self, mutant):
        functions = dict(self.mod.functions.items())
        func = functions[mutant.function]
        body = nodes.rewrite(func.body, tirx.Evaluate, lambda stmt: mutant.new if stmt.same_as(mutant.old) else stmt)
        assert not nodes.equal(body, func.body)
        return tvm.IRModule(functions | {mutant.function: nodes.with_body(func, body)}, attrs=self.mod.attrs)

    def outcome(self, mutant):
        mod = self.mutated(mutant)
        try:
            verify_pipes(verify_kernels(mod))
        except tilelang.CompileError:
            return VERIFIERS
        return self.simulated_outcome(mod)

    def simulated_outcome(self, mod):
        """With the threads in turn, and then in two shuffled orders."""
        try:
            runs = [self._results(mod, seed) for seed in ("", "1", "2")]
        except tilelang.SimulationError:
            return SIMULATOR
        except _Endless:
            return UNNOTICED
        return UNCHANGED if all(run == self.expected for run in runs) else self._checked_outcome()

    def _checked_outcome(self):
        """Of the program that ran last, beside the reference."""
        try:
            self.kernel.check(*self.inputs)
        except tilelang.MismatchError:
            return CHECK
        return UNNOTICED

    def _results(self, mod, seed):
        self.kernel._executable = TenstorrentExecutable(mod, "sim", sources={"unprinted": ""})
        given = [x.copy() if isinstance(x, np.ndarray) else x for x in self.inputs]
        with mock.patch.dict(os.environ, {SEED: seed}), mock.patch.object(Thread, "cb_push_back", _bounded_push):
            outputs = self.kernel(*given)
        arrays = [*(outputs if isinstance(outputs, list) else [outputs]), *given]
        return [x.tobytes() for x in arrays if isinstance(x, np.ndarray)]
