"""How this release of TVM spells the things that every pass needs: building, inspecting and rewriting IR."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache, wraps
from typing import Any, TypeAlias

import tvm
import tvm_ffi
from tvm import ir, tirx

Expr: TypeAlias = ir.Expr
Var: TypeAlias = ir.Var
Buffer: TypeAlias = ir.Var  # a variable whose type is a buffer type
Load: TypeAlias = ir.TensorLoad
Region: TypeAlias = ir.TensorRegion
Call: TypeAlias = ir.Call
Span: TypeAlias = ir.Span
Stmt: TypeAlias = tirx.Stmt
PrimFunc: TypeAlias = tirx.PrimFunc
Module: TypeAlias = tvm.IRModule
Pass: TypeAlias = tvm.transform.Pass

# A node never changes, so what a pass has read off it still holds for the next. Reading it again crosses into C++.
remembered = lru_cache(maxsize=4096)

# Storage scopes.
GLOBAL = "global"
SHARED = "shared"
FRAGMENT = "local.fragment"
LOCAL = "local"  # one for each thread
REDUCER = "local.reducer"
VARIABLE = "local.var"  # a mutable scalar, held as a buffer of shape (1,)
PER_THREAD = (LOCAL, VARIABLE)

TARGET = "tl.target"  # on a module, a function or a launch: entries of the target's description
FINISHED = "tl.finished"  # on a function that is in its last form, and that function passes leave alone
# On the module that a pass returns: an earlier pass chose badly, so all start again with these module attributes.
RETRY = "tl.retry"
PASS_SUMMARIES: dict[str, str] = {}  # by the name of the pass


# Building


def var(name: str, dtype: str = "int32") -> Var:
    return ir.Var(name, dtype)


def const(value: float, dtype: str | None = None) -> Expr:
    """Without a dtype, it is int32 if it fits and else int64."""
    dtype = dtype or ("int32" if -(2**31) <= value < 2**31 else "int64")
    if "float" in dtype:
        return tirx.FloatImm(dtype, float(value))
    return tirx.IntImm(dtype, int(value))


def index(value: Expr | int) -> Expr:
    return const(value) if isinstance(value, int) else value


def cast(value: Expr, dtype: str) -> Expr:
    return value if dtype_of(value) == dtype else tirx.Cast(dtype, value)


def buffer(name: str, shape: Sequence[Expr | int], dtype: str, scope: str = GLOBAL, **keywords: Any) -> Buffer:
    return tirx.decl_buffer(tuple(shape), dtype, name, scope=scope, layout=None, **keywords)


def load(source: Buffer, indices: Iterable[Expr | int]) -> Load:
    return tirx.BufferLoad(source, [index(i) for i in indices])


def store(target: Buffer, indices: Iterable[Expr | int], value: Expr, span: Span | None = None) -> Stmt:
    return tirx.BufferStore(target, value, [index(i) for i in indices], span)


def region(source: Buffer, starts: Iterable[Expr | int], extents: Iterable[Expr | int]) -> Region:
    pairs = zip(starts, extents, strict=True)
    return tirx.BufferRegion(source, [ir.Range.from_min_extent(index(s), index(e)) for s, e in pairs])


def whole(source: Buffer) -> Region:
    return region(source, [0] * len(source.shape), source.shape)


def register_op(name: str, has_effects: bool = True) -> None:
    ir.register_op_attr(name, "TCallEffectKind", 3 if has_effects else 1)


def call(op: str, args: Iterable[Any], dtype: str = "void", span: Span | None = None, **attrs: Any) -> Call:
    # A call without an attribute dictionary prints in a form that TVM cannot parse back.
    return ir.Call(op, [index(a) for a in args], attrs=attrs, span=span, ret_ty=dtype)


ARGUMENT_LIST = "tl.argument_list"
register_op(ARGUMENT_LIST, has_effects=False)


def argument_list(values: Iterable[Expr]) -> Call:
    """Any number of arguments, as one argument of a call."""
    return call(ARGUMENT_LIST, values, "handle")


def call_stmt(op: str, args: Iterable[Any], span: Span | None = None, **attrs: Any) -> Stmt:
    return tirx.Evaluate(call(op, args, **attrs), span)


def loop(
    loop_var: Var,
    extent: Expr | int,
    body: Stmt,
    kind: tirx.ForKind = tirx.ForKind.SERIAL,
    span: Span | None = None,
    annotations: Mapping[str, Any] | None = None,
) -> Stmt:
    zero = const(0, dtype_of(loop_var))
    return tirx.For(loop_var, zero, index(extent), kind, body, annotations=annotations, span=span)


def seq(parts: Iterable[Stmt]) -> Stmt:
    """One statement that runs `parts` in order; there may be one, or none."""
    flat = [stmt for part in parts for stmt in statements(part)]
    if len(flat) > 1:
        return tirx.SeqStmt(flat)
    return flat[0] if flat else tirx.Evaluate(0)


# Inspecting


def dtype_of(value: Expr) -> str:
    """The element type of an expression, buffer or region."""
    return str((value.source if isinstance(value, ir.TensorRegion) else value).ty.dtype)


def is_buffer(value: Any) -> bool:
    return isinstance(value, ir.Var) and tirx.is_buffer_var(value)


def is_float(dtype: str) -> bool:
    return "float" in dtype


def scope_of(source: Buffer) -> str:
    return str(source.ty.storage_scope).partition("<")[0] or GLOBAL


def qualifiers_of(source: Buffer) -> str:
    """What a backend has added to a buffer's type. It is written after the scope, as in `shared<format=bfloat16>`."""
    return str(source.ty.storage_scope).partition("<")[2].removesuffix(">")


def qualified(source: Buffer, qualifiers: str, shape: Sequence[Expr | int] | None = None) -> Buffer:
    """A new buffer that is like `source`, but has these qualifiers and perhaps another shape."""
    scope = f"{scope_of(source)}<{qualifiers}>" if qualifiers else scope_of(source)
    return buffer(source.name, source.shape if shape is None else shape, dtype_of(source), scope)


def as_int(value: Expr | int) -> int | None:
    """The value of an integer constant, or None for anything else."""
    if isinstance(value, tirx.IntImm):
        return int(value.value)
    return value if isinstance(value, int) else None


def static_shape(source: Buffer) -> tuple[int, ...]:
    return tuple(int(extent) for extent in source.shape)


def buffer_of(access: Load | Region | Stmt) -> Buffer:
    """The buffer that a load, a region or a store touches."""
    return access.buffer if isinstance(access, tirx.BufferStore) else access.source


def starts_of(part: Region) -> list[Expr]:
    return [axis.min for axis in part.region]


def extents_of(part: Region) -> list[Expr]:
    return [axis.extent for axis in part.region]


def op_name(node: Any) -> str | None:
    """The op that a call, or a statement that is just a call, invokes."""
    return _op_name(node) if type(node) in (tirx.Evaluate, ir.Call) else None


@remembered
def _op_name(node: Stmt | Call) -> str | None:
    if isinstance(node, tirx.Evaluate):
        node = node.value
    return str(node.op.name) if isinstance(node, ir.Call) else None


def plain(value: Any) -> Any:
    """TVM containers and attribute dictionaries as Python lists and dicts."""
    if isinstance(value, Mapping | ir.DictAttrs):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, tvm_ffi.Array | list | tuple):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, str) else value


def statements(stmt: Stmt | None) -> list[Stmt]:
    """The statements of a body, without nesting or no-ops."""
    return [] if stmt is None else list(_statements(stmt))


@remembered
def _statements(stmt: Stmt) -> tuple[Stmt, ...]:
    if isinstance(stmt, tirx.SeqStmt):
        return tuple(inner for part in stmt.seq for inner in _statements(part))
    return () if isinstance(stmt, tirx.Evaluate) and isinstance(stmt.value, tirx.IntImm) else (stmt,)


def bodies(stmt: Stmt) -> list[Stmt]:
    """The body of a loop, or the two arms of a branch; nothing for other statements."""
    if isinstance(stmt, tirx.For | tirx.While):
        return [stmt.body]
    if isinstance(stmt, tirx.IfThenElse):
        return [stmt.then_case, seq(statements(stmt.else_case))]
    return []


def in_order(body: Stmt, kind: type) -> Iterator[Stmt]:
    """The statements of a kind under `body`. Unlike with `find`, one that stands in two places comes twice."""
    for stmt in statements(body):
        if isinstance(stmt, kind):
            yield stmt
        for inner in bodies(stmt):
            yield from in_order(inner, kind)


def with_bodies(stmt: Stmt, new: Sequence[Stmt]) -> Stmt:
    """`stmt` with what `bodies` gave replaced."""
    if isinstance(stmt, tirx.For):
        return tirx.For(
            stmt.loop_var, stmt.min, stmt.extent, stmt.kind, new[0],
            stmt.thread_binding, stmt.annotations, stmt.step, stmt.span,
        )  # fmt: skip
    if isinstance(stmt, tirx.While):
        return tirx.While(stmt.condition, new[0], stmt.span)
    if isinstance(stmt, tirx.IfThenElse):
        return tirx.IfThenElse(stmt.condition, new[0], new[1] if statements(new[1]) else None, stmt.span)
    return stmt


def find(root: Any, kind: type | tuple[type, ...]) -> list[Any]:
    """Every node of the given kind under `root`, children first."""
    return list(_found_in_statement(root, kind)) if isinstance(root, tirx.Stmt) else _found(root, kind)


def _found(root: Any, kind: type | tuple[type, ...]) -> list[Any]:
    found: list[Any] = []
    tvm_ffi.structural_walk(root, (kind, found.append))
    return found


_found_in_statement = remembered(_found)


def mentions(root: Any, variables: Iterable[Var]) -> bool:
    return not set(find(root, Var)).isdisjoint(variables)


def equal(a: Any, b: Any) -> bool:
    return bool(tvm_ffi.structural_equal(a, b))


class Analyzer(tvm.sym.Analyzer):
    """TVM's, but it gives up where that raises over a constant of its own making.

    It folds `x // a % b` by way of `a * b`, which may not fit, as a cast's constant may not; and `x - x < c` by way of
    a division by zero.
    """

    def simplify(self, expr: Expr, steps: int = 2) -> Expr:
        return _unless_folding_fails(lambda: super(Analyzer, self).simplify(expr, steps), expr)

    def can_prove(self, expr: Expr, *strength: Any) -> bool:
        return bool(_unless_folding_fails(lambda: super(Analyzer, self).can_prove(expr, *strength), False))

    def bind(self, variable: Var, value: Any, *how: Any, **more: Any) -> None:
        _unless_folding_fails(lambda: super(Analyzer, self).bind(variable, value, *how, **more), None)

    def const_int_bound(self, expr: Expr) -> Any:
        bound = super().const_int_bound
        return _unless_folding_fails(lambda: bound(expr), None) or bound(var("any", dtype_of(expr)))


def _unless_folding_fails(ask: Callable[[], Any], otherwise: Any) -> Any:
    try:
        return ask()
    except (ValueError, tvm.error.InternalError) as error:
        if not re.search(r"exceeds (range|maximum|minimum) of|divide by zero", str(error), re.IGNORECASE):
            raise
        return otherwise


# Rewriting


def rewrite(root: Any, kind: type | tuple[type, ...], replace: Callable[[Any], Any]) -> Any:
    """`root` with each node of the given kind replaced, children first."""
    failures: list[BaseException] = []

    def guarded(node: Any) -> Any:
        # An exception that unwinds through TVM's rewriter can abort the process.
        try:
            return node if failures else replace(node)
        except BaseException as error:
            failures.append(error)
            return node

    rewritten = tvm_ffi.structural_map(root, (kind, guarded))
    if failures:
        raise failures[0]
    return rewritten


def substitute(root: Any, values: Mapping[Var, Expr | int]) -> Any:
    """`root` with variables or buffers replaced."""
    return rewrite(root, Var, lambda v: index(values.get(v, v))) if values else root


def with_body(func: PrimFunc, body: Stmt) -> PrimFunc:
    return func.with_body(body, func.span)


def functions_of(mod: Module) -> dict[str, PrimFunc]:
    return {str(name.name_hint): func for name, func in mod.functions.items()}


def as_seen_by(func: PrimFunc, mod: Module) -> Module:
    """The module with the function's own description of the target, if it has one."""
    return mod.with_attr(TARGET, func.attrs[TARGET]) if TARGET in func.attrs else mod


def module_pass(run: Callable[[Module], Module]) -> Pass:
    """Makes a TVM pass of a function on modules. The pass has the function's name in CamelCase."""
    name = run.__name__.title().replace("_", "")
    PASS_SUMMARIES[name] = (run.__doc__ or sys.modules[run.__module__].__doc__ or "").strip().partition("\n")[0]
    return tvm.transform.module_pass(lambda mod, _context: run(mod), opt_level=0, name=name)


def function_pass(run: Callable[[PrimFunc, Module], PrimFunc]) -> Pass:
    """Makes a TVM pass that rewrites each function. The module is there to be queried for target facts."""

    def scoped(func: PrimFunc, mod: Module) -> PrimFunc:
        return func if FINISHED in func.attrs else run(func, as_seen_by(func, mod))

    @wraps(run)
    def each(mod: Module) -> Module:
        return tvm.IRModule({name: scoped(func, mod) for name, func in mod.functions.items()}, attrs=mod.attrs)

    return module_pass(each)


def parallel(axes: Iterable[tuple[Var, Expr | int]], body: Stmt, span: Span | None = None) -> Stmt:
    """`body` inside one parallel loop for each (variable, extent), outermost first."""
    for loop_var, extent in reversed(list(axes)):
        body = loop(loop_var, extent, body, tirx.ForKind.PARALLEL, span)
    return body


def parallel_nest(stmt: Stmt) -> tuple[list[Stmt], Stmt]:
    """The directly nested parallel loops that `stmt` starts with, and what is inside them."""
    loops = []
    while isinstance(stmt, tirx.For) and stmt.kind == tirx.ForKind.PARALLEL:
        loops.append(stmt)
        stmt = stmt.body
    return loops, stmt


def indices_in(root: Any) -> list[list[Expr]]:
    """The indices of each load and store under `root`."""
    return [list(access.indices) for access in find(root, (Load, tirx.BufferStore))]


def header(stmt: Stmt) -> Stmt:
    """`stmt` with its bodies left empty, so that only its own expressions remain."""
    return with_bodies(stmt, [seq([]) for _ in bodies(stmt)])


def assertion(condition: Expr, message: str, span: Span | None = None) -> Stmt:
    # The Python constructor's first two parameters have each other's names.
    return tirx.AssertStmt(condition, ir.StringImm("RuntimeError"), [ir.StringImm(message)], span)


def loop_end(stmt: Stmt) -> Expr:
    """The value that a loop's variable stays below."""
    if isinstance(stmt.extent, tirx.Sub) and stmt.extent.b.same_as(stmt.min):
        return stmt.extent.a
    return stmt.min + stmt.extent
