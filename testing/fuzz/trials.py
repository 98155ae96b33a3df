"""A trial is a random kernel, on a random machine with random options. It must agree with the reference."""

import faulthandler
import linecache
import re
import warnings
from dataclasses import dataclass

import numpy as np
from hypothesis import strategies

import tilelang
from tilelang.ir.numbers import numpy_dtype
from tilelang_backends.tenstorrent.options import OPTIONS

from ..tenstorrent.resident import guard_every_tensor, has_run_exact_form
from ..tenstorrent.steering import assert_steered_alike
from .blocks import block_program
from .cancellations import cancelling_program
from .decodes import decode_program
from .folds import fold_program
from .formats import format_program
from .keys import keyed_program
from .lanes import lane_program
from .layers import layer
from .long_rows import long_row_program
from .loops import loop_program
from .masks import mask_program
from .movement import movement_program
from .numbers import NUMBERS, assert_same_class_and_value, season
from .overlaps import overlap_program
from .powers import power_program
from .products import product_program
from .programs import Program, float_program, integer_program
from .rescalings import rescaling_program
from .roundings import rounding_program
from .scalars import scalar_program
from .shares import share_program
from .slides import sliding_program
from .small_shapes import small_int8_program, small_program
from .softmaxes import softmax_program
from .threads import thread_program
from .unseen import unseen_program
from .windows import window_program
from .wrapped_rows import wrapped_row_program

KINDS = ("tenstorrent", "cpu", "tinytpu")
HANG = 600  # seconds
# Of values near 1, after as many as a few dozen steps that each may err by the documented share.
TOLERANCES = {"exact": 0, "float32": 1e-4, "tf32": 1e-2, "float16": 2e-2, "bfloat16": 6e-2}
_NOT_TINY = [*[integer_program] * 2, scalar_program, movement_program, product_program, layer]
_NOT_TINY += [thread_program, small_program, unseen_program]
_WRITERS = {
    "tenstorrent": [float_program] * 6 + _NOT_TINY,
    "cpu": [float_program] * 3 + _NOT_TINY,
    "tinytpu": [layer, small_int8_program],
}
# These aim at single passes of one backend, and run only when they are named.
_AIMED = {
    "tenstorrent": [
        block_program,
        decode_program,
        fold_program,
        format_program,
        keyed_program,
        lane_program,
        long_row_program,
        loop_program,
        mask_program,
        rescaling_program,
        overlap_program,
        rounding_program,
        power_program,
        cancelling_program,
        softmax_program,
        share_program,
        sliding_program,
        window_program,
        wrapped_row_program,
    ]
}
_ALL = [writer for writers in (*_WRITERS.values(), *_AIMED.values()) for writer in writers]
FAMILIES = sorted({writer.__module__.rpartition(".")[2] for writer in _ALL})
_MARGIN = 256  # elements of junk before and after each input
# What trades accuracy for speed has tests with bounds of its own.
_LOSSY = {"fp32_dest_acc_en", "matmul_full_fp32", "reduce_full_fp32", "math_approx_mode", "assume_finite"}
_SETTINGS = [(o.name, not o.default) for o in OPTIONS if o.type is bool and o.name not in _LOSSY]
_SETTINGS += [("accumulation_strategy", "dst"), ("accumulation_strategy", "l1-pack"), ("dst_capacity", 3)]
# The refusals that the docs promise: a core's limits, and options that ask for one.
_EXPECTED = re.compile(
    r"bytes of L1|bytes of code|circular buffers, and a core has|compiler_dfbs|strict_f32_acc|tiles of DST at once"
)


@dataclass(frozen=True)
class Trial:
    program: Program
    target: dict
    options: dict
    numbers: str = "plain"
    seed: int = 0  # of the inputs
    is_on_device: bool = False  # it has the guards and the layouts that ttnn tensors get
    row_major: tuple = ()  # the places of the parameters that are so there

    def __repr__(self):
        inputs = f"{self.numbers} numbers of seed {self.seed}{', on the device' if self.is_on_device else ''}"
        inputs += f", with parameters {self.row_major} row-major" * bool(self.row_major)
        return f"{self.program.source}\ntarget = {self.target}\noptions = {self.options}\n# {inputs}\n"


def writers(kind, families=None):
    if not families:
        return _WRITERS[kind]
    known = [*_WRITERS[kind], *_AIMED.get(kind, [])]
    return [writer for writer in known if writer.__module__.rpartition(".")[2] in families]


def trial(random, kind, arch=None, families=None, is_seasoned=False):
    writer = random.choice(writers(kind, families))
    program, target, options = writer(random), {"kind": kind}, {}
    if kind == "tenstorrent":
        grid = random.choice([[1, 1], [2, 2], [2, 1]] + [[3, 2], [8, 8]] * (arch is None))
        target |= {"arch": arch or random.choice(["wormhole", "blackhole"]), "grid": grid}
        target |= program.machine
        options = dict(random.choice(_SETTINGS) for _ in range(random.choice([0, 0, 1, 2, 3]))) | program.options
    elif kind == "tinytpu":
        target |= random.choice([{}, {}, {"T": 8}, {"DMA_WORDS": 4}, {"mvoutrelu": True}])
    if writer is window_program and random.random() > 0.4:
        row_major = tuple(place for place in range(4) if arch is None and random.random() > 0.5)
        return Trial(program, target, options, is_on_device=True, row_major=row_major)
    if kind != "tenstorrent" or program.precision == "exact" or re.search(r"def (prepare|expected)", program.source):
        return Trial(program, target, options)
    is_bounded = writer is not cancelling_program  # its values stay near 1 if its inputs are plain
    numbers = random.choice(NUMBERS if is_bounded and not is_seasoned else NUMBERS[1:])
    if writer is decode_program and "offset" in numbers:
        numbers = "special"  # the exponential magnifies a gemm's error, and these scores would be near a million
    return Trial(program, target, options, numbers, random.randrange(1000), random.random() > 0.6)


def trials(kind, families=None):
    return strategies.randoms(use_true_random=False).map(lambda random: trial(random, kind, None, families))


def defined_by(source):
    name = f"<fuzz {hash(source):x}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope = {}
    exec(compile(source, name, "exec"), scope)
    return scope


def _results(kernel, trial, prepare, is_precise=False):
    """The output; and the inputs in their margins, since a kernel may write to those but not to these."""
    random, arrays, surrounded = np.random.default_rng(trial.seed), [], []
    for param in kernel.params[:-1]:
        dtype, is_float = numpy_dtype(str(param.dtype)), "float" in str(param.dtype)
        shape = [trial.program.dynamic_sizes.get(getattr(size, "name", None), size) for size in param.shape]
        numbers = random.uniform(-1, 1, shape) if is_float else random.integers(-128, 128, shape)
        surrounded.append(np.pad(numbers.ravel(), _MARGIN, constant_values=np.nan if is_float else 99).astype(dtype))
        arrays.append(surrounded[-1][_MARGIN:-_MARGIN].reshape(shape))
    prepare(*arrays)
    season(arrays, trial.numbers, random)
    if not is_precise:
        return [kernel(*arrays), *surrounded], arrays
    source = re.sub(r"b?float(16|32)", "float64", trial.program.source)
    precise = tilelang.compile(defined_by(source)["main"], [-1], target="reference")
    surrounded = [x.astype("d") if re.fullmatch(r"b?float(16|32)", x.dtype.name) else x for x in surrounded]
    arrays = [x[_MARGIN:-_MARGIN].reshape(array.shape) for x, array in zip(surrounded, arrays, strict=True)]
    return [precise(*arrays), *surrounded], arrays


def judge(trial, execution_backend=None):
    """Gives "agreed", "refused" or "ill-conditioned", and raises for anything else."""
    faulthandler.dump_traceback_later(HANG, exit=True, file=2)
    try:
        scope = defined_by(trial.program.source)
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                kernel = tilelang.compile(scope["main"], [-1], execution_backend, trial.target, options=trial.options)
        except tilelang.CompileError as refusal:
            if _EXPECTED.search(str(refusal)) and "<fuzz " in str(refusal):
                return "refused"
            raise
        reference = tilelang.compile(scope["main"], [-1], target="reference")
        how = trial, scope.get("prepare", lambda *_: None)
        try:
            if trial.is_on_device:
                guard_every_tensor(kernel, [p.name for n, p in enumerate(kernel.params) if n in trial.row_major])
            (found, _), (expected, inputs) = (_results(each, *how) for each in (kernel, reference))
        except ValueError as refusal:
            if "Its exact form" in str(refusal) and _EXPECTED.search(str(refusal)):
                return "refused"
            raise
        precise = _results(reference, *how, is_precise=True)[0] if trial.numbers != "plain" else []
    finally:
        faulthandler.cancel_dump_traceback_later()
    tolerance = TOLERANCES[trial.program.precision]
    if precise:
        triples = zip(found, expected, precise, strict=True)
        are_tested = [assert_same_class_and_value(ours, exact, tolerance, twin) for ours, exact, twin in triples]
        return "agreed" if all(are_tested) else "ill-conditioned"
    if "expected" in scope:
        twin = scope["expected"](*(x.astype("int64" if x.dtype.kind in "iu" else "d") for x in inputs))
        tolerance *= max(abs(twin).max(), 1)  # these kernels do not keep their values near 1
        np.testing.assert_allclose(expected[0].astype("d"), twin, 0, tolerance, equal_nan=False)
    for ours, exact in zip(found, expected, strict=True):
        np.testing.assert_allclose(ours.astype("d"), exact.astype("d"), 0, tolerance)
    is_finite = all(np.isfinite(x.astype("d")).all() for x in inputs)
    is_tensix = trial.target["kind"] == "tenstorrent"
    assert not (is_tensix and is_finite and has_run_exact_form(kernel)), "junk or padding has sounded the alarm"
    if is_tensix and is_finite:
        assert_steered_alike(kernel, inputs)
    return "agreed"
