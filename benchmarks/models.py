"""The latency of whole models on one Wormhole, modelled, beside what TTNN measures on a card. It needs no device.

Each is Hugging Face's own code, built from its config in bfloat16 with no weights. A row named "-default" has default
options, and the other has TTNN's kind of precision.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import against_floor

DEFAULT = "-default"
LOW_PRECISION = {"math_fidelity": "LoFi", "fp32_dest_acc_en": False, "math_approx_mode": True, "assume_finite": True}
FOR_LLAMA = {
    "math_fidelity": "HiFi2",
    "bfloat4_weights": "*.gate_proj.weight, *.up_proj.weight",
    "bfloat8_weights": "*.self_attn.*, *.down_proj.weight, *.lm_head.weight",
}
ALL_BFLOAT8 = LOW_PRECISION | {"bfloat8_weights": "*.weight"}


@dataclass(frozen=True)
class Model:
    """`report` takes options. A call gives `items` of the `unit`, and `ttnn` and `aim` count those in a second."""

    title: str
    report: Callable
    items: int
    unit: str
    ttnn: float
    aim: float
    options: Mapping


def classifier(name, config, batch):
    def report(options):
        import torch
        import transformers

        import tilelang.pytorch

        with torch.device("meta"):
            model = getattr(transformers, f"{name}ForImageClassification")(
                getattr(transformers, f"{name}Config")(num_labels=1000, **config)
            )
            images = torch.empty(batch, 3, 224, 224, dtype=torch.bfloat16)
        return tilelang.pytorch.compile(model.bfloat16().eval(), images, target="wormhole", options=options).report()

    return report


def llama_step(layers=16, batch=32, cache_length=128):
    """A decoding step of Llama 3.2 1B, and its inputs. The new token sees a full cache."""
    import torch
    import transformers

    class Step(torch.nn.Module):
        def __init__(self, model):
            super().__init__()
            self.model, self.cache = model, transformers.StaticCache(model.config, cache_length)
            self.cache.early_initialization(batch, 8, 64, model.dtype, model.device)

        def forward(self, tokens, positions, mask):
            return self.model(tokens, mask, positions, self.cache, use_cache=True).logits

    sizes = {"vocab_size": 128256, "hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": layers}
    heads = {"num_attention_heads": 32, "num_key_value_heads": 8, "head_dim": 64}
    config = transformers.LlamaConfig(**sizes, **heads, tie_word_embeddings=True)
    with torch.device("meta"):
        step = Step(transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)).eval()
        tokens, positions = (torch.empty(batch, 1, dtype=torch.int64) for _ in range(2))
        return step, (tokens, positions, torch.empty(batch, 1, 1, cache_length, dtype=torch.bool))


def llama(options):
    import torch

    import tilelang.pytorch

    with torch.no_grad():
        return tilelang.pytorch.compile(*llama_step(), target="wormhole", options=options).report()


# TTNN's figures are those of an n150, from models/README.md in tt-metal, November 2025.
MODELS = {
    "llama": Model("Llama 3.2 1B, batch 32", llama, 1, "tokens for each user", 80.5, 120, LOW_PRECISION | FOR_LLAMA),
    "vit": Model("ViT-base, batch 8", classifier("ViT", {}, 8), 8, "images", 1370, 1370, ALL_BFLOAT8),
    "resnet": Model("ResNet-50, batch 16", classifier("ResNet", {}, 16), 16, "images", 4700, 2400, ALL_BFLOAT8),
}
NAMES = [name + ending for name in MODELS for ending in ("", DEFAULT)]


def measure(name):
    model = MODELS[name.removesuffix(DEFAULT)]
    report = model.report(None if name.endswith(DEFAULT) else dict(model.options))
    *parts, whole = report.tables["Latency"]
    return {
        "cycles": report.cycles,
        "floor": report.counts["floor_cycles"],
        "launches": report.counts["launches"],
        "microseconds": {row["part"]: round(row["µs"]) for row in parts},
        "a second": round(model.items / whole["µs"] * 1e6, 1),
    }


def _rate(number):
    return f"{number:,.0f}" if number >= 1000 else f"{number:g}"


def shown(saved):
    """A figure that misses its aim is in bold."""
    by_case = {row["case"]: row for row in saved}
    for name in filter(by_case.__contains__, NAMES):
        row, model, is_default = by_case[name], MODELS[name.removesuffix(DEFAULT)], name.endswith(DEFAULT)
        ours = _rate(row["a second"])
        yield {
            "Model": f"{model.title}: {model.unit} a second",
            "Precision": "Default" if is_default else "TTNN's kind",
            "Ours, modelled": ours if is_default or row["a second"] >= model.aim else f"**{ours}**",
            "TTNN, measured": "" if is_default else _rate(model.ttnn),
            "µs a call": sum(row["microseconds"].values()),
            "Launches": row["launches"],
            "Times the floor": f"{against_floor.ratio(row):.2f}",
        }


def shortfalls(rows):
    for row in rows:
        if (model := MODELS.get(row["case"])) and row["a second"] < model.aim:
            yield f"{row['case']}: {row['a second']:,} {model.unit} a second, and the aim is {model.aim:,}"


if __name__ == "__main__":
    raise SystemExit(against_floor.main(__doc__, "models", NAMES, measure, shortfalls, is_cached=True))
