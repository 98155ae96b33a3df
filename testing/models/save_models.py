"""Exports the real-stack tests' models, as their Python need not have torch: python -m MODULE NAME ARCH FOLDER"""

import pickle
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import tilelang.pytorch

from .support import DecodingStep, random, tiny_llama


def decoder(target, folder):
    """tokens.npz has eager's first two tokens after token 3, with their logits."""
    sizes = {"vocab_size": 32, "hidden_size": 32, "intermediate_size": 32}
    model = tiny_llama(**sizes, num_attention_heads=1, num_key_value_heads=1, tie_word_embeddings=False).bfloat16()
    step, tokens, logits = DecodingStep(model, 1, 32), [3], []

    def arguments(at):
        return torch.tensor([tokens[-1:]]), torch.tensor([[at]]), (torch.arange(32) <= at).view(1, 1, 1, 32)

    tilelang.pytorch.compile(step, arguments(0), target=target).export(folder)
    for at in range(2):
        logits.append(step(*arguments(at)).float().numpy())
        tokens.append(int(logits[-1].argmax()))
    np.savez(folder / "tokens.npz", tokens=tokens, logits=logits, keys=step.cache.layers[1].keys.float().numpy())


class Memory(nn.Module):
    """It has steps on the host, a block-float weight, a guard, a move, and a state on each side."""

    def __init__(self):
        super().__init__()
        self.project = nn.Linear(32, 32, bias=False, dtype=torch.bfloat16)
        self.register_buffer("rows", torch.ones(32, 32, dtype=torch.bfloat16))
        self.register_buffer("count", torch.tensor([0]))

    def forward(self, x):
        self.rows.index_copy_(0, self.count, self.project(torch.cat([x[:, 16:], x[:, :16]], 1).bfloat16()))
        self.count += 1
        return {"least": self.rows.t().amin(1)}


def memory(target, folder):
    """plan.pickle has the planned graph, and calls with eager's results."""
    torch.manual_seed(0)
    model, options = Memory(), {"bfloat8_weights": "project.weight"}
    compiled = tilelang.pytorch.compile(model, random(1, 32), target=target, options=options)
    compiled.export(folder)
    inputs = [random(1, 32), random(2, 32)[:1], random(3, 32)[:1].index_fill(1, torch.tensor(5), torch.nan)]
    calls = [(x.numpy(), model(x)["least"].float().numpy()) for x in inputs]
    (folder / "plan.pickle").write_bytes(pickle.dumps((compiled._latest.lowered.results, calls)))


if __name__ == "__main__":
    name, arch, folder = sys.argv[1:]
    with torch.no_grad():
        globals()[name]({"kind": arch, "grid": [1, 1]}, Path(folder))
