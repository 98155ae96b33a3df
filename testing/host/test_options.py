import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import tilelang
from tilelang import CompileError
from tilelang.cli.main import main
from tilelang.host.options import VARIABLE, effective_options
from tilelang.targets.resolve import resolve_target

from .kernels import scale

X = np.ones((4, 6), "float32")


@pytest.fixture(autouse=True)
def command_line(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["my_kernel.py"])
    monkeypatch.delenv(VARIABLE, raising=False)


def options_of(target, given=None):
    return effective_options(resolve_target(target).backend, given)


def unroll(kernel):
    """As the backend saw it."""
    seen = int(kernel.get_kernel_source().split()[1])
    assert kernel.options["unroll"] == seen
    return seen


def test_each_source_overrides_those_before_it(toy, monkeypatch):
    assert unroll(tilelang.jit(scale, target="toy")()) == 1
    function = tilelang.jit(scale, target="toy", options={"unroll": 2})
    assert unroll(function()) == 2
    assert unroll(function(options="--toy-unroll 3")) == unroll(function.compile(options={"unroll": 3})) == 3
    assert unroll(function()) == unroll(function(options={})) == 2
    monkeypatch.setenv(VARIABLE, "--toy-unroll=4")
    assert unroll(function()) == unroll(function(options="--toy-unroll 3")) == 4
    sys.argv += ["--toy-unroll", "5"]
    assert unroll(function()) == unroll(tilelang.compile(scale(), target="toy", options={"unroll": 2})) == 5


def test_unmentioned_options_fall_through(monkeypatch):
    monkeypatch.setenv(VARIABLE, "--ttl-math-fidelity LoFi")
    sys.argv += ["--no-ttl-fp32-dest-acc-en"]
    options = options_of("wormhole", {"maximize_dst": False, "math_fidelity": "HiFi2"})
    assert [options[name] for name in ("maximize_dst", "math_fidelity", "fp32_dest_acc_en")] == [False, "LoFi", False]


def test_a_kernels_call_takes_options_for_that_call_alone(toy):
    kernel = tilelang.compile(scale(), -1, target="toy", options={"unroll": 2})
    for options in ("--toy-unroll 3", None, {"unroll": 3}):
        assert kernel(X, 3, options=options).tolist() == (X * 3).tolist()
    assert [executable.source() for executable in toy.ran] == ["2 3 None", "2 2 None", "2 3 None"]
    assert toy.ran[0] is toy.ran[2]


def test_a_function_keeps_its_own_parameter_named_options(toy):
    function = tilelang.jit(lambda options: scale(options), target="toy")
    assert function(options=(2, 3)).params[0].shape == (2, 3)


def test_the_environment_serves_every_target(monkeypatch):
    monkeypatch.setenv(VARIABLE, "--tpu-layout standard --ttl-math-fidelity HiFi2")
    assert options_of("tinytpu")["layout"] == "standard"
    assert options_of("wormhole")["math_fidelity"] == "HiFi2"
    assert options_of("reference") == {}
    for mistake in ("--tpu-layuot standard", "--fast"):
        monkeypatch.setenv(VARIABLE, mistake)
        with pytest.raises(CompileError, match=f"{VARIABLE}: this target has no flag"):
            options_of("wormhole")


def test_the_programs_own_arguments_are_left_alone():
    before = options_of("wormhole")
    sys.argv += ["--m", "64", "--tpu-layout", "standard", "--ttl-seconds", "5", "--", "--no-ttl-maximize-dst"]
    arguments = list(sys.argv)
    with pytest.warns(UserWarning, match="--ttl-seconds is not an option"):
        assert options_of("wormhole") == before
    assert sys.argv == arguments
    sys.argv[1] = "--no-ttl-maximise-dst"
    with pytest.raises(CompileError, match=r"(?s)on the command line.*did you mean '--no-ttl-maximize-dst'"):
        options_of("wormhole")


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"maximise_dst": False}, "did you mean 'maximize_dst'?"),
        ({"math_fidelity": "hifi2"}, "did you mean 'HiFi2'?"),
        ({"maximize_dst": 1}, "give True or False"),
        ("--ttl-math-fidelity --no-ttl-maximize-dst", "needs a value"),
        ("--tpu-layout standard", "no flag '--tpu-layout'"),
        ("--no-ttl-auto-sync-user-dfbs", "no hand-written queue operations"),
        ("--ttl-fabric-mux", "several chips"),
        ({"num_outs": 2}, "`out_idx`"),
    ],
)
def test_refusals(given, message):
    with pytest.raises(CompileError, match=re.escape(message)):
        options_of("wormhole", given)


def test_an_integer_has_a_least_value(toy):
    assert options_of("toy", {"unroll": np.int64(1)}) == {"unroll": 1}
    for given in ("--toy-unroll 0", "--toy-unroll -1", "--toy-unroll many", {"unroll": True}):
        with pytest.raises(CompileError, match="give an integer, 1 or more"):
            options_of("toy", given)


def test_another_compilers_keywords_are_explained():
    with pytest.raises(TypeError, match=re.escape("Write options={'math_fidelity': 'HiFi2'}")):
        tilelang.jit(math_fidelity="HiFi2")
    with pytest.raises(TypeError, match="the target's `grid`"):
        tilelang.compile(scale(), grid=(2, 2))


def test_help_is_answered_before_the_program_runs():
    program = "import tilelang; print('ran')"
    done = subprocess.run([sys.executable, "-c", program, "--ttl-help"], capture_output=True, text=True, check=True)
    assert "ran" not in done.stdout.split()
    assert all(option.flag("ttl") in done.stdout for option in resolve_target("wormhole").backend.options)


def test_the_reference_page_is_up_to_date(tmp_path):
    assert main(["options", "--page", str(tmp_path / "options.md")]) == 0
    page = Path(__file__).parents[2] / "docs" / "options.md"
    assert page.read_text() == (tmp_path / "options.md").read_text(), "run `tilelang options --page docs/options.md`"


def test_the_hint_for_a_serial_cpu_is_an_option():
    serial = {tilelang.PassConfigKey.TL_CPU_PARALLEL: False}
    assert tilelang.compile(scale(), target="cpu", pass_configs=serial).options["num_threads"] == 1
    assert tilelang.compile(scale(), target="reference", pass_configs=serial).options == {}
