"""Embeds a sentence with sentence-transformers/all-MiniLM-L6-v2 on Tenstorrent, and compares with PyTorch.

The model is downloaded from the Hugging Face hub on first use. Without a card, the built-in simulator runs it.
"""

import sys

import torch
from transformers import AutoModel, AutoTokenizer

import tilelang.pytorch

NAME = "sentence-transformers/all-MiniLM-L6-v2"
SENTENCE = "A tensor compiler turns a model into programs that an accelerator can run."


class SentenceEncoder(torch.nn.Module):
    """The mean of the tokens' vectors, at unit length."""

    def __init__(self, encoder):
        super().__init__()
        self.encoder = encoder

    def forward(self, input_ids, attention_mask):
        tokens = self.encoder(input_ids=input_ids, attention_mask=attention_mask).last_hidden_state
        mask = attention_mask.unsqueeze(-1)
        return torch.nn.functional.normalize((tokens * mask).sum(1) / mask.sum(1), dim=-1)


def load(name=NAME):
    return AutoTokenizer.from_pretrained(name), SentenceEncoder(AutoModel.from_pretrained(name)).eval()


def embed(tokenizer, model, sentence=SENTENCE, target="wormhole"):
    """The compiled model, and the cosine similarity of its embedding to PyTorch's."""
    tokens = tokenizer(sentence, return_tensors="pt", truncation=True)
    inputs = tokens["input_ids"], tokens["attention_mask"]
    compiled = tilelang.pytorch.compile(model, inputs, target=target)
    with torch.no_grad():
        return compiled, torch.cosine_similarity(compiled(*inputs).double(), model(*inputs).double()).item()


if __name__ == "__main__":
    compiled, similarity = embed(*load(), *sys.argv[1:2])
    print(compiled.report())
    print(f"Cosine similarity to PyTorch: {similarity:.6f}")
