"""Each rule at its boundary: a program just inside it, and one just outside."""

import pickle

import pytest

from tilelang_backends.tinytpu.machine import (
    Address,
    Build,
    IllegalProgram,
    Instruction,
    Term,
    assemble,
    instruction,
)

from .programs import NOP, load, loop, mm, mvout, product, vrelu

END = instruction("endloop")
WIDE = Build(SPAD_ROWS=2048, IMEM_SIZE=128)


def vld(nr, dst=0, src=0):
    return instruction("vld", nr, dst=dst, src=src)


def vadd(nr, d, s1, s2, op="vadd"):
    return instruction(op, nr, d=d, s1=s1, s2=s2)


def nest(depth):
    return loop(1, *nest(depth - 1)) if depth else [NOP]


def with_terms(count):
    return loop(1, Instruction("vld", 1, terms=(Term(0, 0, 1),) * count))


def copied_rows(count):
    """32766 rows of vld, and then `count` more."""
    return [*loop(86, *loop(3, vld(127))), vld(count)]


def fetches(count):
    """A program that fetches exactly `count` instructions, nearly all of them in empty loops."""
    program = []
    while count > 3:
        body, cost = [], 0
        for _ in range(4):
            if trips := min(127, (count - 1) // (cost + 1)):
                body, cost = loop(trips, *body), 1 + trips * (cost + 1)
        program, count = program + body, count - cost
    return program + [NOP] * count


def case(name, rule, index, make, inside, outside, build=WIDE):
    return pytest.param(rule, index, make(inside), make(outside), build, id=f"{rule}-{name}")


CASES = [
    case("empty", 1, None, lambda n: [NOP] * n, 1, 0),
    case("length", 1, 24, lambda n: [NOP] * n, 24, 25, Build()),
    case("opcode", 1, 0, lambda op: [Instruction(op)], "nop", "mvoutrelu"),
    case("field", 2, 0, lambda row: [vld(1, src=row)], 2047, 2048),
    case("negative field", 2, 0, lambda row: [vld(1, src=row)], 0, -1),
    case("unused field", 2, 0, lambda value: [Instruction("vld", 1, (0, 0, value, 0))], 0, 1),
    case("rows", 2, 0, lambda nr: [vld(nr)], 127, 128),
    case("trips", 2, 0, lambda trips: loop(trips, NOP), 127, 128),
    case("endloop's nr", 2, 1, lambda nr: [instruction("loop", 1), instruction("endloop", nr)], 0, 1),
    case("stride", 2, 1, lambda stride: loop(1, vld(1, src=Address(0, (stride,)))), 2047, 2048),
    case("negative stride", 2, 1, lambda stride: loop(1, vld(1, src=Address(9, (stride,)))), 1, -1),
    case("terms", 2, 1, with_terms, 3, 4),
    case("address", 2, 1, lambda base: loop(3, vld(1, src=Address(base, (1000,)))), 47, 48),
    case("depth", 3, 4, nest, 4, 5),
    case("no trips", 3, 0, lambda trips: loop(trips, NOP), 1, 0),
    case("unclosed", 3, 0, lambda ends: [instruction("loop", 2), *[END] * ends], 1, 0),
    case("unopened", 3, 2, lambda ends: [instruction("loop", 2), *[END] * ends], 1, 2),
    case("level", 4, 1, lambda strides: loop(2, vld(1, dst=Address(0, strides))), (1,), (0, 1)),
    case("term on nop", 4, 1, lambda terms: loop(2, Instruction("nop", terms=terms)), (), (Term(0, 0, 1),)),
    case("no rows", 5, 0, lambda nr: [vld(nr)], 1, 0),
    case(
        "mode",
        6,
        1,
        lambda trips: loop(trips, instruction("dma_ld", 1, mode=Address(0, (1,)), row=0, block=0, dst=0)),
        4,
        5,
    ),
    case("acc", 6, 4, lambda trips: product(4) + loop(trips, mm(4, acc=Address(0, (1,)))), 2, 3),
    case("load row", 7, 0, lambda row: [load("A", "vr", 4, row=row)], 60, 61),
    case("load block", 7, 1, lambda trips: loop(trips, load("B", "vr", 4, block=Address(0, (1,)))), 16, 17),
    case("store row", 7, 3, lambda row: [*product(4), mvout(4, row=row)], 60, 61),
    case("store block", 7, 3, lambda block: [*product(4), mvout(4, block=block)], 15, 16),
    case("spad", 7, 0, lambda row: [vld(4, src=row)], 2044, 2045),
    case("vr", 7, 0, lambda row: [vld(4, dst=row)], 1020, 1021),
    case("ar", 7, 3, lambda row: [*product(4), mm(4, d=row)], 132, 133),
    case("tile", 7, 4, lambda w: [*product(4), load("B", "spad", 4, dst=2044), mm(1, w=w)], 2044, 2045),
    case("activations", 8, 3, lambda nr: [*product(4), mm(nr)], 4, 5),
    case("weights", 8, 2, lambda rows: [load("A", "vr", 1), load("B", "spad", rows), mm(1)], 4, 3),
    case("copied junk", 8, 4, lambda nr: [*product(8), vld(nr), mm(8)], 4, 5),
    case("unused junk", 8, 4, lambda nr: [*product(8), vld(8), mm(nr)], 4, 5),
    case("accumulate", 8, 3, lambda nr: [load("A", "vr", 8), *product(4)[1:], mm(nr, acc=1)], 4, 5),
    case("store", 8, 3, lambda nr: [*product(4), mvout(nr)], 4, 5),
    case("own results", 8, 3, lambda d: [*product(4), vrelu(12, d=d)], 4, 5),
    case("distance", 9, 3, lambda nr: [*product(nr), mvout(nr)], 4, 3),
    case("nops take no step", 9, 6, lambda nr: [*product(nr), NOP, NOP, NOP, mvout(nr)], 4, 3),
    case("overwriting is no read", 9, 3, lambda acc: [*product(1), mm(1, acc=acc)], 0, 1),
    case("within an instruction", 9, 3, lambda d: [*product(8), vrelu(8, d=d)], 4, 3),
    case("first operand", 9, 3, lambda s1: [*product(8), vadd(1, 9, s1, 0)], 4, 5),
    case("second operand", 9, 3, lambda s2: [*product(8), vadd(1, 9, 0, s2)], 5, 6),
    case("two steps a row", 9, 4, lambda nr: [*product(8), vadd(nr, 9, 0, 0, "vaddrelu"), mvout(1, 9)], 3, 2),
    case("count", 10, 5, copied_rows, 1, 2),
    case("fetches", 11, 4, fetches, 1 << 22, (1 << 22) + 1),
]


@pytest.mark.parametrize(("rule", "index", "inside", "outside", "build"), CASES)
def test_boundary(rule, index, inside, outside, build):
    assert assemble(inside, build).header["n"] == len(inside)
    with pytest.raises(IllegalProgram) as caught:
        assemble(outside, build)
    assert (caught.value.rule, caught.value.index) == (rule, index)


def test_the_error_explains_itself_even_from_another_process():
    with pytest.raises(ValueError) as caught:
        assemble([*product(4), mvout(5)], Build())
    copy = pickle.loads(pickle.dumps(caught.value))
    assert str(copy) == "instruction 3 breaks rule 8: it reads row 4 of ar, which nothing has written"
