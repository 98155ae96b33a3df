"""`kernel.check`, and `tilelang doctor`."""

import dataclasses
import linecache

import numpy as np
import pytest

import tilelang
import tilelang.language as T
from tilelang.cli.main import main
from tilelang.ir import nodes, ops
from tilelang.targets import resolve as targets
from tilelang_backends.tenstorrent import doctor

from .. import kernels
from ..compare import random_inputs


def blamed(kernel, *inputs, **keywords):
    with pytest.raises(tilelang.MismatchError) as caught:
        kernel.check(*inputs, **keywords)
    return linecache.getline(caught.value.file, caught.value.line).strip(), str(caught.value)


@pytest.fixture
def plant(monkeypatch):
    """Makes the reference's twin, "faulty", whose one pass rewrites every call with the given function."""

    def install(change):
        @nodes.function_pass
        def spoil(func, _mod):
            return nodes.with_body(func, nodes.rewrite(func.body, nodes.Call, change))

        twin = {"kind": "faulty", "names": {"faulty": {}}, "describe": lambda _: {}, "pipeline": [spoil]}
        faulty = dataclasses.replace(targets.find_backend("reference"), **twin)
        monkeypatch.setattr(targets, "_built_in_backends", [*targets._built_in_backends, faulty])

    return install


@pytest.mark.parametrize("target", ["cpu", "wormhole"])
def test_agreement_leaves_the_inputs_alone(target):
    kernel = tilelang.compile(kernels.softmax(40, 44), target=target)
    x, y = random_inputs(kernel)
    before = y.copy()
    agreement = kernel.check(x, y)
    assert agreement.errors["Y"] <= agreement.tolerance == 0.02 and "agrees" in str(agreement)
    np.testing.assert_array_equal(y, before)


def test_the_first_wrong_op_is_first_in_time_and_not_in_the_text(plant):
    def halve_exp(call):
        return call * 0.5 if nodes.op_name(call) == "tirx.exp" else call

    @T.prim_func
    def recur(X: T.Tensor((8, 4), "float32"), Y: T.Tensor((8, 4), "float32"), trips: T.int32):
        with T.Kernel(2) as b:
            state, other = T.alloc_fragment((4, 4), "float32"), T.alloc_fragment((4, 4), "float32")
            T.copy(X[b * 4, 0], state)
            for k in T.serial(trips):
                T.copy(state, other)
                for i, j in T.Parallel(4, 4):
                    state[i, j] = T.if_then_else(b == 1 and k == 2, T.exp(other[i, j]), other[i, j])
            T.copy(state, Y[b * 4, 0])

    plant(halve_exp)
    kernel, x = tilelang.compile(recur, [1], target="faulty"), np.zeros((8, 4), "float32")
    assert kernel.check(x, 2).errors == {"Y": 0}
    line, message = blamed(kernel, x, 5)
    assert (
        line.startswith("state[i, j] = ") and "16 of 32 elements" in message and "Y[4, 0] is 0.5, and 1.0 " in message
    )
    assert "With b = 1, k = 2, i = 0, j = 0, the value is 0.5, and 1.0 on the reference" in message


def test_integers_must_be_equal(plant):
    def transpose(call):
        is_gemm = nodes.op_name(call) == ops.GEMM.name
        flip = {name: not value for name, value in nodes.plain(call.attrs).items() if "transpose" in name}
        return nodes.call(ops.GEMM.name, call.args, **nodes.plain(call.attrs) | flip) if is_gemm else call

    plant(transpose)
    kernel = tilelang.compile(kernels.gemm(8, 8, 8, (4, 4, 4), "int8", accum="int32"), [-1], target="faulty")
    line, message = blamed(kernel, *np.random.default_rng(0).integers(-3, 4, (2, 8, 8), np.int8), tolerance=100)
    assert line.startswith("T.gemm(") and "none is allowed" in message


def test_it_finds_where_tenstorrent_loses_precision():
    func = kernels.gemm(64, 64, 64, dtype="float32")
    kernel = tilelang.compile(func, [-1], target="wormhole", options={"math_fidelity": "LoFi"})
    inputs = random_inputs(kernel)
    line, message = blamed(kernel, *inputs)
    assert line.startswith("T.gemm(") and "the gemm into C_local" in message and "k = 0" in message
    tilelang.compile(func, [-1], target="wormhole").check(*inputs)


def test_it_finds_a_sum_that_was_never_cleared():
    @T.prim_func
    def total(X: T.Tensor((4, 4), "float32"), Y: T.Tensor((4, 4), "float32")):
        with T.Kernel(1):
            x, acc = T.alloc_shared((4, 4), "float32"), T.alloc_fragment((4, 4), "float32")
            T.copy(X, x)
            T.gemm(x, x, acc)
            T.copy(acc, Y)

    line, message = blamed(tilelang.compile(total, [1], target="cpu"), np.ones((4, 4), "float32"))
    assert line == "T.gemm(x, x, acc)" and "T.clear" in message


@pytest.fixture
def machine(tmp_path, monkeypatch):
    monkeypatch.setattr(doctor, "_CARDS", tmp_path / "cards")
    monkeypatch.setattr(doctor, "_SYSTEM_SFPI", tmp_path / "sfpi")
    for name in ("TT_METAL_RUNTIME_ROOT", "TT_METAL_SIMULATOR", "TILELANG_DEFAULT_TARGET"):
        monkeypatch.delenv(name, raising=False)
    return tmp_path


def test_the_doctor_says_what_to_do_about_each_gap(machine, monkeypatch, capsys):
    monkeypatch.setattr(doctor.importlib.util, "find_spec", lambda _name: None)
    gaps = [finding for finding in doctor.diagnose() if finding.state != "ok"]
    assert [gap.subject for gap in gaps] == ["ttnn", "SFPI", "TT-Metal simulator", "card"]
    assert all(gap.state == "missing" and gap.remedy for gap in gaps)
    assert main(["doctor"]) == 0 and "pip install ttnn==0.81.1" in capsys.readouterr().out


@pytest.mark.parametrize(("version", "state"), [("0.81.1", "ok"), ("0.80.0", "wrong")])
def test_the_doctor_finds_a_whole_stack(machine, monkeypatch, version, state):
    files = {
        "ttnn/__init__.py": "raise AssertionError('the doctor must not import this')",
        f"ttnn-{version}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: ttnn\nVersion: {version}\n",
        "ttnn/runtime/sfpi/compiler/bin/riscv-tt-elf-g++": "#!/bin/sh\necho g++ 7.89\n",
        "cards/0": "",
    }
    for name, text in files.items():
        (machine / name).parent.mkdir(parents=True, exist_ok=True)
        (machine / name).write_text(text)
        (machine / name).chmod(0o755)
    monkeypatch.syspath_prepend(machine)
    monkeypatch.setenv("TT_METAL_SIMULATOR", str(machine / "absent"))
    found = {finding.subject: finding for finding in doctor.diagnose()}
    states = [found[subject].state for subject in ("ttnn", "SFPI", "TT-Metal simulator", "card")]
    assert states == [state, "ok", "wrong", "ok"] and found["SFPI"].detail.startswith("g++ 7.89")
