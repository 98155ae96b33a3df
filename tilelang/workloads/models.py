"""The suite's models, in plain PyTorch. The five MLPs have the shapes of those in github.com/sunwookim028/allo."""

from collections.abc import Callable
from itertools import pairwise

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

_REACH = 8  # integer weights and inputs lie in [-8, 8)


def mlp(*widths: int) -> nn.Module:
    layers = [each for pair in pairwise(widths) for each in (nn.Linear(*pair, bias=False), nn.ReLU())]
    return nn.Sequential(*layers[:-1])


class FanOut(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem, self.left, self.right = nn.Linear(16, 16), nn.Linear(16, 16), nn.Linear(16, 8, bias=False)

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        shared = F.relu(self.stem(x))
        return F.relu(self.left(shared) + shared), self.right(shared)


def cnn() -> nn.Module:
    first = nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)
    return nn.Sequential(*first, nn.Conv2d(8, 8, 3), nn.ReLU(), nn.Flatten(), nn.Linear(32, 10))


class TransformerBlock(nn.Module):
    def __init__(self, width: int = 64, heads: int = 2) -> None:
        super().__init__()
        self.heads = heads
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.key, self.value, self.mix = (nn.Linear(width, width) for _ in range(4))
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        normal = self.attention_norm(x)
        q, k, v = (
            each(normal).unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in (self.query, self.key, self.value)
        )
        x = x + self.mix(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.mlp_norm(x))


_MODELS: dict[str, tuple[Callable[[], nn.Module], tuple[int, ...]]] = {
    "mlp_tiny": (lambda: mlp(16, 16, 16), (4, 16)),
    "mlp_deep": (lambda: mlp(16, 16, 16, 12, 8), (4, 16)),
    "mlp_small": (lambda: mlp(32, 32, 16), (8, 32)),
    "mlp_wide": (lambda: mlp(64, 64, 64), (64, 64)),
    "mlp_bias": (lambda: nn.Sequential(nn.Linear(16, 16), nn.Sigmoid()), (4, 16)),
    "fan_out": (FanOut, (4, 16)),
    "cnn": (cnn, (2, 3, 8, 8)),
    "transformer": (TransformerBlock, (2, 24, 64)),
}


def seeded(
    make: Callable[[], nn.Module], shape: tuple[int, ...], is_integer: bool = True
) -> tuple[nn.Module, torch.Tensor]:
    """A model and an input, whose values do not depend on torch's own random state, and leave that alone."""
    with torch.random.fork_rng(devices=[]):
        model = make().eval().requires_grad_(False)
    rng, x = np.random.default_rng(0), torch.empty(shape)
    for tensor in (*model.parameters(), x):
        spread = tensor.shape[-1] ** -0.5 if tensor is not x and tensor.ndim > 1 else 1
        values = rng.integers(-_REACH, _REACH, tensor.shape) if is_integer else rng.normal(0, spread, tensor.shape)
        tensor.copy_(torch.as_tensor(values))
    return model, x


def build(name: str) -> tuple[nn.Module, torch.Tensor]:
    return seeded(*_MODELS[name], is_integer=name != "transformer")
