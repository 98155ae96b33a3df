"""Under `specialize_cores`, gives each kind of core a kernel without the branches that it never takes.

A branch is decided if its condition depends on the core's number alone. Cores whose code comes out the same share
one function, whose type lists them. The kernel for all cores stays, as the one that is verified and timed.

Needs finished, verified kernels.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping

import tvm
from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.evaluate import evaluate
from tilelang.ir.nodes import Expr, Module, PrimFunc, Stmt, Var
from tilelang.targets.description import query

from ...ir.program import launch_of
from ...ir.pruning import pruned
from ...ir.types import Cores, KernelType


@nodes.module_pass
def specialize_cores(mod: Module) -> Module:
    if not query(mod, "options", "specialize_cores"):
        return mod
    functions = nodes.functions_of(mod)
    for name, func in list(functions.items()):
        forms = _forms(func, launch_of(func, mod).dealt_to) if KernelType.find(func) else []
        for number, (body, cores) in enumerate(forms if len(forms) > 1 else []):
            form = nodes.with_body(func, body).with_attr("global_symbol", f"{name}_{number}")
            functions[f"{name}_{number}"] = KernelType.update(form, only_for=cores)
    return tvm.IRModule(functions, attrs=mod.attrs)


def _forms(func: PrimFunc, dealt_to: Cores) -> list[tuple[Stmt, list[int]]]:
    core = dealt_to.number
    conditions = dict(_by_core(func.body, {}, core))
    kinds: dict[tuple[bool, ...], list[int]] = defaultdict(list)
    for number in range(nodes.as_int(dealt_to.count) or math.prod(dealt_to.grid)):
        kinds[tuple(bool(evaluate(condition, {core: number})) for condition in conditions.values())].append(number)
    forms: list[tuple[Stmt, list[int]]] = []
    for outcomes, cores in kinds.items():
        body = pruned(_decided(func.body, dict(zip(conditions, outcomes, strict=True))))
        if same := next((form for form in forms if nodes.equal(form[0], body)), None):
            same[1].extend(cores)
        else:
            forms.append((body, cores))
    return [(body, sorted(cores)) for body, cores in forms]


def _by_core(body: Stmt, values: Mapping[Var, Expr], core: Var) -> Iterator[tuple[Stmt, Expr]]:
    """The branches that a core's number decides, each with its condition in terms of that."""
    values = dict(values)
    for stmt in nodes.statements(body):
        if isinstance(stmt, tirx.Bind):
            values[stmt.var] = nodes.substitute(stmt.value, values)
        elif isinstance(stmt, tirx.IfThenElse):
            condition = nodes.substitute(stmt.condition, values)
            if set(nodes.find(condition, Var)) == {core} and not nodes.find(condition, nodes.Call):
                yield stmt, condition
        for inner in nodes.bodies(stmt):
            yield from _by_core(inner, values, core)


def _decided(body: Stmt, outcomes: Mapping[Stmt, bool]) -> Stmt:
    parts = []
    for stmt in nodes.statements(body):
        inner = [_decided(part, outcomes) for part in nodes.bodies(stmt)]
        if stmt in outcomes:
            parts.append(inner[0] if outcomes[stmt] else inner[1])
        else:
            parts.append(nodes.with_bodies(stmt, inner))
    return nodes.seq(parts)
