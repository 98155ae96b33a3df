import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tilelang_backends.tinytpu.machine import (
    OPS,
    Address,
    Build,
    IllegalProgram,
    Instruction,
    MalformedImage,
    Term,
    assemble,
    decode,
    disassemble,
    format_hex,
    instruction,
    load_image,
    load_mode,
    parse_hex,
)
from tilelang_backends.tinytpu.machine.encoding import encode_instruction

from .programs import baseline, loop, mm, product, random_program

PROGRAM = baseline(Build(), 8, 32, 32, relu=True)
WORDS = PROGRAM.words


@st.composite
def encodable_instructions(draw):
    op = draw(st.sampled_from(list(OPS.values())))
    value = st.integers(0, 2047)
    fields = tuple(draw(value) if position < len(op.fields) else 0 for position in range(4))
    terms = draw(st.lists(st.builds(Term, st.integers(0, 3), st.integers(0, 3), value), max_size=3))
    nr = 0 if op.name in ("nop", "endloop") else draw(st.integers(0, 127))
    return Instruction(op.name, nr, fields, tuple(terms))


@settings(deadline=None, derandomize=True)
@given(st.lists(encodable_instructions(), max_size=6))
def test_instructions_round_trip(instructions):
    words = [word for each in instructions for word in encode_instruction(each)]
    assert decode([len(instructions), *[0] * 7, *words]) == tuple(instructions)
    assert len(disassemble(instructions).splitlines()) == len(instructions)


@pytest.mark.parametrize("seed", range(5))
def test_programs_round_trip_through_hex(seed):
    program = random_program(Build(), seed)
    assert load_image(parse_hex(format_hex(program.words)), Build()) == program


def test_bit_positions():
    each = mm(8, a=Address(64, (0, 64)), acc=1, w=Address(4, (64, 4)))
    assert encode_instruction(each) == (0x0200100040001004, 0x0000850100202011)


def test_header_counts_the_executed_stream():
    body = [
        instruction("dma_ld", 5, mode=Address(1, (1,)), row=Address(2, (10,)), block=0, dst=20),
        instruction("vld", 3, dst=0, src=0),
        instruction("vadd", 8, d=0, s1=0, s2=0),
        instruction("mvout", 2, s=0, row=0, block=0),
    ]
    words = assemble(product(8) + loop(2, *body), Build()).words
    dma_ld, spm, vru, accu = 8 + 4 + 10, 4 + 5 + 5 + 6, 8 + 8 + 5 + 6, 8 + 32 + 4
    assert words[:8] == [9, dma_ld, spm, vru, 1 | 8 << 16, accu, 4, 17 | 7 << 16]
    assert words[8 + 18 :] == [0] * 30


def test_takes_unpadded_images_and_arrays():
    assert load_image(WORDS[:36], Build()) == load_image(np.array(WORDS, np.uint64), Build()) == PROGRAM


def patched(position, word):
    return [*WORDS[:position], word, *WORDS[position + 1 :]]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "truncated"),
        (WORDS[:35], "truncated: 35 words, and its header's 14 instructions need 36"),
        (patched(0, 1 << 40), "truncated"),
        (patched(50, 1), "word 50 is not zero"),
        ([*WORDS, 0], "57 words, and IMEM_SIZE is 56"),
        (patched(3, -1), "word 3 is -1"),
        (patched(3, 1 << 64), "not an unsigned 64-bit"),
        (patched(3, 576.0), "not an unsigned 64-bit"),
        (bytes(56), "not bytes"),
        (patched(7, 8), r"header word 7 is 0x8, .* \(a_span=8, b_span=32\)"),
        *((patched(word, WORDS[word] + 1), f"header word {word}") for word in range(1, 8)),
    ],
)
def test_malformed_images(words, message):
    with pytest.raises(MalformedImage, match=message):
        load_image(words, Build())


def test_an_image_for_another_build_has_the_wrong_header():
    with pytest.raises(MalformedImage, match="with T=4"):
        load_image(baseline(Build(T=8), 8, 8, 8).words, Build())


@pytest.mark.parametrize(
    ("position", "word", "rule"),
    [
        (10, 2, 1),
        (10, WORDS[10] | 1 << 17, 2),  # The top bit of f0.
        (10, WORDS[10] | 1 << 61, 2),  # The top bit of nr.
        (10, WORDS[10] | 1 << 62, 2),
        (11, WORDS[11] | 1 << 57, 2),
        (11, 1 << 7, 2),  # A stride with no target.
        (11, 5, 2),  # A target past f3.
    ],
)
def test_undecodable_instructions(position, word, rule):
    with pytest.raises(IllegalProgram) as caught:
        decode(patched(position, word))
    assert (caught.value.rule, caught.value.index) == (rule, 1)


def test_hex_text():
    assert format_hex([14, 1 << 63]) == "000000000000000e\n8000000000000000\n"
    assert parse_hex("// header\n0xE\n\n 10 // rows\n") == [14, 16]
    for line in ("-1", "1 2", "1" * 17, "zz"):
        with pytest.raises(MalformedImage, match="line 2"):
            parse_hex(f"0\n{line}\n")


def test_listing():
    assert disassemble(PROGRAM.instructions[3:], {4: "first tile", 6: "the\nrest"}).splitlines() == [
        "  0  loop i0 < 8",
        "  1    dma_ld   nr=32 mode=B->spad row=0 block=i0 dst=64*i0",
        "  2  endloop",
        "  3  loop i0 < 8",
        "  4    mm       nr=8 a=0 d=0 acc=0 w=64*i0                   ; first tile",
        "  5    loop i1 < 7",
        "  6      mm       nr=8 a=64+64*i1 d=0 acc=1 w=4+64*i0+4*i1   ; the rest",
        "  7    endloop",
        "  8    vrelu    nr=8 d=0 s=0",
        "  9    mvout    nr=8 s=0 row=0 block=i0",
        " 10  endloop",
    ]
    with pytest.raises(ValueError, match="comment for instruction 14"):
        disassemble(PROGRAM.instructions, {14: "past the end"})


def test_named_fields():
    assert mm(np.int64(4), a=np.int32(1), w=Address(2, (0, 3))) == Instruction("mm", 4, (1, 0, 0, 2), (Term(3, 1, 3),))
    with pytest.raises(ValueError, match="no op 'mul'"):
        instruction("mul")
    with pytest.raises(ValueError, match=r"vld takes the fields \(dst, src\), not \(dst\)"):
        instruction("vld", 4, dst=0)
    with pytest.raises(TypeError, match="float"):
        mm(4, a=1.5)
    with pytest.raises(ValueError, match="not from C to vr"):
        load_mode("C", "vr")
