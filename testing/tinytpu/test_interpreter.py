import numpy as np
import pytest

from tilelang_backends.tinytpu.machine import Build, MalformedImage, assemble, instruction, run_image

from .programs import after_gemm, baseline, loop, mvout, product, random_program, random_regions, two_pass


def run_row_by_row(program, a, b, c):
    """The meaning of each instruction, in Python integers. Reading a row that was never written raises."""
    lanes = program.build.T
    c, spad, vr, ar = c.copy(), {}, {}, {}

    def add(*rows):
        return [(sum(column) + 2**31) % 2**32 - 2**31 for column in zip(*rows, strict=True)]

    def relu(row):
        return [max(value, 0) for value in row]

    for executed in program.stream:
        f0, f1, f2, f3 = executed.fields.values()
        word = slice(f2 * lanes, (f2 + 1) * lanes)
        for r in range(executed.nr):
            match executed.op.code:
                case 1:
                    (spad, vr)[f0 // 2][f3 + r] = (a, b)[f0 % 2][f1 + r, word].tolist()
                case 3:
                    vr[f0 + r] = spad[f1 + r]
                case 4:
                    products = [[vr[f0 + r][i] * weight for weight in spad[f3 + i]] for i in range(lanes)]
                    ar[f1 + r] = add(*products, ar[f1 + r] if f2 else [0] * lanes)
                case 5:
                    ar[f0 + r] = add(ar[f1 + r], ar[f2 + r])
                case 6:
                    ar[f0 + r] = relu(ar[f1 + r])
                case 7:
                    c[f1 + r, word] = [min(max(value, -128), 127) for value in ar[f0 + r]]
                case 10:
                    ar[f0 + r] = relu(add(ar[f1 + r], ar[f2 + r]))
    return c


def assert_agrees(program, regions):
    result = run_image(program.words, program.build, *regions)
    np.testing.assert_array_equal(result, run_row_by_row(program, *regions))


@pytest.mark.parametrize("build", [Build(MAXDIM=16), Build(T=5, MAXDIM=20), Build(T=8, MAXDIM=32)])
def test_random_programs(build):
    for seed in range(25):
        assert_agrees(random_program(build, seed), random_regions(build, seed, bound=4 if seed % 5 else 128))


@pytest.mark.parametrize("op", ["vadd", "vaddrelu"])
@pytest.mark.parametrize(("d", "s1", "s2"), [(4, 0, 0), (5, 2, 0), (6, 8, 1), (0, 3, 5), (3, 3, 3)])
def test_overlapping_rows_run_in_order(op, d, s1, s2):
    program = assemble([*product(32), instruction(op, 21, d=d, s1=s1, s2=s2), mvout(32)], Build())
    assert_agrees(program, random_regions(Build(), bound=3))


@pytest.mark.parametrize(("op", "stored"), [("vadd", -128), ("vaddrelu", 0)])
@pytest.mark.parametrize("doublings", [28, 29])
def test_sums_wrap_before_relu_and_clamp(op, stored, doublings):
    ones = np.ones((64, 64), np.int8)
    double = instruction(op, 4, d=0, s1=0, s2=0)
    program = assemble([*product(4), *loop(doublings, double), mvout(4)], Build())
    result = run_image(program.words, Build(), ones, ones, ones)
    assert (result[:4, :4] == (stored if 4 << doublings == 1 << 31 else 127)).all()


@pytest.mark.parametrize("generator", [baseline, two_pass])
@pytest.mark.parametrize(
    ("build", "m", "k", "n", "relu"),
    [(Build(), 8, 4, 4, False), (Build(), 64, 64, 64, True), (Build(T=8, MAXDIM=48), 10, 40, 16, False)],
)
def test_gemm_writes_only_its_result(generator, build, m, k, n, relu):
    a, b, c = regions = random_regions(build, bound=6)
    before = regions.copy()
    result = run_image(generator(build, m, k, n, relu).words, build, a, b, c)
    np.testing.assert_array_equal(result, after_gemm(c, a[:m, :k], b[:k, :n], relu))
    np.testing.assert_array_equal(regions, before)


def test_refuses_bad_regions_and_images():
    words = baseline(Build(), 4, 4, 4).words
    a, b, c = random_regions(Build())
    with pytest.raises(ValueError, match="region B must be int8"):
        run_image(words, Build(), a, b.astype(np.int32), c)
    with pytest.raises(ValueError, match=r"region C must be int8 of shape \(64, 64\)"):
        run_image(words, Build(), a, b, c[:4])
    with pytest.raises(TypeError, match="region A must be a NumPy array"):
        run_image(words, Build(), a.tolist(), b, c)
    with pytest.raises(MalformedImage, match="header word 1"):
        run_image([words[0], 0, *words[2:]], Build(), a, b, c)
