"""Compiles models again for each machine of a grid, on any executor, and keeps each point as it finishes."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, as_completed
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ..errors import CompileError
from ..host.cache.version import compiler_version
from ..host.options import effective_options, given_options
from ..ops.integer.kernel import Arrangement
from ..ops.integer.layer import IntegerLayer
from ..ops.operation import Plan
from ..pytorch import UnsupportedModel
from ..pytorch.planner.kernels import reason_of
from ..targets import files
from ..targets.entries import leaves, overlay
from ..targets.resolve import Target, resolve_target
from .progress import progress_bar
from .results import Sweep
from .workload import Workload, as_workload

JOURNAL = "points.jsonl"
_FORMAT_VERSION = 1
Layers = list[tuple[str, Plan]]


@dataclass(frozen=True)
class _Machine:
    """One point of the grid. `target` is why there is none, if its parameters do not go together."""

    values: dict[str, Any]
    entries: dict[str, Any]
    options: dict[str, Any]
    target: Target | CompileError


def time_layers(layers: Layers, entries: Mapping[str, Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """What a worker runs. It needs no torch, as the layers are already kernels."""
    target, found, measured = resolve_target(entries), [], []
    for name, plan in layers:
        try:
            kernel = plan.compile(target, options).kernel
        except CompileError as error:
            return {"refusal": f"{name}: {reason_of(error)}"}
        report = kernel.report()
        if report.cycles is None:
            return {"refusal": f"{target.backend.kind} has no timing model"}
        found.append({"layer": name, "cycles": report.cycles, "launches": report.counts.get("launches", 1)})
        if evaluation := target.backend.evaluation:
            measured.append(evaluation.measured_cycles(kernel.executable))
    return {"layers": found, "measured": sum(filter(None, measured)) if measured and all(measured) else None}


def sweep(
    workloads: Iterable[str | Workload | IntegerLayer],
    grid: Mapping[str, Sequence[Any]],
    *,
    target: Any = "tinytpu",
    options: Any = None,
    executor: Executor | None = None,
    folder: str | os.PathLike[str] | None = None,
    progress: Callable[[int, int], Any] | None = None,
) -> Sweep:
    """The modelled cycles of each workload at each point of `grid`, whose keys are target parameters or options.

    With a `folder`, each point is saved there as it finishes, and a later sweep takes it from there. `progress` is
    given the number of finished points and the number of all; by default a terminal shows a bar.
    """
    if executor is not None and not isinstance(executor, Executor):
        raise TypeError(f"executor must be a concurrent.futures.Executor, not {type(executor).__name__}")
    given = [workloads] if isinstance(workloads, str | Workload | IntegerLayer) else workloads
    subjects = [each if isinstance(each, IntegerLayer) else as_workload(each) for each in given]
    names = [each.name for each in subjects]
    if not names or len(set(names)) < len(names):
        raise CompileError(f"a sweep needs workloads with different names, but has {names}")
    option_names = [each.name for each in resolve_target(target).backend.options if each.name in grid]
    machines = list(_machines(target, options, grid, option_names))
    if all(isinstance(each.target, CompileError) for each in machines):
        raise CompileError(str(machines[0].target))
    journal = _Journal(folder)
    keys, tasks = {}, {}
    for subject in subjects:
        lowered: dict[str, Layers | str] = {}
        for number, machine in enumerate(machines):
            layers: Layers | str
            if isinstance(machine.target, CompileError):
                layers = reason_of(machine.target)
            else:
                if (kind := machine.target.backend.kind) not in lowered:
                    lowered[kind] = _layers_of(subject, machine.target)
                layers = lowered[kind]
            keys[subject.name, number] = key = _key(layers, machine)
            if isinstance(layers, str):
                journal.outcomes[key] = {"refusal": layers}
            elif key not in journal.outcomes:
                tasks[key] = layers, machine.entries, machine.options
    total = len(set(keys.values()))
    with progress_bar("Sweeping", progress) as show:
        show(total - len(tasks), total)
        for done, (key, outcome) in enumerate(_run(tasks, executor), total - len(tasks) + 1):
            journal.add(key, outcome)
            show(done, total)
    points = [(name, machines[number].values, journal.outcomes[key]) for (name, number), key in keys.items()]
    result = Sweep(
        _entries(target), given_options(resolve_target(target).backend, options), list(grid), option_names, points
    )
    if folder is not None:
        result.save(folder)
    return result


def _entries(target: Any) -> dict[str, Any]:
    """A target as its user gave it, so that what follows from a varied parameter is worked out again."""
    resolved = resolve_target(target)
    if isinstance(target, str | os.PathLike) and (named := files.match_file(os.fspath(target))):
        return files.respell(files.read_file(named[0]), [resolved.description])
    if isinstance(target, str) and target != "auto":
        return dict(files.parse_json(target)) if target.startswith("{") else {"kind": target}
    return dict(target if isinstance(target, Mapping) else resolved.description)


def _machines(
    target: Any, options: Any, grid: Mapping[str, Sequence[Any]], option_names: Sequence[str]
) -> Iterator[_Machine]:
    base, backend = _entries(target), resolve_target(target).backend
    for name, axis in grid.items():
        if isinstance(axis, str) or not isinstance(axis, Sequence) or not axis:
            raise CompileError(f"the grid needs a list of values for {name}, not {axis!r}")
    paths = {name: next((path for path, _ in leaves(base) if path[-1] == name), name.split(".")) for name in grid}
    for combination in itertools.product(*grid.values()):
        values, entries = dict(zip(grid, combination, strict=True)), base
        for name in (each for each in grid if each not in option_names):
            entry = values[name]
            for key in reversed(paths[name]):
                entry = {key: entry}
            entries = overlay(entries, entry)
        varied = {name: values[name] for name in option_names}
        own = effective_options(backend, options, varied)
        if overridden := [name for name, value in given_options(backend, varied).items() if own[name] != value]:
            raise CompileError(f"the grid varies {overridden[0]}, which the environment or the command line fixes")
        try:
            yield _Machine(values, entries, own, resolve_target(entries))
        except CompileError as error:
            yield _Machine(values, entries, own, error)


def _layers_of(subject: Workload | IntegerLayer, target: Target) -> Layers | str:
    """Which kernels a model needs does not depend on the machine's parameters. A string says why it has none."""
    if isinstance(subject, IntegerLayer):
        return [(subject.name, Arrangement(subject).plan())]
    try:
        return subject._prepare(target, None, None, compiles=False)._latest.program.plans
    except UnsupportedModel as error:
        return "cannot map " + ", ".join(f"{each.node} ({each.op})" for each in error.refusals)


def _key(layers: Layers | str, machine: _Machine) -> str:
    """A saved point serves only for the same kernels, machine, options and compiler."""
    facts: list[Any] = [layers]
    if not isinstance(layers, str) and isinstance(machine.target, Target):
        facts = [(name, plan.kernel.__name__, plan.operands, plan.settings) for name, plan in layers]
        facts += [machine.target.key, machine.options, compiler_version(machine.target.backend)]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _run(tasks: Mapping[str, tuple[Any, ...]], executor: Executor | None) -> Iterator[tuple[str, dict[str, Any]]]:
    if executor is None:
        yield from ((key, time_layers(*task)) for key, task in tasks.items())
        return
    futures = {executor.submit(time_layers, *task): key for key, task in tasks.items()}
    try:
        failures = []
        for future in as_completed(futures):
            if failure := future.exception():
                failures.append(failure)  # the other points are still worth keeping
            else:
                yield futures[future], future.result()
        if failures:
            raise failures[0]
    finally:
        for future in futures:
            future.cancel()


class _Journal:
    """A line for each finished point. A line that was cut short is a point to do again."""

    def __init__(self, folder: str | os.PathLike[str] | None) -> None:
        self.outcomes: dict[str, dict[str, Any]] = {}
        self._path = None if folder is None else Path(folder, JOURNAL)
        if self._path:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch()
            for line in self._path.read_text(encoding="utf-8-sig", errors="replace").splitlines():
                try:
                    entry = json.loads(line)
                    if entry["format_version"] == _FORMAT_VERSION:
                        self.outcomes[entry["key"]] = entry["outcome"]
                except (KeyError, TypeError, ValueError):
                    continue

    def add(self, key: str, outcome: dict[str, Any]) -> None:
        self.outcomes[key] = outcome
        if self._path:
            with self._path.open("a+b") as file:
                file.seek(max(file.tell() - 1, 0))
                gap = "" if file.read(1) in (b"", b"\n") else "\n"
                file.write(
                    f"{gap}{json.dumps({'format_version': _FORMAT_VERSION, 'key': key, 'outcome': outcome})}\n".encode()
                )
