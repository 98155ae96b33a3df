"""Traces a kernel function, and inlines macros into it."""

import ast
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial, update_wrapper
from types import CellType, CodeType, FunctionType
from typing import Any

import tvm
from tvm import tirx

from ...errors import CompileError
from ...ir import launch, nodes
from ...ir.nodes import PrimFunc, Span, Var
from .. import arithmetic
from ..buffers import Buffer, Element, Reference, Slice
from ..tensors import Ref
from .builder import Builder, current, refusal
from .hooks import Hooks
from .interface import Argument, Interface, SizesFound, is_run_time_annotation
from .names import hold, stable_indices
from .rewrite import HOOKS, rewrite
from .source import Definition, find_definition, parameters_of, unquoted


@dataclass(frozen=True, eq=False)
class _Rewritten:
    definition: Definition
    code: CodeType
    spans: list[Span]
    uncaptured: set[str]  # locals of enclosing functions that only annotations use


@dataclass(frozen=True)
class _CodeOf:
    """A function, compared by the identity of its code: equal code objects may differ in annotations."""

    func: FunctionType

    def __hash__(self) -> int:
        return id(self.func.__code__)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _CodeOf) and other.func.__code__ is self.func.__code__


@lru_cache(maxsize=512)
def _rewritten(key: _CodeOf) -> _Rewritten:
    original, definition = key.func.__code__, find_definition(key.func)
    uncaptured = definition.names_in_annotations() - set(original.co_freevars)
    code, spans = rewrite(definition, [*original.co_freevars, *uncaptured], original.co_flags)
    return _Rewritten(definition, code, spans, uncaptured)


@dataclass(frozen=True, eq=False)
class Trace:
    func: PrimFunc
    inputs: tuple[str, ...]  # the Python parameters that became the function's; its outputs follow them
    returns: type | None  # `tuple` or `list`, if the outputs were returned in one


class Traceable:
    """A Python function, ready to be traced. Make it while the function that defines it is still running."""

    def __init__(self, func: Callable[..., Any]) -> None:
        if not isinstance(func, FunctionType):
            raise refusal(f"expected a function written with `def`, but got {arithmetic.describe(func)}")
        self._func = func
        self._rewritten = _rewritten(_CodeOf(func))
        self._definition = self._rewritten.definition
        self._parameters = {parameter.arg: parameter for parameter in parameters_of(self._definition.node)}
        self.uncaptured = self._definition.enclosing_values(self._rewritten.uncaptured)
        self._cells = {
            **{name: CellType() for name in self._rewritten.uncaptured},
            **{name: CellType(value) for name, value in self.uncaptured.items()},
            **dict(zip(func.__code__.co_freevars, func.__closure__ or (), strict=True)),
        }

    @property
    def parameters(self) -> list[str]:
        return list(self._parameters)

    def declared_in_body(self) -> set[str]:
        """The parameters that a statement `name: annotation` declares unconditionally."""
        bare = [s.target for s in self._definition.node.body if isinstance(s, ast.AnnAssign) and not s.value]
        return {target.id for target in bare if isinstance(target, ast.Name)} & set(self._parameters)

    def annotation(self, name: str) -> Any:
        """The annotation of a parameter in the signature, evaluated, or None."""
        annotation = self._func.__annotations__.get(name)
        if type(annotation) is not str:
            return annotation
        closure = {key: cell.cell_contents for key, cell in self._cells.items() if _is_filled(cell)}
        visible = {key: value for key, value in self._func.__globals__.items() if key not in self._cells}
        try:
            annotation = eval(annotation, visible | closure)
            return eval(annotation, visible | closure) if type(annotation) is str else annotation
        except (NameError, SyntaxError) as error:
            raise CompileError(
                f"cannot evaluate the annotation of `{name}`: {error}",
                self._definition.span(self._parameters[name]),
                "a postponed annotation sees a name of a function that has returned only if the body uses it too",
            ) from None

    def is_reference(self, name: str) -> bool:
        written = self._parameters[name].annotation
        is_spelled_so = written is not None and ast.unparse(unquoted(written)).rpartition(".")[2] == "Ref"
        return is_spelled_so or self._func.__annotations__.get(name) is Ref

    def run(self, builder: Builder, arguments: Mapping[str, Any], is_macro: bool) -> Any:
        hooks, code = Hooks(builder, self._rewritten.spans, is_macro), self._rewritten.code
        closure = tuple(CellType(hooks) if name == HOOKS else self._cells[name] for name in code.co_freevars)
        body = FunctionType(code, self._func.__globals__, closure=closure)
        return body(*(hooks.bind(name, arguments[name]) for name in self._parameters))

    def trace(self, arguments: Mapping[str, Any], sizes: Mapping[str, int] | None = None) -> Trace:
        """The kernel for these arguments. An eager function has `sizes`: `T.const` values known already."""
        known = None if sizes is None else dict(sizes)
        while True:
            interface = Interface({name: arguments[name] for name in self._parameters}, known)
            builder = Builder(self._definition.span(self._definition.node), interface)
            try:
                with builder.active():
                    trace = self._trace_once(builder, arguments, is_eager=sizes is not None)
            except SizesFound:
                continue
            except (TypeError, AttributeError, NameError, tvm.error.InternalError) as error:
                if builder.is_raising or isinstance(error, CompileError):
                    raise
                raise CompileError(str(error).strip().partition("\n")[0], builder.span) from error
            if unknown := sorted(set(sizes or ()) - interface.size_names):
                raise TypeError(f"`{self._func.__name__}` has no parameter or `T.const` size `{unknown[0]}`")
            return trace

    def _trace_once(self, builder: Builder, arguments: Mapping[str, Any], is_eager: bool) -> Trace:
        span, interface = builder.span, builder.interface
        values, declared_later = dict(arguments), self.declared_in_body()
        for name, parameter in self._parameters.items():
            builder.span = self._definition.span(parameter)
            if name in declared_later or not isinstance(values[name], Argument):
                continue
            annotation = self.annotation(name)
            if not is_eager or is_run_time_annotation(annotation):
                values[name] = interface.declare(name, annotation)

        returned = self.run(builder, values, is_macro=False)
        interface.require_sizes()
        inputs, body = interface.inputs(), builder.finish()
        parameters = [*inputs.values(), *interface.outputs(returned)]
        _require_bound_sizes(parameters, body, span)
        func = tirx.PrimFunc(parameters, body, span=span).with_attr("global_symbol", self._func.__name__)
        if builder.safe_values:
            func = func.with_attr(launch.SAFE_VALUES, builder.safe_values)
        return Trace(func, tuple(inputs), type(returned) if isinstance(returned, tuple | list) else None)


def _is_filled(cell: CellType) -> bool:
    return cell != CellType()


def _require_bound_sizes(parameters: list[Var], body: nodes.Stmt, span: Span) -> None:
    extents = [extent for p in parameters if nodes.is_buffer(p) for extent in p.shape]
    bound = {*parameters, *nodes.find(extents, Var)}
    for binder in nodes.find(body, (tirx.Bind, tirx.For, tirx.IterVar)):
        bound.add(binder.loop_var if isinstance(binder, tirx.For) else binder.var)
    for variable in nodes.find(body, Var):
        if variable not in bound and not nodes.is_buffer(variable):
            users = [s for s in nodes.find(body, nodes.Stmt) if s.span and nodes.mentions(s, [variable])]
            raise CompileError(
                f"nothing gives `{variable.name}` a value, since it is in no tensor's shape",
                users[0].span if users else span,
                f"make it a parameter: `{variable.name}: T.int32`",
            )


def prim_func(func: Callable[..., Any]) -> PrimFunc:
    """Traces a function whose parameters are all annotated as tensors or scalars."""
    traceable = Traceable(func)
    return traceable.trace({name: Argument(name) for name in traceable.parameters}).func


class Macro:
    """A function that is inlined where a kernel calls it.

    Scalars pass by value and buffers by reference. A parameter annotated `T.Ref` can be assigned to.
    """

    def __init__(self, func: Callable[..., Any]) -> None:
        self._traceable = Traceable(func)
        self._signature = inspect.signature(func, follow_wrapped=False)
        self._references = set(filter(self._traceable.is_reference, self._signature.parameters))
        self._title = f"the macro `{func.__name__}`"
        update_wrapper(self, func)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        builder = current(self._title)
        builder.require_statement(self._title)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {name: self._passed(builder, name, value) for name, value in bound.arguments.items()}
        call_site = builder.span
        result = self._traceable.run(builder, arguments, is_macro=True)
        builder.span = call_site
        return result

    def _passed(self, builder: Builder, name: str, value: Any) -> Any:
        if name not in self._references or isinstance(value, Buffer | Slice):
            return hold(builder, name, value)
        if not isinstance(value, Element) or value.snapshot is not None:
            raise refusal(
                f"`{name}` of {self._title} is a `T.Ref`, but its argument cannot be assigned to",
                "pass a `T.alloc_var` or an element such as `a[i]`",
            )
        return Reference(value.buffer, stable_indices(builder, name, value))
