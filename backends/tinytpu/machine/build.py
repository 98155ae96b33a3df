"""The parameters that a TinyTPU is synthesised with."""

from dataclasses import dataclass
from numbers import Integral

from .isa import HEADER_WORDS, INSTRUCTION_WORDS, MAX_FIELD, Store

_ADDRESSABLE_ROWS = MAX_FIELD + 1
_MOST = (
    1 << 24
)  # of any parameter: far beyond what could be synthesised, and an image of this size still fits in memory


@dataclass(frozen=True, init=False)
class Build:
    """One configuration of the design, under its authors' names. The defaults are the build they ship."""

    T: int
    """Lanes in a word. The systolic array is T x T."""
    MAXDIM: int
    """Side of each DRAM region, in bytes."""
    QD: int
    """Depth of the queues between units. It decides timing and hangs, never values."""
    DMA_WORDS: int
    """Words a cycle that are copied from DRAM."""
    SPAD_ROWS: int
    """Rows of the scratchpad, which holds weights. By default, enough for one region."""
    NVR: int
    """Rows of the vector registers, which hold activations. By default, enough for one region."""
    NAR: int
    """Rows of the accumulator. By default, a little over two column blocks."""
    IMEM_SIZE: int
    """64-bit words of instruction memory, header included."""
    mvoutrelu: bool
    """Has the authors' optional store with a ReLU. It was never run on RTL."""

    def __init__(
        self,
        T: int = 4,
        MAXDIM: int = 64,
        QD: int = 16,
        DMA_WORDS: int = 1,
        SPAD_ROWS: int | None = None,
        NVR: int | None = None,
        NAR: int | None = None,
        IMEM_SIZE: int = 56,
        mvoutrelu: bool = False,
    ) -> None:
        self._set("T", T, least=4)
        self._set("MAXDIM", MAXDIM, least=self.T, multiple=self.T)
        region_words = self.MAXDIM * self.WPR
        if region_words > _ADDRESSABLE_ROWS:
            raise ValueError(
                f"MAXDIM={MAXDIM} is too large for T={T}: a region would hold {region_words} words, "
                f"and an address reaches {_ADDRESSABLE_ROWS}"
            )
        self._set("QD", QD, least=2, most=2**62)  # a vast depth stands for queues without a bound
        self._set("DMA_WORDS", DMA_WORDS, least=1)
        for name, rows, default, least in (
            ("SPAD_ROWS", SPAD_ROWS, max(64, region_words), region_words),
            ("NVR", NVR, max(64, region_words), region_words),
            ("NAR", NAR, max(128, 2 * self.MAXDIM + 8), 2 * self.MAXDIM + 2),
        ):
            self._set(name, default if rows is None else rows, least=least, most=_ADDRESSABLE_ROWS)
        self._set("IMEM_SIZE", IMEM_SIZE, least=16, multiple=8)
        if not isinstance(mvoutrelu, bool):
            raise ValueError(f"mvoutrelu must be True or False, not {mvoutrelu!r}")
        object.__setattr__(self, "mvoutrelu", mvoutrelu)

    def _set(self, name: str, value: object, least: int, most: int = _MOST, multiple: int = 1) -> None:
        if isinstance(value, bool) or not isinstance(value, Integral):
            raise ValueError(f"{name} must be an integer, not {value!r}")
        number = int(value)
        if number < least:
            raise ValueError(f"{name} must be at least {least}, not {number}")
        if number > most:
            raise ValueError(f"{name} must be at most {most}, not {number}")
        if number % multiple:
            raise ValueError(f"{name} must be a multiple of {multiple}, not {number}")
        object.__setattr__(self, name, number)

    @property
    def WPR(self) -> int:
        """Words in a DRAM row."""
        return self.MAXDIM // self.T

    @property
    def max_instructions(self) -> int:
        """The longest program that the instruction memory holds."""
        return (self.IMEM_SIZE - HEADER_WORDS) // INSTRUCTION_WORDS

    def rows(self, store: Store) -> int:
        """The number of rows in a store."""
        if store == "spad":
            return self.SPAD_ROWS
        if store == "vr":
            return self.NVR
        return self.NAR if store == "ar" else self.MAXDIM
