"""A chain's loop: which registers hold its constants, how long it takes, and its C++."""

from collections import Counter
from collections.abc import Iterator, Sequence
from functools import cached_property

import numpy as np

from .instructions import LESSER, Kind, Step

# The part of a tile that a chain computes, and how many vectors hold it. It leaves junk in the rest.
LANES = {
    "All": (np.s_[:, :], 32),
    "Rolled": (np.s_[:, :], 32),  # by a loop that is slower and takes less code
    "FirstColumn": (np.s_[:, :1], 8),
    "FirstRow": (np.s_[:1, :], 4),
}
REGISTERS = 7  # of the SFPU's eight: its compiler cannot spill, so one is left over
_BUILT_IN = ("0.0", "1.0", "-1.0")  # numbers that have registers of their own
_PROGRAMMABLE = 3  # registers for constants, beside those. The inits of the library's calls set them again

Lines = Sequence[tuple[Step, Sequence[str]]]


def is_integer(name: str) -> bool:
    return name.startswith("0x")


def _is_vector(name: str) -> bool:
    return name[0] in "xt"


def _is_immediate(name: str) -> bool:
    """Whether a number fits the 16 bits that an instruction has for one."""
    if is_integer(name):
        return not (int(name, 16) & 0xFFFF and 0xFFFF < int(name, 16) < 0xFFFF8000)
    return name[0] != "s" and not np.float32(name).view(np.uint32) & 0xFFFF


def _literal(name: str) -> str:
    if name[0] == "s":
        return f"scalar_{name[1:]}"
    return name.replace("inf", "__builtin_inff()").replace("nan", '__builtin_nanf("")') if "n" in name else f"{name}f"


def _expanded(steps: Lines) -> Lines:
    """With the lines of each sequence in its place."""
    lines: list[tuple[Step, Sequence[str]]] = []
    names: dict[str, str] = {}
    for number, (step, operands) in enumerate(steps):
        given, first = [names.get(name, name) for name in operands], len(lines)
        for part, text in step.lines:
            lines.append((part, [f"t{first + int(n[1:])}" if n[0] == "u" else n for n in text.format(*given).split()]))
        if not step.lines:
            lines.append((step, given))
        names[f"t{number}"] = f"t{len(lines) - 1}"
    return lines


class Loop:
    def __init__(self, lanes: str, steps: Lines) -> None:
        self.lanes, self.lines = lanes, _expanded(steps)
        self.uses_bits = any(step.uses_bits for step, _ in steps)
        # Its C++ is then one instruction a line, or little more, and its need of registers is known exactly.
        self.is_plain = not any(step.helper or step.uses_bits for step, _ in self.lines)
        self.slots = {name for _, operands in self.lines for name in operands if name[0] == "x"}
        self.last_use = {name: number for number, (_, operands) in enumerate(self.lines) for name in operands}
        self.numbers = [(step, name) for step, operands in self.lines for name in operands if not _is_vector(name)]

    def registers(self, width: int = 1, held: Sequence[str] = ()) -> int:
        """A slot is loaded for its first use and kept until its last. A number is made for each use, unless `held`."""
        live: set[str] = set()
        most = 0
        for number, (step, operands) in enumerate(self.lines):
            made = {name for name in operands if not _is_vector(name) and name not in (*_BUILT_IN, *held)}
            before = live | set(filter(_is_vector, operands))
            live = {name for name in before if self.last_use[name] > number} | {f"t{number}"}
            copies = step.kind is Kind.SWAP and (len(live) > len(before) or not set(operands).isdisjoint(held))
            most = max(most, width * max(len(before), len(live)) + len(made) + step.registers + copies)
        return most

    def _loads(self, step: Step, name: str) -> int:
        """The instructions that make a number which no register holds. A sum or a product has room for a short one."""
        if name in _BUILT_IN:
            return 0
        return 2 if not _is_immediate(name) else int(is_integer(name) or step.kind in (Kind.MULTIPLY_ADD, Kind.SWAP))

    @cached_property
    def constants(self) -> list[str]:
        """The scalars and floats that are worth a register, the dearest first."""
        savings = Counter[str]()
        for step, name in self.numbers:
            savings[name] += 0 if is_integer(name) else self._loads(step, name)
        return [name for name, saving in savings.most_common() if saving]

    @cached_property
    def width(self) -> int:
        """Two vectors take turns if there are registers for both, so that neither waits for a sum or a product."""
        return 2 if self.lanes != "Rolled" and self.is_plain and self.registers(2) <= REGISTERS + 1 else 1

    @cached_property
    def held(self) -> tuple[list[str], list[str]]:
        """The constants that are loaded before the loop: to the programmable registers, and to ordinary ones."""
        # A swap needs a copy of a constant, but for a minimum's in a programmable register. SFPI fails on a maximum's.
        ordinary = {name for step, name in self.numbers if not step.stalls and step is not LESSER}
        least = {name for step, name in self.numbers if step is LESSER} - ordinary
        wanted = [name for name in self.constants if name not in ordinary or not _is_immediate(name)]
        for count in range(len(wanted), 0, -1):
            held = sorted(wanted[:count], key=lambda name: (name in ordinary, name not in least))
            spare = REGISTERS + self.is_plain - self.registers(self.width, held)
            programmed = max(count - max(spare, 0), len(least.intersection(held)))
            if programmed <= _PROGRAMMABLE and ordinary.isdisjoint(held[:programmed]):
                return held[:programmed], held[programmed:]
        return [], []

    @cached_property
    def _turn(self) -> int:
        """The cycles of one trip's loads, lines and stores."""
        reads = Counter(name for _, operands in self.lines for name in operands)
        products = {f"t{n}" for n, (step, _) in enumerate(self.lines) if step.kind is Kind.PRODUCT}
        fusible = (x for step, x in self.lines if step.kind is Kind.SUM)
        fused = {next((name for name in x if name in products and reads[name] == 1), "") for x in fusible}
        readers = [*(operands for _, operands in self.lines[1:]), [f"t{len(self.lines) - 1}"]]
        each = len(self.slots) + 1
        for number, (step, operands) in enumerate(self.lines):
            if f"t{number}" not in fused:
                each += step.instructions - (step.stalls and (self.width > 1 or f"t{number}" not in readers[number]))
            if f"t{number}" in fused or not fused.isdisjoint(operands):  # a multiply-add has no room for a number
                each += sum(not _is_vector(x) and x not in _BUILT_IN and not self._loads(step, x) for x in operands)
            if step.kind in (Kind.SWAP, Kind.SHIFT):  # what is read again must be copied
                each += sum(_is_vector(name) and self.last_use[name] > number for name in operands)
        programmed, kept = self.held
        each += sum(step.kind is Kind.SWAP for step, name in self.numbers if name in kept)
        loads = [(step, self._loads(step, name)) for step, name in self.numbers if name not in (*programmed, *kept)]
        # Both vectors read the same load, unless it is overwritten.
        return self.width * each + sum(count * (1 if step.stalls else self.width) for step, count in loads)

    @property
    def instructions(self) -> int:
        """How many cycles of the SFPU one call takes, but for the start and end of any call."""
        # A loop that is not unrolled waits for its branch, and one over part of a tile steps past the rest.
        stepping, skipping = (1, 0) if self.lanes == "All" else (2, 0 if self.lanes == "Rolled" else 8)
        trips, (programmed, kept) = LANES[self.lanes][1] // self.width, self.held
        return trips * (self._turn + stepping) + skipping + 3 * len(programmed) + 2 * len(kept)

    @property
    def code_bytes(self) -> int:
        """At most. The loop over a whole tile is unrolled four times, and the RISC-V makes the words of loads."""
        trip = self._turn + self.width * (len(self.slots) + len(self.lines) // 4 + 2) + self._turn // 4
        scalars = {name for _, name in self.numbers if name[0] == "s"}
        before = 8 * (len(self.slots) + len(scalars) + 1) + 3 * len(self.constants) + 32
        copies = 4 if self.lanes == "All" else self.width  # GCC may copy the body of a loop that has two trips
        return 4 * (copies * trip + before)

    def _statements(self, held: dict[str, str]) -> Iterator[str]:
        """Of one trip. The names of its second vector end in "b"."""
        vectors = [("", ""), ("b", " + 2" if self.lanes == "FirstColumn" else " + 1")][: self.width]
        # The SFPU may flush a subnormal float that it stores, and a small integer looks like one.
        load, store = ("as_float({})", "word_of({})") if self.uses_bits else ("{}", "{}")
        loaded: set[str] = set()
        for number, (step, operands) in enumerate(self.lines):
            for slot in dict.fromkeys(x for x in operands if x[0] == "x" and x not in loaded):
                loaded.add(slot)
                for suffix, offset in vectors:
                    vector = load.format(f"sfpi::dst_reg[dst_{slot[1:]} * tile_vectors{offset}]")
                    yield f"const sfpi::vFloat {slot}{suffix} = {vector};"
            numbers = {}
            for place, name in enumerate(dict.fromkeys(x for x in operands if not _is_vector(x))):
                spelled = f"{name}u" if is_integer(name) else f"sfpi::vFloat({_literal(name)})"
                numbers[name] = held.get(name, spelled)
                if self.width > 1 and step.stalls and name not in held and self._loads(step, name):
                    yield f"const sfpi::vFloat n{number}_{place} = {_literal(name)};"
                    numbers[name] = f"n{number}_{place}"
            for suffix, _ in vectors:
                given = [numbers.get(name, name + suffix) for name in operands]
                yield f"const sfpi::vFloat t{number}{suffix} = {step.cpp.format(*given)};"
        for suffix, offset in vectors:
            result = store.format(f"t{len(self.lines) - 1}{suffix}")
            yield f"sfpi::dst_reg[dst_out * tile_vectors{offset}] = {result};"

    def definition(self, name: str, params: Sequence[str]) -> str:
        programmed, kept = self.held
        before = [f"sfpi::vConstFloatPrgm{n} = {_literal(operand)};" for n, operand in enumerate(programmed)]
        before += [f"const sfpi::vFloat c{n} = {_literal(operand)};" for n, operand in enumerate(kept)]
        constants = {operand: f"sfpi::vFloat(sfpi::vConstFloatPrgm{n})" for n, operand in enumerate(programmed)}
        constants |= {operand: f"c{n}" for n, operand in enumerate(kept)}
        signature = ", ".join(f"{'uint32_t' if param.startswith('dst') else 'float'} {param}" for param in params)
        lines = [
            f"struct {name} {{",
            "#ifdef TRISC_MATH",
            f"    static inline void run({signature}) {{",
            *(f"        {line}" for line in before),
            f"        for_each_vector<Lanes::{self.lanes}, {self.width}>([&]() __attribute__((always_inline)) {{",
            *(f"            {line}" for line in self._statements(constants)),
            "        });",
            "    }",
            "#endif",
            "};",
        ]
        return "".join(f"{line}\n" for line in lines)
