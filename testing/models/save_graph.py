"""Saves a small model's graph, inputs and results for the real-stack test, whose Python need not have torch."""

import pickle
import sys
from pathlib import Path

import torch
from torch import nn
from torch.nn import functional as F

from tilelang.pytorch.capture.calls import flatten
from tilelang.pytorch.capture.captured import Captured
from tilelang.pytorch.capture.read_graph import GraphReader


class Classifier(nn.Module):
    """One block of masked attention, and a head on the first token."""

    def __init__(self):
        super().__init__()
        self.project, self.mix, self.norm, self.head = (
            nn.Linear(32, 64),
            nn.Linear(64, 32),
            nn.LayerNorm(32),
            nn.Linear(32, 4),
        )

    def forward(self, x, seen):
        heads = self.project(x).unflatten(-1, (2, 32)).transpose(1, 2)
        attended = F.scaled_dot_product_attention(heads, heads, heads, seen).transpose(1, 2).flatten(2)
        return F.relu(self.head(self.norm(x + self.mix(attended))[:, 0]))


if __name__ == "__main__":
    torch.manual_seed(0)
    model, inputs = Classifier().eval().requires_grad_(False), (torch.randn(1, 8, 32), torch.arange(8)[None] < 5)
    leaves, structure = flatten(inputs, {})
    outputs = GraphReader(Captured(model, leaves, structure, ()), leaves, {}).outputs
    Path(sys.argv[1]).write_bytes(pickle.dumps((outputs, [x.numpy() for x in inputs], model(*inputs).numpy())))
