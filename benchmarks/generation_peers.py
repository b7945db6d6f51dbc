"""Time a peer's greedy decoding, in its own environment: `generation_peers.py PEER FOLDER DEPTH TOKENS RUNS`.

It prints figures under the keys of lar's report. Each peer gets all cores, as lar does, and a run to warm up.
"""

import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

THREADS = len(os.sched_getaffinity(0))

Generate = Callable[[np.ndarray, int], list[float]]
"""Takes a prompt and a number of tokens, and returns the time of the start and of each token."""


def genai(folder: str) -> Generate:
    import onnxruntime_genai as og

    config = og.Config(folder)
    config.overlay(json.dumps({"model": {"decoder": {"session_options": {"intra_op_num_threads": THREADS}}}}))
    model = og.Model(config)
    tokenizer = og.Tokenizer(model)  # lar shows the text, so both have a tokenizer in memory.

    def generate(prompt: np.ndarray, count: int) -> list[float]:
        ticks, parameters = [time.perf_counter()], og.GeneratorParams(model)
        # Its cache has room for max_length, which would be the model's whole context.
        parameters.set_search_options(max_length=len(prompt) + count, min_length=len(prompt) + count)
        generator = og.Generator(model, parameters)
        generator.append_tokens(prompt.astype(np.int32))
        for _ in range(count):
            generator.generate_next_token()
            ticks.append(time.perf_counter())
        tokenizer.decode(generator.get_sequence(0)[len(prompt) :])
        return ticks

    return generate


def optimum(folder: str) -> Generate:
    import onnxruntime
    import torch
    from optimum.onnxruntime import ORTModelForCausalLM

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    model = ORTModelForCausalLM.from_pretrained(folder, session_options=options)
    torch.set_num_threads(1)  # Or its idle threads would take the engine's cores.

    def generate(prompt: np.ndarray, count: int) -> list[float]:
        ticks, ids = [time.perf_counter()], torch.tensor(prompt[np.newaxis])

        def tick(_: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
            ticks.append(time.perf_counter())
            return scores

        lengths = {"max_new_tokens": count, "min_new_tokens": count}
        model.generate(ids, attention_mask=torch.ones_like(ids), logits_processor=[tick], **lengths)
        return ticks

    return generate


if __name__ == "__main__":
    generate = {"genai": genai, "optimum": optimum}[sys.argv[1]](sys.argv[2])
    depth, count, runs = map(int, sys.argv[3:])
    prompt = np.random.default_rng(0).integers(49152, size=depth)
    times = np.diff([generate(prompt, count) for _ in range(1 + runs)][1:])
    peak = next(line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line)
    figures = {
        "first_token_ms": statistics.median(times[:, 0]) * 1e3,
        "tokens_per_second": 1 / times[:, 1:].mean(),
        "peak_memory_bytes": int(peak.split()[1]) * 1024,
    }
    print(json.dumps(figures))
