"""What can be said of a launch's cycles without running the timing model."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ..machine import OPS, Build, Program
from ..machine.instructions import fetch_counts
from ..target import Settings
from .nest import Loop, Node, Op
from .task import Task

# From the stage numbers of the timing model, each rounded down.
_FETCH_CYCLES = 5
_FIRST_FETCH = 69
_STORE_CYCLES = 17 / 6  # for each row of a long run


def _overhead(span: int, build: Build) -> int:
    """Start-up, the copy of `span` DRAM rows on chip, and one row's way through the machine."""
    return 110 + 7 * (build.T - 1) + _staging(span, build)


def _staging(span: int, build: Build) -> int:
    return -(-span * build.WPR // build.DMA_WORDS)


def busy_cycles(program: Program) -> dict[str, int]:
    """The cycles for which each unit would run if it never had to wait for another."""
    header, build = program.header, program.build
    staging = _staging(max(header["a_span"], header["b_span"]), build)
    return {
        "sequencer": _FETCH_CYCLES * sum(fetch_counts(program.instructions)),
        "dma_ld": staging + header["dma_ld"],
        "spm": header["spm"],
        "vru": header["vru"],
        "array": header["mm_rows"],
        "accu": header["accu"],
        "dma_st": int(_STORE_CYCLES * header["dma_st"]),
    }


def _tally(body: Iterable[Node], build: Build, times: int, totals: Counter[str]) -> None:
    for node in body:
        if isinstance(node, Loop):
            _tally(node.body, build, times * node.trips, totals)
        elif isinstance(node, Op):
            totals["fetches"] += times
            mode = node.fields["mode"].base if "mode" in node.fields else 0
            for work in OPS[node.name].effects[mode].work:
                totals[work.unit] += times * work.iterations(node.rows, build.T)
            if work.unit == "dma_st":
                totals["rows that overflow the store queue"] += times * max(node.rows - build.QD, 0)


def _lead(body: Iterable[Node]) -> tuple[int, bool]:
    """The rows that are loaded before the first `mm`, and whether there is one."""
    rows = 0
    for node in body:
        if isinstance(node, Loop):
            inner, multiplies = _lead(node.body)
            rows += inner if multiplies else node.trips * max(inner, 2 * _FETCH_CYCLES if node.trips > 8 else 0)
            if multiplies:
                return rows, True
        elif isinstance(node, Op):
            if node.name == "mm":
                return rows, True
            rows += node.rows
    return rows, False


def bound_and_estimate(body: Sequence[Node], span: int, build: Build) -> tuple[int, float]:
    """Cycles that no unrolling of `body` can beat, and a guess at its cycles by which to order candidates."""
    totals: Counter[str] = Counter()
    _tally(body, build, 1, totals)
    overhead, stores = _overhead(span, build), int(_STORE_CYCLES * max(totals["dma_st"] - 6, 0))
    busiest = max(totals["accu"], totals["spm"], totals["vru"], stores)
    bound = max(overhead + busiest, _FIRST_FETCH + _FETCH_CYCLES * totals["fetches"])
    accumulator = totals["accu"] + (_STORE_CYCLES - 1) * totals["rows that overflow the store queue"]
    loads = sorted([accumulator + _lead(body)[0], totals["spm"], totals["vru"], _FETCH_CYCLES * totals["fetches"]])
    # Units that are nearly as busy as the busiest hold it up now and then.
    return bound, overhead + max(loads[-1], stores) + loads[-2] / 16


def lower_bound(task: Task, settings: Settings) -> int:
    """Cycles that no mapping of a task can beat, in the layout that the settings allow."""
    build, recipe = settings.build, task.recipe
    steps = sum(recipe.operands[product.weights].steps for product in recipe.products)
    vector_steps = sum(run.times * len(op.sources) for run in recipe.runs for op in run.ops)
    accumulator = task.rows * task.tiles * (steps + vector_steps + 3 * recipe.passes - 2)
    weights = recipe.operands[recipe.products[0].weights]
    weight_rows = build.T * weights.steps * (task.tiles if weights.by_column else 1)
    scratchpad = weight_rows + (build.T + 1) * steps * task.tiles
    weight_span = max(build.T, -(-weight_rows // build.WPR)) if settings.packs else build.T * weights.steps
    by_row = recipe.operands[recipe.products[0].activations].by_row
    span = max(weight_span, by_row * task.rows * -(-recipe.steps // build.WPR))
    return _overhead(span, build) + max(accumulator, scratchpad)
