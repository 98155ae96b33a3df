import pytest
import torch
from torch.utils import _pytree as pytree

import tilelang.pytorch

TENSIX = {"kind": "tenstorrent", "grid": [2, 2]}
FLOAT_TARGETS = ["reference", "cpu", pytest.param(TENSIX, id="tenstorrent")]


def random(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def integers(*shape, reach=2):
    return torch.randint(-reach, reach + 1, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def with_integer_weights(model, reach=1):
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data = torch.randint(-reach, reach + 1, parameter.shape).float()
    return model.eval()


def assert_same(found, expected, tolerance=0.0):
    """The same structure, dtypes and shapes, and errors within a share of each tensor's largest value."""
    (found, structure), (expected, wanted) = pytree.tree_flatten(found), pytree.tree_flatten(expected)
    assert structure == wanted
    for ours, theirs in zip(found, expected, strict=True):
        largest = (
            float(theirs.detach().double().nan_to_num(0, 0, 0).abs().max()) if isinstance(theirs, torch.Tensor) else 0
        )
        torch.testing.assert_close(ours, theirs, rtol=0, atol=tolerance * largest)


def directly(model, *inputs, **options):
    return tilelang.pytorch.compile(model, inputs, **{"target": "reference", **options})


def through_dynamo(model, *inputs, dynamic=None, **options):
    torch.compiler.reset()
    compiled = torch.compile(model, backend="tilelang", dynamic=dynamic, options={"target": "reference", **options})
    compiled(*inputs)
    return compiled


both_ways = pytest.mark.parametrize("compile", [directly, through_dynamo])


def tiny_llama(**changes):
    """Hugging Face's, with random weights that are large enough for its tokens to vary."""
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 96, "hidden_size": 64, "intermediate_size": 96, "num_hidden_layers": 2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "tie_word_embeddings": True}
    others = {"initializer_range": 0.2, "bos_token_id": None, "eos_token_id": None, "pad_token_id": 0}
    torch.manual_seed(0)
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(**sizes | heads | others | changes)).eval()


def tiny_gpt2(**changes):
    transformers = pytest.importorskip("transformers")
    sizes = {"vocab_size": 96, "n_embd": 32, "n_layer": 1, "n_head": 2, "n_positions": 64}
    others = {"initializer_range": 0.2, "bos_token_id": None, "eos_token_id": None, "pad_token_id": 0}
    torch.manual_seed(0)
    return transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes | others | changes)).eval()


class DecodingStep(torch.nn.Module):
    """A Hugging Face decoder with a static cache of its own, which `tilelang.pytorch.compile` can take."""

    def __init__(self, model, batch, length):
        super().__init__()
        config = model.config
        self.model, self.cache = model, pytest.importorskip("transformers").StaticCache(config, length)
        self.cache.early_initialization(batch, config.num_key_value_heads, config.head_dim, model.dtype, model.device)

    def forward(self, tokens, positions, mask):
        """`mask` is (batch, 1, tokens, length), and true for the keys that each token sees."""
        return self.model(tokens, mask, positions, self.cache, use_cache=True).logits
