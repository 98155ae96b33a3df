"""Times a warm call of a model on the cpu target beside eager PyTorch, and fails if it is wrong or slower.

usage: python benchmarks/cpu_models.py [--only NAME] [--threads N] [--rounds N]

The weights are random. One thread is timed by the process's CPU time, so the machine may be busy; more are timed by
the clock. The two sides take turns, and each figure is the least of its calls.
"""

import argparse
import copy
import sys
import time

import torch
import transformers
from rich.console import Console
from torch import nn

import tilelang.pytorch
from tilelang.report.report import rich_table

CONTEXT = 128


def resnet_18():
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512], "num_labels": 1000}
    model = transformers.ResNetForImageClassification(transformers.ResNetConfig(layer_type="basic", **sizes))
    return Logits(model), Logits(model), (torch.randn(1, 3, 224, 224),)


def decoding_step():
    """Of a Llama with SmolLM2-135M's sizes, at batch 1. Each side has a static cache of its own."""
    sizes = {"vocab_size": 49152, "hidden_size": 576, "intermediate_size": 1536, "num_hidden_layers": 30}
    config = transformers.LlamaConfig(**sizes, num_attention_heads=9, num_key_value_heads=3, tie_word_embeddings=True)
    model, cache = transformers.LlamaForCausalLM(config), transformers.StaticCache(config, CONTEXT)
    cache.early_initialization(1, config.num_key_value_heads, config.head_dim, model.dtype, model.device)
    inputs = torch.tensor([[5]]), torch.ones(1, 1, 1, CONTEXT, dtype=torch.bool), torch.tensor([[0]])
    return Logits(model, cache), Logits(model, copy.deepcopy(cache)), inputs


class Logits(nn.Module):
    def __init__(self, model, *cache):
        super().__init__()
        self.model, self.cache = model.eval(), cache

    def forward(self, *inputs):
        return self.model(*inputs, *self.cache).logits


MODELS = {"ResNet-18": resnet_18, "decoding step": decoding_step}


def measure(name, threads, rounds):
    torch.manual_seed(0)
    torch.set_num_threads(threads)
    eager, model, inputs = MODELS[name]()
    eager(*inputs)  # what a first call sets up would look like a change to the model
    compiled = tilelang.pytorch.compile(model, inputs, target="cpu", options={"num_threads": threads})
    compiled(*inputs)
    clock, least, results = time.process_time if threads == 1 else time.perf_counter, {}, {}
    for _ in range(rounds):
        for call in compiled, compiled, eager, eager:
            started = clock()
            results[call] = call(*inputs)
            least[call] = min(least.get(call, float("inf")), clock() - started)
    error = float((results[compiled] - results[eager]).abs().max() / results[eager].abs().max())
    return {
        "model": name,
        "threads": threads,
        "kernel calls": len(compiled.layers),
        "ms": round(least[compiled] * 1e3, 1),
        "eager's ms": round(least[eager] * 1e3, 1),
        "ratio": round(least[compiled] / least[eager], 2),
        "error": f"{error:.0e}",
        "verdict": "WRONG" if not error <= 1e-4 else "SLOW" if least[compiled] > least[eager] else "",
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--only", choices=MODELS)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=10, choices=range(1, CONTEXT // 2), metavar="N")
    args = parser.parse_args()
    with torch.no_grad():
        rows = [measure(name, args.threads, args.rounds) for name in ([args.only] if args.only else MODELS)]
    Console(width=120).print(rich_table("The cpu target beside eager PyTorch (measured)", rows))
    return int(any(row["verdict"] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
