"""The direct call and `torch.compile`, on targets with floats."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tilelang
from tilelang.pytorch import UnsupportedModel, compile
from tilelang.pytorch.capture.calls import flatten
from tilelang.pytorch.capture.captured import Captured
from tilelang.pytorch.capture.read_graph import GraphReader
from tilelang.pytorch.planner.float_layers import lower_floats
from tilelang.pytorch.planner.kernels import compile_kernels
from tilelang.pytorch.runtime.program import Program
from tilelang.targets.device import Memory
from tilelang.targets.resolve import resolve_target

from .support import TENSIX, assert_same, integers, random, with_integer_weights


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.third = (nn.Linear(8, 8) for _ in range(3))

    def forward(self, x, *, gain=1.0):
        shared = self.first(x)
        y = self.second(F.gelu(shared))
        y += shared
        return {"sum": F.relu_(y), "gated": self.third(x) * torch.sigmoid(shared) * gain, "none": None}


def test_only_a_sole_reader_is_fused():
    model, x = Branches().eval(), random(2, 3, 8)
    compiled = compile(model, {"x": x, "gain": 2.0}, target=TENSIX)
    assert [(layer.module, layer.ops, layer.reads) for layer in compiled.layers] == [
        ("first", ("linear",), ("x",)),
        ("", ("gelu",), ("linear",)),
        ("second", ("linear", "add", "relu"), ("gelu", "linear")),
        ("third", ("linear", "sigmoid", "mul", "mul"), ("x", "linear")),
    ]
    assert_same(compiled(gain=2.0, x=x), model(x, gain=2.0), 0.005)


def test_fusion_sees_through_views():
    weight, bias, x = random(8, 8), random(8), random(2, 3, 8)

    def model(x):
        for _ in range(2):
            x = x.exp().tanh()
            x = x + torch.addmm(bias, x.view(-1, 8), weight).view(x.shape).relu()
        return x

    compiled = compile(model, x, target="reference")
    assert [layer.ops for layer in compiled.layers][1][:3] == ("addmm", "relu", "add")
    assert_same(compiled(x), model(x), 1e-5)


def test_the_kernels_that_are_planned_for_ttnn_tensors():
    weight = random(117, 4)

    def model(x):
        y = x.exp()
        return torch.cat([y[..., 3:], y, x], -1) @ weight, torch.cat([y[:, 1:9:2], y], 1), torch.cat([y, y])

    x = random(2, 33, 40)
    leaves, structure = flatten([x], {})
    outputs, _ = lower_floats(GraphReader(Captured(model, leaves, structure, ()), leaves, {}).outputs, tile=32)
    kernels, refused = compile_kernels(outputs, resolve_target(TENSIX), None, None)
    names = [node.op.plan.kernel.__name__ for node in kernels]
    assert not refused and (names.count("concatenate"), names.count("strided_slice")) == (3, 2)
    assert_same(tuple(map(torch.from_numpy, Program(outputs, kernels, Memory())([x.numpy()]))), model(x), 0.005)


def test_a_refusal_gives_the_line_of_the_model():
    with pytest.raises(UnsupportedModel, match=r"gelu \(gelu\): .*\n    at .*test_compile\.py:\d+"):
        compile(with_integer_weights(Branches()), integers(3, 8), target="tinytpu", options="--tpu-mapping baseline")


def test_new_shapes_values_and_weights_are_followed():
    model, x = Branches().eval(), random(3, 8)
    compiled = compile(model, x, target="reference")
    for change in (
        lambda: None,
        lambda: model.first.weight.data.mul_(2),
        lambda: model.load_state_dict(Branches().state_dict()),
    ):
        change()
        assert_same(compiled(x), model(x), 1e-5)
    assert_same(compiled(x[:1], gain=3.0), model(x[:1], gain=3.0), 1e-5)


def test_one_tensor_given_twice_is_still_two_inputs():
    x, y = random(2, 3), random(2, 3) + 1
    assert_same(compile(lambda a, b: a - 2 * b, (x, x), target="reference")(x, y), x - 2 * y, 1e-6)


def test_sixteen_bits_on_tenstorrent():
    model, x = nn.Sequential(nn.LayerNorm(40), nn.Linear(40, 8), nn.SiLU()).bfloat16().eval(), random(5, 40).bfloat16()
    assert_same(compile(model, x, target=TENSIX)(x), model(x), 0.02)


def test_embeddings_check_their_indices_and_int64_is_never_cut():
    table, ids = nn.Embedding(50, 40).eval(), torch.tensor([[3, 49, 0]])
    compiled = compile(table, ids, target=TENSIX)
    assert_same(compiled(ids), table(ids))
    with pytest.raises(IndexError, match="has 50 rows, and is given the index 50"):
        compiled(ids + 1)
    squared = compile(lambda x: x * x, ids, target="reference")
    assert_same(squared(ids), ids * ids)
    with pytest.raises(ValueError, match="x holds 49000, but the device's integers have 32 bits"):
        squared(ids * 1000)


def awkward(x):
    y = torch.cumprod(x.exp(), 1) * 2
    return torch.cummin(y + torch.randint_like(x, 1), 1).values.tanh()


def test_every_refusal_comes_at_once_and_torch_runs_them_only_if_asked():
    x = random(3, 4)
    with pytest.raises(UnsupportedModel, match=r"(?s)3 nodes of awkward.*fallback=True") as caught:
        compile(awkward, x, target=TENSIX)
    assert [(each.node, each.op) for each in caught.value.refusals] == [
        (name, name) for name in ("cumprod", "randint_like", "cummin")
    ]
    assert "random numbers" in caught.value.refusals[1].reason
    compiled = compile(awkward, x, target=TENSIX, fallback=True)
    assert_same(compiled(x), awkward(x), 1e-5)
    assert [layer.where for layer in compiled.layers] == ["device", "torch", "torch", "device", "torch", "device"]
    assert [row["node"] for row in compiled.report().tables["Run in torch"]] == ["cumprod", "randint_like", "cummin"]


def test_what_the_backend_refuses_is_blamed_on_its_own_node():
    model = nn.Sequential(nn.ReLU(), nn.Linear(4, 4), nn.ReLU())
    with pytest.raises(UnsupportedModel) as caught:
        compile(model, random(3, 4), target=TENSIX | {"l1_bytes": 11_000})  # two tiles fit, and three do not
    (refusal,) = caught.value.refusals
    assert (refusal.op, refusal.module) == ("linear", "1") and "L1" in refusal.reason


@pytest.mark.parametrize(
    ("model", "keywords", "error", "message"),
    [
        (lambda x: x if x.sum() > 0 else -x, {}, tilelang.CompileError, "cannot capture the model"),
        (lambda x: x[x > 0], {"fallback": True}, tilelang.CompileError, "depends on a tensor's contents"),
        (lambda x: x.T.as_strided((2, 2), (1, 2)), {"fallback": True}, tilelang.CompileError, "memory behind a view"),
        (torch.exp, {"options": {"fidelity": 1}}, tilelang.CompileError, "no option 'fidelity'"),
        (torch.exp, {"calibration": []}, ValueError, "quantize=True"),
        (torch.exp, {"fallback": "no"}, TypeError, "True or False"),
        ("model.pt", {}, TypeError, "must be a torch.nn.Module"),
    ],
)
def test_bad_models_and_settings(model, keywords, error, message):
    with pytest.raises(error, match=message):
        compile(model, random(3, 4), target=TENSIX, **keywords)


def test_torch_compile_finds_the_backend():
    model, reports = with_integer_weights(nn.Sequential(nn.Linear(16, 16, bias=False), nn.ReLU())), []
    options = {"target": "tinytpu", "mapping": "baseline", "report": reports.append}
    compiled = torch.compile(model, backend="tilelang", options=options)
    for rows in 4, 4, 8, 12:  # torch makes the size symbolic once it has changed
        assert_same(compiled(integers(rows, 16)), model(integers(rows, 16)))
    assert len(reports) == 3 and reports[0].cycles == 584 and reports[0].tables["Layers"][0]["module"] == "0"
    with torch.no_grad():
        model[0].weight.neg_()
    assert_same(compiled(integers(4, 16)), model(integers(4, 16)))
    with pytest.raises(UnsupportedModel, match="sigmoid"):
        torch.compile(lambda x: x.sigmoid(), backend="tilelang", options={"target": "tinytpu"})(integers(4, 4))
    with pytest.raises(tilelang.CompileError, match="did you mean 'mapping'"):
        torch.compile(lambda x: x + 1, backend="tilelang", options={"target": "tinytpu", "maping": 1})(integers(4, 4))
