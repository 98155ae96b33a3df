"""The size of one binary, as it is written and with its repeats shrunk."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Sequence
from functools import cached_property, partial

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Expr, Span, Stmt

from ..calls import shared
from ..calls.row import DeviceCall
from ..calls.scalar import RUN_SUBROUTINE
from ..calls.table import device_call
from ..program import Kernel, Launch
from ..tensors import is_handle
from .scalars import INSTRUCTION, ScalarCode
from .table import REST, Size, size_by_name, size_of

# GCC unrolls a loop of so many trips whole, if it expects no more than 200 instructions.
_MOST_UNROLLED_TRIPS, _MOST_UNROLLED_BYTES = 17, 800
_PEELED_BYTES = 400  # a compute kernel is built at -O3, where GCC may copy a short loop's body even if it stays rolled
_TENSOR = 96  # an accessor, and the tables of a sharded one
_BORROWING = 96  # the function round a chain of the pack thread's
_MARGIN = 1.1  # for registers that spill, branches that reach far and code that GCC duplicates


def _trip(loop: Stmt, number: int) -> Stmt:
    """The one call of a loop, with the constants that GCC works out for one trip."""
    call = nodes.substitute(loop.body, {loop.loop_var: loop.min + number})
    return nodes.rewrite(call, (tirx.Add, tirx.Sub, tirx.Mul, tirx.Cast), nodes.Analyzer().simplify)


class Binary:
    """One thread's share of a kernel. `lines` has the first span and the bytes of each line, once all is shrunk."""

    def __init__(self, kernel: Kernel, launch: Launch, thread: str, arch: str, dst_is_32_bit: bool) -> None:
        self.thread, self._setting, self._subroutines = thread, (thread, arch, dst_is_32_bit), dict(kernel.subroutines)
        self._scalars, func = ScalarCode(), kernel.func
        self._direct = {q.variable for q in launch.queues if q.unpacks_to_dst or not q.buffer.format.is_float}
        self._inline: Counter[str] = Counter()  # the bytes of all the uses of each call, by its key
        self._called: Counter[str] = Counter()  # the same, where it is a function
        self._functions: dict[str, dict[Hashable, int]] = defaultdict(dict)
        self.lines: dict[tuple[str, int], tuple[Span, int]] = {}
        rolled, unrolled = self._body(func.body)
        arguments = sum(_TENSOR if is_handle(p) else 2 * INSTRUCTION for p in func.params)
        once = size_by_name(REST, *self._setting).inline + arguments + sum(self._scalars.once.values())
        peeled = _PEELED_BYTES if kernel.kind == "compute" else 0
        self._rolled, self._unrolled = once + rolled + peeled, once + unrolled

    def size(self, shared_calls: Collection[str] | None) -> int:
        """With a collection, loops stay rolled and the calls with those keys are functions."""
        if shared_calls is None:
            return round(_MARGIN * self._unrolled)
        return round(_MARGIN * (self._rolled - sum(self.savings.get(key, 0) for key in shared_calls)))

    @cached_property
    def savings(self) -> dict[str, int]:
        """What it saves to share each call. That may be negative."""
        return {key: self._inline[key] - self._called[key] - sum(self._functions[key].values()) for key in self._called}

    def _body(self, body: Stmt) -> tuple[int, int]:
        """The bytes with loops kept rolled, and with GCC free to unroll them."""
        sizes = [self._statement(stmt) for stmt in nodes.statements(body)]
        return sum(rolled for rolled, _ in sizes), sum(unrolled for _, unrolled in sizes)

    def _statement(self, stmt: Stmt) -> tuple[int, int]:
        if row := device_call(stmt):
            own = self._call(row, stmt.value)
            self._noted(stmt, min(own, INSTRUCTION * (1 + len(row.params))) if shared.can_share(row) else own)
            return own, own
        is_loop = isinstance(stmt, tirx.For)
        is_doubled = is_loop and shared.is_doubled(stmt)
        inner = [
            self._body(body) for body in (map(partial(_trip, stmt), range(2)) if is_doubled else nodes.bodies(stmt))
        ]
        rolled, unrolled = sum(size for size, _ in inner), sum(size for _, size in inner)
        is_empty = inner and not rolled and not (is_loop and shared.may_be_doubled(stmt))  # GCC keeps a hidden end
        if is_doubled or is_empty or (isinstance(stmt, tirx.Bind) and isinstance(stmt.value, tirx.IntImm)):
            return rolled, unrolled
        own = self._noted(stmt, self._scalars.header(stmt) + self._inner_calls(nodes.header(stmt) if inner else stmt))
        if is_loop and 0 < (trips := nodes.as_int(stmt.extent) or 0) <= _MOST_UNROLLED_TRIPS:
            unrolled = max(unrolled, min(trips * unrolled, _MOST_UNROLLED_BYTES))
        return own + rolled, own + unrolled

    def _noted(self, stmt: Stmt, size: int) -> int:
        if stmt.span is not None:
            line = str(stmt.span.source_name.name), int(stmt.span.line)
            span, before = self.lines.get(line, (stmt.span, 0))
            self.lines[line] = span, before + size
        return size

    def _inner_calls(self, root: Stmt | Sequence[Expr]) -> int:
        rows = filter(None, map(device_call, nodes.find(root, nodes.Call)))
        return sum(size_of(row, *self._setting).inline for row in rows)

    def _call(self, row: DeviceCall, call: Expr) -> int:
        size, args = size_of(row, *self._setting), list(call.args)
        if row is RUN_SUBROUTINE:
            number, workspace, given = args
            subroutine = self._subroutines.pop(int(number), None)  # a second call adds no second copy
            args = [workspace, *given.args]
            size = Size(INSTRUCTION * (1 + len(args)) + (self._scalars.subroutine(subroutine) if subroutine else 0))
        elif not size.inline:
            return 0
        elif row.borrows_sfpu:
            self._scalars.once[shared.key(row)], size = size.inline + _BORROWING, Size(INSTRUCTION * (1 + len(args)))
        elif any(arg in self._direct for arg in args if isinstance(arg, nodes.Var)):
            size = size._replace(inline=max(size.inline, size.direct))
        key, own, arguments = shared.key(row), size.inline, list(map(self._scalars.expr, args))
        if row.actions.get(self.thread) == "compute_in_dst" and not row.variant and key not in self._inline:
            own += size.shared or own  # TT-Metal passes an SFPU function by its address, so GCC keeps one more copy
        if shared.can_share(row):
            self._inline[key] += own
            self._called[key] += INSTRUCTION * (1 + arguments.count(0))  # what is computed needs no move
            self._functions[key][row.arguments(call).get("tensor")] = size.shared + INSTRUCTION
        return own + sum(arguments) + self._inner_calls(args)
