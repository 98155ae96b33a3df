"""Makes a launch of one block and one thread of each run of statements that stands outside any launch."""

from itertools import groupby

from tvm import tirx

from ...errors import CompileError
from ...ir import accesses, nodes
from ...ir.launch import Launch
from ...ir.nodes import Stmt, Var


def with_implicit_launches(body: Stmt) -> Stmt:
    done, pending = list[Stmt](), _with_allocations_moved_in(nodes.statements(body))
    for has_launch, group in groupby(list(pending), _has_launch):
        run = list(group)
        pending = pending[len(run) :]
        done += map(_visited, run) if has_launch else _launched(run, pending)
    return nodes.seq(done)


def _has_launch(stmt: Stmt) -> bool:
    return any(map(Launch.match, nodes.find(stmt, tirx.For)))


def _visited(stmt: Stmt) -> Stmt:
    return (
        stmt if Launch.match(stmt) else nodes.with_bodies(stmt, list(map(with_implicit_launches, nodes.bodies(stmt))))
    )


def _with_allocations_moved_in(statements: list[Stmt]) -> list[Stmt]:
    """A buffer that only one launch uses is that launch's. One that nothing uses is dropped."""
    allocations = [stmt for stmt in statements if isinstance(stmt, tirx.AllocBuffer)]
    for allocation in reversed(allocations):
        others = [stmt for stmt in statements if not stmt.same_as(allocation)]
        users = [n for n, stmt in enumerate(others) if nodes.mentions(stmt, [allocation.buffer])]
        if len(users) == 1 and (launch := Launch.match(others[users[0]])):
            others[users[0]] = launch.with_body(nodes.seq([allocation, launch.body])).to_stmt()
        elif users:
            continue
        statements = others
    return statements


def _defined(statements: list[Stmt]) -> list[Var]:
    names = [stmt.var for stmt in statements if isinstance(stmt, tirx.Bind)]
    return [*names, *(stmt.buffer for stmt in statements if isinstance(stmt, tirx.AllocBuffer))]


def _launched(run: list[Stmt], later: list[Stmt]) -> list[Stmt]:
    """What only names or checks values stays outside, unless the launch's work needs it within."""
    working = [n for n, stmt in enumerate(run) if accesses.written(stmt) or accesses.allocated(stmt)]
    if not working:
        return run
    first, end = working[0], working[-1] + 1
    while first and nodes.find(run[first - 1], nodes.Load) and not nodes.mentions(later, _defined([run[first - 1]])):
        first -= 1
    while nodes.mentions(run[end:], _defined(run[first:end])):
        end += 1
    for stmt in run[first:end]:
        if nodes.mentions(later, names := _defined([stmt])):
            raise CompileError(
                f"`{names[0].name}` belongs to statements outside any `T.Kernel`, and ends where the next one begins",
                stmt.span,
                "declare it in the `T.Kernel` that uses it, or share it in a `T.alloc_global` tensor",
            )
    launch = Launch((nodes.var("block"),), (nodes.const(1),), (1,), nodes.seq(run[first:end]), run[working[0]].span)
    return [*run[:first], launch.to_stmt(), *run[end:]]
