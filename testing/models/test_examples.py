"""The two real models in examples/models."""

import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).resolve().parents[2] / "examples" / "models"


def test_digits_keep_their_accuracy_in_int8_on_tinytpu():
    pytest.importorskip("sklearn")
    in_floats, in_int8, compiled = runpy.run_path(str(EXAMPLES / "digits.py"))["main"]()
    assert in_floats > 0.95 and abs(in_floats - in_int8) <= 0.01
    assert [layer.where for layer in compiled.layers] == ["device"] * 2


def test_minilm_embeds_a_sentence_on_tenstorrent():
    pytest.importorskip("transformers")
    example = runpy.run_path(str(EXAMPLES / "sentence_embedding.py"))
    try:
        tokenizer, model = example["load"]()
    except OSError as error:
        pytest.skip(f"cannot download {example['NAME']}: {str(error).splitlines()[0]}")
    compiled, similarity = example["embed"](tokenizer, model)
    assert similarity >= 0.999
    assert {layer.where for layer in compiled.layers} == {"device", "move"}
    assert sum(layer.ops[0] == "scaled_dot_product_attention" for layer in compiled.layers) == 6
