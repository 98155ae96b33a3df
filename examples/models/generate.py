"""Generates text with a Hugging Face decoder on Tenstorrent, and checks each token against PyTorch.

The model is downloaded from the Hugging Face hub on first use. Without a card, the built-in simulator runs it.
"""

import argparse
import mmap
import time
from dataclasses import dataclass
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

NAME, OTHERWISE = "HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"
PROMPT = "What does a compiler do?"
TIE = 0.005  # of the largest logit. The device's products round their operands to tf32


@dataclass
class Token:
    number: int
    seconds: float
    megabytes: float


def megabytes():
    """The memory that this process holds, where the system is Linux."""
    status = Path("/proc/self/statm")
    return int(status.read_text().split()[1]) * mmap.PAGESIZE / 1e6 if status.exists() else float("nan")


class Progress:
    """A streamer for `generate`, which prints a line for each token."""

    def __init__(self, spell):
        self.spell, self.tokens, self.since = spell, [], None

    def put(self, numbers):
        if self.since is None:
            print("Compiling. The first two tokens take longest.\ntoken  CPU s      MB  text", flush=True)
        else:
            token = Token(numbers.item(), time.process_time() - self.since, megabytes())
            self.tokens.append(token)
            text = self.spell(token.number)
            print(f"{len(self.tokens):5} {token.seconds:6.2f} {token.megabytes:7.0f}  {text!r}", flush=True)
        self.since = time.process_time()

    def end(self):
        pass


def load(name=None):
    try:
        tokenizer = AutoTokenizer.from_pretrained(name or NAME)
        return tokenizer, AutoModelForCausalLM.from_pretrained(name or NAME, dtype=torch.float32).eval()
    except OSError:
        if name:
            raise
        print(f"{NAME} cannot be downloaded, so this uses {OTHERWISE}.")
        return load(OTHERWISE)


def encode(tokenizer, prompt):
    if tokenizer.chat_template:
        messages = [{"role": "user", "content": prompt}]
        prompt = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    return tokenizer(prompt, return_tensors="pt", add_special_tokens=not tokenizer.chat_template)["input_ids"]


def generate(model, prompt, count, target="wormhole", cache="dynamic", spell=str):
    """The new tokens, and the report of each graph that was compiled."""
    reports, progress, eager = [], Progress(spell), model.forward
    options = {"target": target, "report": reports.append}
    model.forward = torch.compile(eager, backend="tilelang", dynamic=True, options=options)
    try:
        model.generate(
            prompt,
            attention_mask=torch.ones_like(prompt),
            max_new_tokens=count,
            eos_token_id=[],
            do_sample=False,
            cache_implementation=cache,
            streamer=progress,
        )
    finally:
        model.forward = eager
    return progress.tokens, reports


def compare(model, prompt, tokens):
    """How many of the tokens PyTorch would choose after the same text, and how many others tie with its choice."""
    numbers = torch.tensor([[each.number for each in tokens]])
    with torch.no_grad():
        logits = model(torch.cat([prompt, numbers[:, :-1]], 1)).logits[0, -len(tokens) :]
    behind = logits.amax(1) - logits.gather(1, numbers.T)[:, 0]
    return int((behind == 0).sum()), int(((behind > 0) & (behind <= TIE * logits.abs().amax(1))).sum())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompt", nargs="?", default=PROMPT)
    parser.add_argument("--model", help=f"a name on the hub, or a folder. By default {NAME}")
    parser.add_argument("--tokens", type=int, default=32)
    parser.add_argument("--target", default="wormhole")
    parser.add_argument("--cache", choices=["dynamic", "static"], default="dynamic")
    given = parser.parse_args()
    if given.tokens < 3:
        parser.error("--tokens must be at least 3, as the first two are compiled")
    tokenizer, model = load(given.model)
    prompt = encode(tokenizer, given.prompt)
    if not prompt.numel():
        parser.error("the prompt is empty")
    tokens, reports = generate(model, prompt, given.tokens, given.target, given.cache, tokenizer.decode)
    same, tied = compare(model, prompt, tokens)
    print(f"\n{tokenizer.decode([each.number for each in tokens])}\n")
    print(f"{same} of {len(tokens)} tokens are PyTorch's own in float32, and {tied} more tie with those.")
    print(f"{len(reports)} graphs were compiled.")
    seconds, growth = max(each.seconds for each in tokens[2:]), tokens[-1].megabytes - tokens[1].megabytes
    print(f"After the second token, each took at most {seconds:.2f} s of CPU, and memory changed by {growth:+.0f} MB.")
    if latency := reports[-1].tables.get("Latency"):
        print(f"Modelled on {reports[-1].target}: {1e6 / latency[-1]['µs']:.1f} tokens a second.")
    return 0 if same + tied == len(tokens) else 1


if __name__ == "__main__":
    raise SystemExit(main())
