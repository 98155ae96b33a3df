"""The part of a trial that an executor runs. All that goes in and out is plain data, so any executor will do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np
import tvm

from ..errors import CompileError
from ..host.binding import Binder
from ..host.cache.entry import Entry
from ..host.cache.store import is_cache_enabled
from ..host.cache.version import compiler_version
from ..host.deadline import within
from ..host.job import Job
from ..host.kernel import JITKernel
from ..ir.nodes import plain
from ..ir.numbers import numpy_dtype
from ..profiler.closeness import Run
from ..profiler.flaws import Flaws
from ..profiler.supply import with_strides
from ..profiler.timing import Latency, predict
from ..targets.resolve import Target, find_backend
from ..tensors import as_array, is_torch
from .results import reason
from .rivals import flaws_on_cpu

Check = Literal["reference", "rivals"] | None  # what a configuration's results are compared with


@dataclass(frozen=True)
class _Tensor:
    """Pickling an array loses its strides, and the dtypes that NumPy lacks fare differently in each executor."""

    data: bytes
    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]


def pack(values: Sequence[Any]) -> list[Any]:
    arrays = (as_array(value) if is_torch(value) else value for value in values)
    return [_Tensor(a.tobytes(), a.dtype.name, a.shape, a.strides) if isinstance(a, np.ndarray) else a for a in arrays]


def unpack(values: Sequence[Any]) -> list[Any]:
    return [
        with_strides(np.frombuffer(v.data, numpy_dtype(v.dtype)).reshape(v.shape), v.strides)
        if isinstance(v, _Tensor)
        else v
        for v in values
    ]


@dataclass(frozen=True)
class Answer:
    """An error; or a kernel for the caller to measure; or a prediction, with what a check needs."""

    error: str | None = None
    entry: Entry | None = None
    latency: Latency | None = None
    run: Run | None = None
    flaws: Flaws | None = None


@dataclass(frozen=True)
class Order:
    """The options are final, so the worker's environment and command line have no say."""

    program: str
    kind: str
    description: Mapping[str, Any]
    target_key: str
    options: Mapping[str, Any]
    out_idx: list[int]
    version: str | None
    uses_cache: bool
    timeout: float | None
    inputs: list[Any] | None  # packed; given only if the target is simulated
    check: Check
    stop_file: Path  # appears if the sweep is given up

    @staticmethod
    def of(
        job: Job, binder: Binder, timeout: float | None, inputs: list[Any] | None, check: Check, stop_file: Path
    ) -> "Order":
        target = job.target
        return Order(
            program=tvm.ir.save_json(job.func),
            kind=target.backend.kind,
            description=plain(target.description),
            target_key=target.key,
            options=dict(job.options),
            out_idx=binder.out_idx,
            version=compiler_version(target.backend),
            uses_cache=is_cache_enabled(),
            timeout=timeout,
            inputs=inputs,
            check=check,
            stop_file=stop_file,
        )


def work(order: Order) -> Answer:
    try:
        return within(order.timeout, lambda: _answer(order), order.stop_file.exists)
    except Exception as error:
        return Answer(error=reason(error))


def _answer(order: Order) -> Answer:
    backend = find_backend(order.kind)
    if len({order.version, compiler_version(backend)} - {None}) > 1:
        raise CompileError("the worker has another version of the compiler", hint="install the same one everywhere")
    target = Target(backend, order.description, order.target_key)
    job = Job(tvm.ir.load_json(order.program), target, order.options, None if order.inputs is None else "sim")
    compiled = job.compiled(order.uses_cache)
    if order.inputs is None:
        return Answer(entry=compiled.to_entry())
    kernel, inputs = JITKernel(job, Binder(job.func, order.out_idx), compiled), unpack(order.inputs)
    latency = predict(kernel, inputs)
    if order.check is None:
        return Answer(latency=latency)
    if order.check == "rivals":
        return Answer(latency=latency, flaws=flaws_on_cpu(job.func, order.out_idx, inputs, order.uses_cache))
    run = Run.of(kernel, inputs)
    return Answer(latency=latency, run=Run(pack(run.returned), pack(run.inputs)), flaws=Flaws.of(kernel, inputs, run))
