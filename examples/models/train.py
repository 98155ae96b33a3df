"""Trains a small transformer for 20 steps on the Wormhole simulator, beside a copy of it in eager PyTorch.

It learns to predict the next character of a sentence. Both passes run on the device, and torch runs the optimiser.
"""

import copy

import torch
from torch import nn
from torch.nn import functional as F

import tilelang.pytorch

TEXT = "a tile is a small square of numbers, and a core multiplies one tile by another while the next two arrive. "
CHARACTERS = sorted(set(TEXT))


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads, self.norms = heads, nn.ModuleList([nn.LayerNorm(width), nn.LayerNorm(width)])
        self.qkv, self.out = nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width))

    def forward(self, x):
        q, k, v = (
            each.unflatten(-1, (self.heads, -1)).transpose(1, 2) for each in self.qkv(self.norms[0](x)).chunk(3, -1)
        )
        x = x + self.out(F.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2))
        return x + self.mlp(self.norms[1](x))


class Transformer(nn.Module):
    """Gives the loss, so that the cross entropy is compiled too."""

    def __init__(self, length, width, heads, depth):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(len(CHARACTERS), width), nn.Parameter(torch.randn(length, width))
        self.blocks = nn.Sequential(*(Block(width, heads) for _ in range(depth)))
        self.norm, self.head = nn.LayerNorm(width), nn.Linear(width, len(CHARACTERS))

    def forward(self, tokens, targets):
        logits = self.head(self.norm(self.blocks(self.embedding(tokens) + self.positions)))
        return F.cross_entropy(logits.flatten(0, 1), targets.flatten())


def batches(steps, size, length):
    text = torch.tensor([CHARACTERS.index(each) for each in 2 * TEXT])
    for starts in torch.randint(len(TEXT), (steps, size, 1)):
        windows = text[starts + torch.arange(length + 1)]
        yield windows[:, :-1].contiguous(), windows[:, 1:].contiguous()


def step(model, optimiser, batch):
    optimiser.zero_grad()
    loss = model(*batch)
    loss.backward()
    optimiser.step()
    return loss.item()


def main(target="wormhole", steps=20, length=32, width=64, depth=2):
    """The compiled model, and each step's loss on the target and in eager PyTorch."""
    torch.manual_seed(0)
    model, data = Transformer(length, width, 2, depth), list(batches(steps, 4, length))
    eager = copy.deepcopy(model)
    optimisers = [torch.optim.AdamW(each.parameters(), lr=3e-3) for each in (model, eager)]
    compiled, losses = tilelang.pytorch.compile(model, data[0], target=target), []
    for number, batch in enumerate(data, 1):
        losses.append((step(compiled, optimisers[0], batch), step(eager, optimisers[1], batch)))
        print(f"step {number:2}: loss {losses[-1][0]:.4f}, in eager PyTorch {losses[-1][1]:.4f}", flush=True)
    return compiled, losses


if __name__ == "__main__":
    compiled, losses = main()
    print(compiled.report())
    print(f"The losses differ by at most {max(abs(ours / theirs - 1) for ours, theirs in losses):.3%}.")
