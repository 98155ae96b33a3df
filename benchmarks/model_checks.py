"""Times what a warm call of a compiled model spends on proving that the model has not changed.

usage: python benchmarks/model_checks.py

Each figure is the least of many calls, in milliseconds. The whole call is on the CPU target.
"""

import timeit

import torch
from rich.console import Console
from torch import nn

import tilelang.pytorch
from tilelang.pytorch.capture.calls import flatten
from tilelang.report.report import rich_table


def encoder():
    layer = nn.TransformerEncoderLayer(384, 12, 1536, batch_first=True)
    return nn.TransformerEncoder(layer, 6).eval(), torch.randn(1, 32, 384)


def with_weights_in_numpy(model, x):
    """Memory that torch does not own, like that of a mapped file."""
    state = {name: torch.from_numpy(each.numpy().copy()) for name, each in model.state_dict().items()}
    model.load_state_dict(state, assign=True)
    return model, x


MODELS = {
    "MLP": lambda: (nn.Sequential(nn.Linear(256, 256), nn.ReLU(), nn.Linear(256, 256)), torch.randn(32, 256)),
    "encoder": encoder,
    "encoder, weights in NumPy": lambda: with_weights_in_numpy(*encoder()),
}


def milliseconds(function):
    return round(1000 * min(timeit.repeat(function, number=1, repeat=40)), 2)


def measure(name):
    model, x = MODELS[name]()
    compiled, call = tilelang.pytorch.compile(model, x, target="cpu"), flatten([x], {})
    with torch.no_grad():
        times = {"check": milliseconds(lambda: compiled._variant(*call)), "call": milliseconds(lambda: compiled(x))}
    megabytes = round(sum(each.nbytes for each in model.parameters()) / 1e6, 1)
    return {"model": name, "MB of weights": megabytes, **times, "call, gradients on": milliseconds(lambda: compiled(x))}


if __name__ == "__main__":
    Console().print(rich_table("Milliseconds (measured)", list(map(measure, MODELS))))
