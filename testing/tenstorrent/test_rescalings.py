"""Trips of an online softmax merge, however it is spelled, and those of a loop that only looks like one do not."""

from dataclasses import replace

import numpy as np
import pytest

import tilelang
from tilelang.ir import nodes, tile
from tilelang_backends.tenstorrent.passes.blocks import merge_rescalings
from tilelang_backends.tenstorrent.passes.blocks.rescaling import RescalingLoop

from ..compare import SIXTEEN_BIT, assert_close
from ..fuzz.rescalings import FLAWS, GUARDS, MAXIMA, Spelling, scan_source
from ..fuzz.trials import defined_by
from .resident import has_run_exact_form

ONE_CORE = {"kind": "tenstorrent", "grid": (1, 1)}


def compiled(spelling, target=ONE_CORE, **how):
    return tilelang.compile(defined_by(spelling.source())["main"], [-2, -1], target=target, **how)


def inputs_of(spelling, length=None):
    random, dtype = np.random.default_rng(0), spelling.dtype
    q, k, v = (
        random.normal(size=(spelling.heads, n, 32)).astype(dtype) for n in (spelling.queries, *[spelling.keys] * 2)
    )
    return [q, k, v, np.full(spelling.heads, spelling.keys if length is None else length, "int32")]


def in_numpy(spelling, q, k, v, lengths):
    q, k, v = (x.astype("d")[:, : None if x is q else lengths[0]] for x in (q, k, v))
    behind = np.arange(q.shape[1])[:, None] - np.arange(k.shape[1])
    seen = {"causal": behind >= 0, "window": (behind >= 0) & (behind < 70)}.get(spelling.bound, True)
    base = np.log(2) if spelling.function == "exp2" else 1
    weights = np.exp(np.where(seen, q @ k.transpose(0, 2, 1) * 0.75 * base, -np.inf))
    return weights @ v / (weights.sum(-1, keepdims=True) + spelling.has_sink * np.exp(0.5 * base))


def merges(spelling, monkeypatch):
    """It stops the compiler once that is known."""
    find, found = merge_rescalings.rescaling_loops, []

    def stop(*arguments):
        found.extend(find(*arguments))
        raise ValueError("far enough")

    monkeypatch.setattr(merge_rescalings, "rescaling_loops", stop)
    with pytest.raises(ValueError, match="far enough"):
        compiled(spelling, options={"resize_blocks": False})
    return bool(found)


@pytest.fixture
def trips(monkeypatch):
    """The rows and the keys of each merged trip."""
    seen, merged = [], RescalingLoop.merged

    def spy(loop, count):
        new = merged(loop, count)
        seen.append(nodes.static_shape([op.a for op in tile.ops_in(new) if isinstance(op, tile.Gemm)][-1]))
        return new

    monkeypatch.setattr(RescalingLoop, "merged", spy)
    return seen


SPELLINGS = [
    *(Spelling(maximum=each, function="exp", is_factored=True, mask="after") for each in MAXIMA),
    *(Spelling(guard=each, bound="window", queries=128, has_sink=True) for each in GUARDS),
    Spelling(maximum="scaled", guard="carried", function="exp"),
    Spelling(maximum="local", is_normalised=True),
    Spelling(sums_rounded=True, flaw="seen peak", guard="shift"),
]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_it_is_proved(spelling, monkeypatch):
    assert merges(spelling, monkeypatch)


@pytest.mark.parametrize("flaw", FLAWS)
def test_a_flawed_loop_is_not(flaw, monkeypatch):
    assert not merges(Spelling(flaw=flaw, guard="carried" if flaw == "seen peak" else None), monkeypatch)


@pytest.mark.parametrize(
    "spelling",
    [
        Spelling(keys=200, is_normalised=True, dtype="bfloat16"),
        Spelling(guard="carried", bound="window", queries=192, keys=192, has_sink=True),
    ],
)
def test_merged_trips_are_right(spelling, trips):
    inputs = inputs_of(spelling)
    assert_close(compiled(spelling)(*inputs)[1].astype("d"), in_numpy(spelling, *inputs), SIXTEEN_BIT)
    assert trips[0][1] > 32


def test_causal_blocks_grow_with_their_trips(trips):
    spelling = Spelling(bound="causal", queries=500, keys=500)
    inputs = inputs_of(spelling)
    assert_close(compiled(spelling)(*inputs)[1].astype("d"), in_numpy(spelling, *inputs), SIXTEEN_BIT)
    assert min(trips[0]) > 32


def test_a_last_trip_ignores_what_the_author_does_not_read(trips):
    """A finite mask leaves a row that sees no key with the mean of those that were visited."""
    spelling = Spelling(bound="length", mask="finite", keys=512)
    kernel, reference = compiled(spelling), compiled(spelling, "reference")
    assert trips[0][1] > 32
    for length in (1, 150, 512):
        inputs = inputs_of(spelling, length)
        assert_close(kernel(*inputs)[1].astype("d"), in_numpy(spelling, *inputs), SIXTEEN_BIT)
    q, k, v, lengths = inputs_of(spelling, 150)
    k[:, 160:], v[:, 160:], q[0, 3, 0] = np.nan, np.nan, np.nan
    found, expected = kernel(q, k, v, lengths)[1].astype("d"), reference(q, k, v, lengths)[1].astype("d")
    assert np.isnan(expected).any(-1).sum() == 1
    np.testing.assert_allclose(found, expected, 0, 0.02)


@pytest.mark.parametrize(
    "spelling",
    [
        Spelling(bound="window", queries=192, keys=192, block=(64, 32)),
        Spelling(bound="causal", maximum="local", queries=128, block=(64, 32)),
    ],
)
def test_a_wholly_hidden_trip_with_no_guard_gives_nan_as_in_the_reference(spelling):
    inputs = inputs_of(spelling)
    found, expected = (compiled(spelling, target)(*inputs)[1].astype("d") for target in (ONE_CORE, "reference"))
    assert 0 < np.isnan(expected).mean() < 1
    np.testing.assert_allclose(found, expected, 0, 0.02)


@pytest.mark.parametrize("bound", ["causal", "length"])
def test_a_mask_of_the_last_keys_needs_no_guard_to_merge(bound, monkeypatch):
    assert merges(Spelling(bound=bound, queries=128), monkeypatch)


def scan_inputs(length, rate):
    """What lies above the diagonal of the weights is junk."""
    random = np.random.default_rng(0)
    w, x = random.normal(size=(2, length, length)), random.normal(size=(2, length, 32))
    decay = np.cumsum(-rate * random.random((2, length)), -1)
    return [each.astype("bfloat16") for each in (np.where(np.tri(length), w, np.nan), decay, x)]


def scan_in_numpy(w, decay, x):
    w, decay, seen = w.astype("d"), decay.astype("d"), np.tri(w.shape[-1], dtype=bool)
    return np.where(seen, w * np.exp(np.where(seen, decay[:, :, None] - decay[:, None, :], 0)), 0) @ x / 16


def test_a_scans_triangle_becomes_one_block(trips):
    kernel = tilelang.compile(defined_by(scan_source(120, dtype="bfloat16"))["main"], [-1], target=ONE_CORE)
    assert trips == [(128, 128)] and "if (!(" in kernel.get_kernel_source()
    for rate in (0.02, 8):  # the second overflows above the diagonal
        inputs = scan_inputs(120, rate)
        assert_close(kernel(*inputs).astype("d"), scan_in_numpy(*inputs), SIXTEEN_BIT)
        assert not has_run_exact_form(kernel)


@pytest.mark.parametrize("flaw", [{"hidden": 1}, {"seen": "j + t * n <= i + bx * n + 1"}])
def test_a_scan_whose_mask_shows_later_trips_stays(flaw, trips):
    tilelang.compile(defined_by(scan_source(**flaw))["main"], [-1], target=ONE_CORE)
    assert not trips


def test_the_option_keeps_the_authors_trips(trips):
    compiled(replace(Spelling(), bound="causal", queries=128), options={"merge_trips": False})
    assert not trips
