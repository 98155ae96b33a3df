"""Times all-MiniLM-L6-v2 on the Tenstorrent simulator: loading it, compiling with nothing cached, and a sentence."""

import runpy
import time
from pathlib import Path

import tilelang


def main():
    tilelang.disable_cache()
    start, cpu_start = time.perf_counter(), time.process_time()
    example = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "models" / "sentence_embedding.py"))
    tokenizer, model = example["load"]()
    loaded = time.perf_counter()
    compiled, similarity = example["embed"](tokenizer, model)
    end, cpu_end = time.perf_counter(), time.process_time()
    report = compiled.report()
    print(f"{report.counts['layers']} layers on the device, {report.counts['nodes_in_torch']} nodes in torch")
    print(f"cosine similarity to PyTorch: {similarity:.7f}; {report.cycles:,} cycles ({report.origin})")
    print(
        f"{loaded - start:.1f} s to load, {end - loaded:.1f} s to compile and run, {cpu_end - cpu_start:.1f} s of CPU"
    )


if __name__ == "__main__":
    main()
