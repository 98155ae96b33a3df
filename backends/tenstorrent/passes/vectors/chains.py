"""Joins the SFPU operations of a graph into chains."""

from dataclasses import dataclass, replace

from tvm import tirx

from tilelang.ir import nodes
from tilelang.ir.nodes import Buffer, Expr
from tilelang.ir.numbers import float32_text

from ...ir.calls import chain, exponentials, sfpu
from ...ir.calls.chain_code import REGISTERS
from ...ir.calls.row import DeviceCall
from ...ir.calls.sfpu_steps import STEP_ROWS
from ...ir.values import Tolerance
from .exponentials import EXPONENTIALS
from .graph import SPREADS, Node

_INTEGER_CALLS = {sfpu.MASK_BITS, *sfpu.ON_INTEGERS.values()}
_MOST_STEPS = 24  # bounds the size of the code
_LONG = 8  # instructions in a step, which a crowded launch has no room to unroll
_MOST_INPUTS = 3  # leaves a slot of the smallest section for a value that waits

_PRODUCTS = {sfpu.ON_TILES["mul"], sfpu.ON_SCALAR["mul"], sfpu.SQUARE}
_SUMS_OF_TILES = {sfpu.ON_TILES["add"], sfpu.ON_TILES["sub"]}
_SUMS = {*_SUMS_OF_TILES, *(sfpu.ON_SCALAR[operator] for operator in ("add", "sub", "rsub"))}
_EXPONENTIALS = {*EXPONENTIALS, *(sfpu.WITH_NAN[row] for row in EXPONENTIALS if row), *exponentials.STEPS}


def lanes_of(value: Buffer) -> str:
    """Which of `chain_code.LANES` hold a value's elements."""
    rows, columns = nodes.static_shape(value)[-2:]
    return "FirstRow" if rows == 1 else "FirstColumn" if columns == 1 else "All"


def can_chain(node: Node, lanes: str) -> bool:
    if node.row not in chain.STEPS or not (node.dtype == "float32" or chain.STEPS[node.row].uses_bits):
        return False
    return chain.STEPS[node.row].suits_whole_tiles or (lanes != "All" and node.tolerance > Tolerance.NONE)


def _is_number(node: Node) -> bool:
    """A chain makes these for itself."""
    return node.row is sfpu.FILL or (node.row is sfpu.FILL_INTEGER and isinstance(node.arguments[0], tirx.IntImm))


def _unfused_sums(root: Node) -> set[Node]:
    """The sums that must take a product as it is once rounded, which a fused multiply-add does not.

    In `exp(x * scale - top * scale)` the last bit of a mask such as -1e30 would be left over, and overflow. In
    `x - floor(x / y) * y`, which is `x % y`, the product's last bit may be all that is left.
    """
    order = root.walk()
    exponents = {part for node in order if node.row in _EXPONENTIALS for part in node.walk()}
    exponents |= {node for node in order if node.tolerance == Tolerance.SUMS}
    exact = {node for node in order if node.row in _SUMS and node.tolerance == Tolerance.NONE}
    multiples = {node for node in order if any(factor.row is sfpu.FUNCTIONS["floor"] for factor in node.operands)}
    remainders = {node for node in order if node.row in _SUMS and not multiples.isdisjoint(node.operands)}
    return exact | remainders | {node for node in exponents if node.row in _SUMS_OF_TILES}


@dataclass
class _Chain:
    steps: list[tuple[DeviceCall, list[str]]]
    inputs: list[Node]
    scalars: list[Expr]

    @staticmethod
    def of(members: list[Node], unfused: set[Node]) -> "_Chain":
        made, names = _Chain([], [], []), dict[Node, str]()
        rounded = {term for node in unfused.intersection(members) for term in node.operands if term.row in _PRODUCTS}
        for node in members:
            assert node.row is not None
            for operand in node.operands:
                if operand not in names:
                    names[operand] = f"x{len(made.inputs)}"
                    made.inputs.append(operand)
            given = [*(names[operand] for operand in node.operands), *map(made.scalar, node.arguments)]
            if _is_number(node) and node is not members[-1]:
                names[node] = given[0]
                continue
            made.steps.append((node.row, given))
            if node in rounded:  # the SFPU's compiler fuses it with this sum instead
                made.steps.append((sfpu.ON_SCALAR["add"], [f"t{len(made.steps) - 1}", "0.0"]))
            names[node] = f"t{len(made.steps) - 1}"
        return made

    def scalar(self, value: Expr) -> str:
        if isinstance(value, tirx.FloatImm):
            return float32_text(value.value)
        if isinstance(value, tirx.IntImm):
            return hex(int(value) % 2**32)
        self.scalars.append(value)
        return f"s{len(self.scalars) - 1}"

    def fits(self, most_inputs: int) -> bool:
        is_small = len(self.steps) <= _MOST_STEPS and len(self.inputs) <= most_inputs
        return is_small and chain.registers_needed(self.steps) <= REGISTERS


def join_chains(root: Node, lanes: str, dst_tiles: int, saves_code: bool, is_crowded: bool) -> Node:
    """From the result back, each chain takes every operation that only it reads, while the registers last.

    Chains that differ in a constant share no code. So a launch that `is_crowded` keeps the calls on integers.
    """

    def may_join(node: Node) -> bool:
        return can_chain(node, lanes) and not (is_crowded and node.row in _INTEGER_CALLS)

    users, unfused = root.users(), _unfused_sums(root)
    place = {node: number for number, node in enumerate(_depth_first(root))}
    members: dict[Node, list[Node]] = {}
    joined: set[Node] = set()
    for last in reversed(users):
        if last in joined or not may_join(last):
            continue
        taken = {last}
        for node in reversed(users):
            if node in taken or not (_is_number(node) or may_join(node)) or taken.isdisjoint(users[node]):
                continue
            if _is_number(node) or taken.issuperset(users[node]):
                fills = {operand for operand in node.operands if _is_number(operand)}
                trial = sorted({*taken, node, *fills}, key=place.__getitem__)
                made = _Chain.of(trial, unfused)
                is_everything = last is root and all(each.is_read for each in made.inputs)  # so nothing waits
                if made.fits(min(_MOST_INPUTS + is_everything, dst_tiles)):
                    taken = set(trial)
        # As a chain, a product with a row's statistic may run on the pack thread, beside the next reads.
        is_whole = len(taken) > 1 or (not saves_code and any(operand.row in SPREADS for operand in last.operands))
        if is_whole or last.row in STEP_ROWS.values() or (lanes != "All" and last.row is not sfpu.FILL):
            members[last] = sorted(taken, key=place.__getitem__)
            joined |= taken

    new: dict[Node, Node] = {}

    def join(node: Node, original: Node) -> Node:
        if original in members:
            made = _Chain.of(members[original], unfused)
            is_long = is_crowded and any(chain.STEPS[row].instructions > _LONG for row, _ in made.steps)
            loop = "Rolled" if lanes == "All" and (saves_code or is_long) else lanes
            node = node.call(chain.chain_of(loop, made.steps), map(new.__getitem__, made.inputs), made.scalars)
            node = replace(node, dtype=original.dtype)
        new[original] = node
        return node

    return root.rewritten(join)


def as_last_step(row: DeviceCall, other: Node, root: Node) -> Node:
    """The chain of a step on `other` and on the result of a graph whose chains are joined, as long as it can be."""
    if len(root.operands) < _MOST_INPUTS and (longer := chain.extended(root.row, row, len(root.operands))):
        return root.call(longer, [*root.operands, other], root.arguments)
    last = root.call(row, [other, root])
    joins = len(root.operands) < _MOST_INPUTS and can_chain(root, "All")
    made = _Chain.of([root, last] if joins else [last], set())
    return root.call(chain.chain_of("All", made.steps), made.inputs, made.scalars)


def _depth_first(root: Node) -> list[Node]:
    """The deeper operand first, which keeps the fewest results waiting."""
    depth: dict[Node, int] = {}
    for node in root.walk():
        depth[node] = 1 + max((depth[operand] for operand in node.operands), default=0)
    return root.walk(lambda operand: -depth[operand])
