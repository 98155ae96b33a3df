"""Hugging Face's `generate`, on decoders with random weights."""

import copy
import runpy

import numpy as np
import pytest
import torch

from tilelang.pytorch.runtime.program import Program

from .support import TENSIX, assert_same, tiny_gpt2, tiny_llama
from .test_examples import EXAMPLES


def compiled_copy(model, reports):
    torch.compiler.reset()
    own, options = copy.deepcopy(model), {"target": "reference", "report": reports.append}
    own.forward = torch.compile(own.forward, backend="tilelang", dynamic=True, options=options)
    return own


def test_the_example_uploads_each_weight_and_cache_once(monkeypatch):
    example, model = (
        runpy.run_path(str(EXAMPLES / "generate.py")),
        tiny_gpt2(n_head=1, vocab_size=100),
    )
    prompt, tables, caches, weight, state = torch.tensor([[3, 4, 5]]), [], [], Program._weight, Program._state

    def noted(program, node, *others):
        tensor = weight(program, node, *others)
        tables.extend([tensor] if np.size(node.array) == model.lm_head.weight.numel() else [])
        return tensor

    monkeypatch.setattr(Program, "_weight", noted)
    monkeypatch.setattr(
        Program, "_state", lambda *args: caches.append(isinstance(args[-1], np.ndarray)) or state(*args)
    )
    torch.compiler.reset()
    tokens, reports = example["generate"](model, prompt, 5, TENSIX)
    assert sum(example["compare"](model, prompt, tokens)) == 5 and len(reports) == 2
    assert caches == [True] * 2 + [False] * 6
    assert len(tables) >= 4 and all(each is tables[0] for each in tables)


@pytest.mark.parametrize("cache", ["dynamic", "static"])
def test_padded_batches_beams_and_later_calls(cache):
    model, reports = tiny_llama(num_hidden_layers=1, hidden_size=16, intermediate_size=16), []
    compiled = compiled_copy(model, reports)
    for prompts, beams in ([[0, 0, 5, 6, 7], [8, 3, 4, 5, 6], [0, 1, 2, 9, 9]], 1), ([[0, 0, 0, 0, 0, 9], [7] * 6], 2):
        prompts = torch.tensor(prompts)
        keywords = {"attention_mask": (prompts > 0).long(), "num_beams": beams, "cache_implementation": cache}
        found, expected = (each.generate(prompts, max_new_tokens=3, **keywords) for each in (compiled, model))
        assert_same(found, expected)
    assert len(reports) == 2


def test_two_conversations_a_fork_and_a_cache_that_outgrows_its_capacity():
    model, reports = tiny_gpt2(n_positions=300), []
    compiled = compiled_copy(model, reports)
    with torch.no_grad():
        theirs = [model(torch.arange(length)[None] % 96).past_key_values for length in (5, 254)]
        ours = copy.deepcopy(theirs)
        for step in range(4):
            if step == 2:
                for caches in ours, theirs:
                    caches.append(copy.deepcopy(caches[0]))
                    caches[0].layers[0].values.mul_(2)
            for token, caches in enumerate(zip(ours, theirs, strict=True), step):
                found, expected = (
                    (each(torch.tensor([[token]]), cache).logits, cache.layers[0].keys, cache.layers[0].values)
                    for each, cache in zip((compiled, model), caches, strict=True)
                )
                assert_same(found, expected, 1e-5)
    assert len(reports) == 2
