"""Under `specialize_cores`, gives each kind of core a kernel without the branches that it never takes.

A branch is decided if its condition depends on the core's number alone. Cores whose code comes out the same share
one function, which lists them in `FOR_CORES`. The kernel for all cores stays, as the one that is verified and timed.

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

from ..movement.placement import CORE, CORES
from .split_kernels import KERNEL, pruned

SPECIAL = "tt.special"  # function attribute: the name of the kernel that this is a form of
FOR_CORES = "tt.for_cores"  # function attribute


@nodes.module_pass
def specialize_cores(mod: Module) -> Module:
    if not query(mod, "options", "specialize_cores"):
        return mod
    functions = {name.name_hint: func for name, func in mod.functions.items()}
    for name, func in list(functions.items()):
        forms = _forms(func, math.prod(query(mod, "grid"))) if KERNEL in func.attrs else []
        for number, (body, cores) in enumerate(forms if len(forms) > 1 else []):
            attributes = {"global_symbol": f"{name}_{number}", SPECIAL: name, FOR_CORES: cores}
            functions[f"{name}_{number}"] = nodes.with_body(func, body).with_attr(attributes).without_attr(KERNEL)
    return tvm.IRModule(functions, attrs=mod.attrs)


def _forms(func: PrimFunc, most_cores: int) -> list[tuple[Stmt, list[int]]]:
    core = func.attrs[CORE]
    conditions = dict(_by_core(func.body, {}, core))
    kinds: dict[tuple[bool, ...], list[int]] = defaultdict(list)
    for number in range(nodes.as_int(func.attrs[CORES]) or most_cores):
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
        parts.append(inner[not outcomes[stmt]] if stmt in outcomes else nodes.with_bodies(stmt, inner))
    return nodes.seq(parts)
