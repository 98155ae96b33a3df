"""Traces a kernel function, and inlines macros into it."""

import ast
import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial, update_wrapper
from types import CellType, FunctionType
from typing import Any

import tvm
from tvm import tirx

from ... import limits
from ...errors import CompileError
from ...ir import launch, nodes, signature
from ...ir.nodes import PrimFunc, Stmt
from .. import arithmetic
from ..buffers import Buffer, Element, Reference, Slice
from ..layouts import with_layouts
from ..scalar import Symbol
from ..statements.builder import Builder, current, refusal
from ..stock_calls import without_stock_calls
from ..symbols import Var
from ..tensors import Ref
from ..vectors import VectorVariable
from .hooks import Hooks
from .interface import Argument, Interface, SizesFound, is_run_time_annotation
from .names import hold, stable_indices
from .rewrite import HOOKS, rewrite
from .source import Surroundings, find_definition, parameters_of, unquoted

TENSOR_SPELLINGS = ("Tensor", "Buffer", "StridedTensor", "ptr", "handle")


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
        self._definition = find_definition(func)
        try:
            self._code, self._spans = rewrite(func)
        except RecursionError:
            raise limits.too_deep(self._definition.span(self._definition.node)) from None
        self._parameters = {parameter.arg: parameter for parameter in parameters_of(self._definition.node)}
        self.surroundings = Surroundings(func)

    def _cells(self) -> dict[str, CellType]:
        return {
            **{name: CellType() for name in self.surroundings.names},
            **{name: CellType(value) for name, value in self.surroundings.values().items()},
            **dict(zip(self._func.__code__.co_freevars, self._func.__closure__ or (), strict=True)),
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
        cells = self._cells()
        visible = {key: value for key, value in self._func.__globals__.items() if key not in cells}
        visible |= {key: cell.cell_contents for key, cell in cells.items() if cell != CellType()}
        try:
            annotation = eval(annotation, visible)
            return eval(annotation, visible) if type(annotation) is str else annotation
        except (NameError, SyntaxError) as error:
            raise CompileError(
                f"cannot evaluate the annotation of `{name}`: {error}",
                self._definition.span(self._parameters[name]),
                "if the name belongs to a function that has returned, mention it in the body too",
            ) from None

    def is_run_time_in_signature(self, name: str) -> bool:
        if self.is_annotated_as(name, *TENSOR_SPELLINGS) and isinstance(self._func.__annotations__.get(name), str):
            return True  # its sizes need not exist yet
        with suppress(CompileError):  # as when a type is imported only for the type checker
            return is_run_time_annotation(self.annotation(name))
        return False

    def is_annotated_as(self, name: str, *spellings: str) -> bool:
        """Whether the annotation is written `T.<spelling>`, with or without arguments."""
        written = self._parameters[name].annotation
        head = ast.unparse(unquoted(written)).partition("(")[0].partition("[")[0] if written else ""
        return head.rpartition(".")[2] in spellings

    def run(self, builder: Builder, arguments: Mapping[str, Any], is_macro: bool) -> Any:
        hooks = Hooks(builder, self._spans, is_macro)
        cells = {**self._cells(), HOOKS: CellType(hooks)}
        closure = tuple(cells[name] for name in self._code.co_freevars)
        body = FunctionType(self._code, self._func.__globals__, closure=closure)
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
            except RecursionError:
                raise limits.too_deep(builder.span) from None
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
            if not is_eager or self.is_run_time_in_signature(name):
                values[name] = interface.declare(name, self.annotation(name))

        returned = self.run(builder, values, is_macro=False)
        interface.require_sizes()
        inputs, body = interface.inputs(), without_stock_calls(with_layouts(builder, builder.finish()))
        outputs = interface.outputs(returned)
        parameters = [*inputs.values(), *outputs, *interface.workspaces()]
        func = tirx.PrimFunc(*_with_distinct_sizes(parameters, body), span=span).with_attr(
            "global_symbol", self._func.__name__
        )
        attributes = {
            launch.SAFE_VALUES: builder.safe_values,
            signature.WORKSPACES: len(interface.workspaces()),
            signature.OUTPUTS: 0 if is_eager else len(outputs),
            signature.PACKED: interface.packed_names(),
            signature.UNROLLED: builder.main_unrolled_loop(),
        }
        func = func.with_attr({key: value for key, value in attributes.items() if value})
        return Trace(func, tuple(inputs), type(returned) if isinstance(returned, tuple | list) else None)


def _with_distinct_sizes(parameters: list[nodes.Var], body: Stmt) -> tuple[list[nodes.Var], Stmt]:
    """A call gives sizes by name, and the symbols that were made outside the function all have the same."""
    sizes = (size for each in parameters if nodes.is_buffer(each) for size in signature.size_vars(each))
    _, *others = [size for size in dict.fromkeys(sizes) if size.name == Symbol.name] or [None]
    new = {size: nodes.var(f"{size.name}_{n}", nodes.dtype_of(size)) for n, size in enumerate(others, 2)}
    for each in parameters if new else ():
        if nodes.is_buffer(each):
            shape, strides = nodes.substitute([list(each.shape), list(each.strides)], new)
            new[each] = nodes.buffer(each.name, shape, nodes.dtype_of(each), strides=list(strides) or None)
    return [new.get(each, each) for each in parameters], nodes.substitute(body, new)


def prim_func(func: Callable[..., Any] | None = None) -> PrimFunc:
    """Traces a function whose parameters are all annotated as tensors or scalars."""
    if func is None:
        return prim_func
    traceable = Traceable(func)
    return traceable.trace({name: Argument(name) for name in traceable.parameters}).func


def macro(func: Callable[..., Any] | None = None) -> Callable[..., Any]:
    """Makes a function that is inlined where a kernel calls it.

    Scalars pass by value and buffers by reference. A parameter annotated `T.Ref` can be assigned to.
    """
    return macro if func is None else _Macro(func)


class _Macro:
    def __init__(self, func: Callable[..., Any]) -> None:
        self._traceable = Traceable(func)
        self._signature = inspect.signature(func, follow_wrapped=False)
        self._references = {
            name
            for name, parameter in self._signature.parameters.items()
            if parameter.annotation in (Ref, Var) or self._traceable.is_annotated_as(name, "Ref", "Var")
        }
        self._title = f"the macro `{func.__name__}`"
        update_wrapper(self, func)

    def _reads(self) -> tuple[Any, ...]:
        """All that decides what a call does, but for its arguments."""
        return vars(self)["__wrapped__"], self._traceable.surroundings.values()

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else partial(self, instance)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        builder = current(self._title)
        builder.require_statement(self._title)
        builder.count(limits.UNROLLING, builder.span)
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        arguments = {name: self._passed(builder, name, value) for name, value in bound.arguments.items()}
        call_site = builder.span
        result = self._traceable.run(builder, arguments, is_macro=True)
        builder.span = call_site
        return result

    def _passed(self, builder: Builder, name: str, value: Any) -> Any:
        if name in self._references and isinstance(value, VectorVariable):
            return value
        if name not in self._references or isinstance(value, Buffer | Slice):
            return hold(builder, name, value)
        if not isinstance(value, Element) or value.snapshot is not None:
            raise refusal(
                f"`{name}` of {self._title} is a `T.Ref`, but its argument cannot be assigned to",
                "pass a `T.alloc_var` or an element such as `a[i]`",
            )
        return Reference(value.buffer, stable_indices(builder, name, value))
